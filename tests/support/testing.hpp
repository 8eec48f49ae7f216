// What all test programs share: tests that run on each backend, and assertions on tensors.
#pragma once

#include <gtest/gtest.h>
#include <tenon/tenon.hpp>

#include <cmath>

namespace tenon::test {

/// A test that runs with the plugin of its parameter selected, and is skipped where that cannot be had.
class OnBackend : public testing::TestWithParam<const char*> {
protected:
    void SetUp() override;
    void TearDown() override { scope_.reset(); }

private:
    std::optional<BackendScope> scope_;
};

/// Declares a suite whose TEST_P tests run on each of the four built-in plugins.
#define TENON_SUITE_ON_EACH_BACKEND(Suite)                                                                           \
    class Suite : public ::tenon::test::OnBackend {};                                                                \
    INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu_reference", "cpu_onednn", "cuda_custom", "cuda_cudnn"), \
                             [](const auto& info) { return std::string(info.param); })

/// How far a value may be from the expected one.
struct Tolerance {
    double relative = 1e-5;
    double absolute = 1e-6;
};

/// The shapes are equal and the elements close. NaN matches NaN, and an infinity only itself.
testing::AssertionResult close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});
testing::AssertionResult close(const Tensor& actual, const NestedList& expected, Tolerance tolerance = {});

/// `body` throws an Error whose message holds all `fragments`, at the latest when the device is synchronised.
testing::AssertionResult throws(const std::function<void()>& body, std::initializer_list<std::string_view> fragments);

#define EXPECT_CLOSE(...) EXPECT_TRUE(::tenon::test::close(__VA_ARGS__))
#define EXPECT_ERROR(statement, ...) EXPECT_TRUE(::tenon::test::throws([&] { statement; }, {__VA_ARGS__}))

#define EXPECT_HOLDS(text, fragment) EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, text)
#define EXPECT_LACKS(text, fragment) EXPECT_PRED_FORMAT2(testing::IsNotSubstring, fragment, text)

/// An f32 tensor, and one that requires a gradient.
Tensor floats(const NestedList& values);
Tensor leaf(const NestedList& values, DType dtype = DType::f32);

/// A new folder that is removed with its content.
class TemporaryFolder {
public:
    TemporaryFolder();
    ~TemporaryFolder();
    TemporaryFolder(const TemporaryFolder&) = delete;
    TemporaryFolder& operator=(const TemporaryFolder&) = delete;

    const std::string& path() const { return path_; }

    /// Writes a file, and returns its path.
    std::string write(const std::string& name, std::string_view content) const;

private:
    std::string path_;
};

/// The folder of the running test program, beside which the other programs and `../lib` lie.
std::string program_folder();

}  // namespace tenon::test
