#include "testing.hpp"

#include <filesystem>
#include <fstream>

namespace tenon::test {
namespace {

/// Each test draws the same numbers in every run, whichever tests come before it.
struct Seeder : testing::EmptyTestEventListener {
    void OnTestStart(const testing::TestInfo&) override { manual_seed(0); }
};

[[maybe_unused]] const bool is_seeded = (testing::UnitTest::GetInstance()->listeners().Append(new Seeder), true);

}  // namespace

void OnBackend::SetUp() {
    try {
        scope_.emplace(GetParam());
    } catch (const Error& error) {
        // A machine may lack a GPU, but a CPU plugin that was built must load.
        const std::string name = GetParam();
        const bool was_built = std::filesystem::exists(program_folder() + "/../lib/libtenon_" + name + ".so");
        if (name.starts_with("cpu") && was_built) FAIL() << error.what();
        GTEST_SKIP() << error.what();
    }
}

testing::AssertionResult close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
    if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
    if (actual.shape() != expected.shape()) {
        return testing::AssertionFailure()
               << "the shape is " << to_string(actual.shape()) << ", not " << to_string(expected.shape());
    }
    const std::vector<double> got = actual.to_vector<double>();
    const std::vector<double> wanted = expected.to_vector<double>();
    for (std::size_t at = 0; at < got.size(); ++at) {
        if (got[at] == wanted[at] || (std::isnan(got[at]) && std::isnan(wanted[at]))) continue;
        const double allowed = tolerance.absolute + tolerance.relative * std::abs(wanted[at]);
        if (std::isfinite(wanted[at]) && std::abs(got[at] - wanted[at]) <= allowed) continue;
        return testing::AssertionFailure()
               << text_of("element ", at, " is ", got[at], ", not ", wanted[at], ", in\n", actual);
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult close(const Tensor& actual, const NestedList& expected, Tolerance tolerance) {
    return close(actual, tensor(expected, {.dtype = DType::f64, .device = "cpu"}), tolerance);
}

testing::AssertionResult throws(const std::function<void()>& body, std::initializer_list<std::string_view> fragments) {
    try {
        body();
        synchronize();
    } catch (const Error& error) {
        for (const std::string_view fragment : fragments) {
            if (std::string_view(error.what()).find(fragment) != std::string_view::npos) continue;
            return testing::AssertionFailure() << text_of("'", fragment, "' is missing from: ", error.what());
        }
        return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "nothing was thrown";
}

Tensor floats(const NestedList& values) {
    return tensor(values, {.dtype = DType::f32});
}

Tensor leaf(const NestedList& values, DType dtype) {
    return tensor(values, {.dtype = dtype, .requires_grad = true});
}

TemporaryFolder::TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "tenon-test-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) fail("cannot create ", path_);
}

TemporaryFolder::~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::write(const std::string& name, std::string_view content) const {
    std::string file = path_ + "/" + name;
    std::ofstream(file, std::ios::binary) << content;
    return file;
}

std::string program_folder() {
    return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

}  // namespace tenon::test
