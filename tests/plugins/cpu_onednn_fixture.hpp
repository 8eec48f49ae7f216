// The frame of cpu_onednn's tests, which use sizes that reach its tiled and threaded paths.
#pragma once

#include <dlfcn.h>
#include <tenon/core/base_ops.hpp>
#include <tenon/core/observer.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/plugin/element.hpp>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <optional>
#include <random>
#include <set>

#include "testing.hpp"

namespace tenon {

inline std::string variable(const char* name) {
    return std::getenv(name) != nullptr ? std::getenv(name) : "";
}

inline bool names_a_gemm(const std::string& variant) {
    return variant == "onednn" || variant == "openblas" || variant == "panels";
}

/// Runs a test under cpu_onednn, if that was built, on three threads, so that their shares are seldom equal.
/// Kernels are chosen by priority alone.
class OnCpuOnednn : public ::testing::Test, Observer {
protected:
    static constexpr DType all_dtypes[] = {DType::f32, DType::f64, DType::bf16, DType::f16,
                                           DType::i64, DType::i32, DType::u8,   DType::boolean};

    void SetUp() override {
        if (!std::filesystem::exists(test::program_folder() + "/../lib/libtenon_cpu_onednn.so")) {
            GTEST_SKIP() << "cpu_onednn was not built";
        }
        backend_.emplace("cpu_onednn");
        set_num_threads(3);
        set_tuning_enabled(false);
    }

    void TearDown() override {
        set_num_threads(previous_threads_);
        set_tuning_enabled(was_tuning_);
    }

    std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

    template <class T>
    T one_of(std::initializer_list<T> choices) {
        return choices.begin()[below(std::ssize(choices))];
    }

    /// Sizes on both sides of vector and tile lengths, with at most `limit` elements.
    Shape random_shape(std::int64_t rank, std::int64_t limit) {
        Shape shape = Shape::filled(rank, 1);
        for (std::int64_t tries = 0; tries < 4 * rank; ++tries) {
            Shape next = shape;
            next[below(rank)] = one_of({1, 2, 3, 5, 10, 16, 32, 37, 70, 129, 300, 1030, 2100, 4500, 39'000});
            if (next.numel() <= limit) shape = next;
        }
        return shape;
    }

    /// Whole numbers in [low, high], whose sums are exact in any order and which tie often. Half of the layouts are
    /// row-major; the others are permuted, have gaps or, if `repeats`, strides of 0.
    Array random_array(DType dtype, const Shape& shape, bool repeats, std::int64_t low = -3, std::int64_t high = 3) {
        const bool is_plain = below(2) == 0;
        std::vector<std::size_t> order(shape.size());
        std::iota(order.rbegin(), order.rend(), 0);
        if (!is_plain && below(3) > 0) std::ranges::shuffle(order, random_);
        Strides strides = Shape::filled(shape.size(), 0);
        std::int64_t size = !is_plain && below(6) == 0 ? 2 : 1;
        for (const std::size_t axis : order) {
            if (!is_plain && repeats && below(4) == 0) continue;
            strides[axis] = size;
            size = size * shape[axis] + (!is_plain && below(4) == 0 ? 3 : 0);
        }
        const std::int64_t margin = below(3);
        const Array all = Array::empty(Layout::contiguous(dtype, size + 2 * margin), Device::cpu());
        if (dtype == DType::u8) low = std::max<std::int64_t>(low, 0);
        for (std::int64_t at = 0; at < all.numel(); ++at)
            store_element(dtype, all.address(), at, low + below(high - low + 1));
        return all.view(shape, strides, margin);
    }

    /// The same as a dense f32 tensor, channels-last if it can be.
    Tensor whole(const Shape& shape, std::int64_t limit = 3) {
        const Tensor values(random_array(DType::f32, shape, false, -limit, limit));
        return shape.size() > 2 ? values.channels_last() : values.contiguous();
    }

    /// Expects each tensor to be within `tolerance` of the largest finite magnitude of its counterpart.
    static void expect_all_close(const Tensors& actual, const Tensors& expected, double tolerance) {
        ASSERT_EQ(actual.size(), expected.size());
        for (std::size_t at = 0; at < actual.size(); ++at) {
            SCOPED_TRACE("result " + std::to_string(at));
            const Tensor wanted = expected[at].to(DType::f64);
            const double scale = max(where(isfinite(wanted), abs(wanted), 0)).item();
            EXPECT_CLOSE(actual[at], expected[at], {.relative = 0, .absolute = tolerance * scale});
        }
    }

    static bool has_op(const std::set<std::string>& kernels, const std::string& op) {
        return std::ranges::any_of(kernels, [&](const std::string& kernel) { return kernel.starts_with(op + "/"); });
    }

    /// Expects the kernel to leave the outputs' whole storages, gaps included, just as cpu_reference does.
    void expect_same_as_reference(const Op& op, const std::vector<Array>& inputs, const Attributes& attributes,
                                  const std::vector<Array>& outputs) {
        std::string description = op.name;
        for (const Array& input : inputs) description += " " + describe(input);
        for (const Array& output : outputs) description += " -> " + describe(output);
        SCOPED_TRACE(description);
        std::vector<Array> expected;
        for (const Array& output : outputs) expected.push_back(twin(output));
        {
            const BackendScope reference("cpu_reference");
            apply(op, references(inputs), attributes, references(expected));
        }
        const auto kernels = kernels_of([&] { apply(op, references(inputs), attributes, references(outputs)); });
        ASSERT_EQ(kernels.size(), 1);
        ASSERT_TRUE(kernels.begin()->starts_with(std::string(op.name) + "/")) << *kernels.begin();
        for (std::size_t at = 0; at < outputs.size(); ++at) expect_same_storage(outputs[at], expected[at]);
    }

    /// The "op/variant" of each kernel that `action` runs, all of which must be cpu_onednn's.
    std::set<std::string> kernels_of(const std::function<void()>& action) {
        const ObserverScope scope(this);
        kernels_.clear();
        action();
        return kernels_;
    }

    /// A function of the OpenMP runtime that the plugin has loaded.
    template <class Signature>
    static Signature* openmp(const char* name) {
        const std::unique_ptr<void, int (*)(void*)> runtime(dlopen("libgomp.so.1", RTLD_NOW | RTLD_NOLOAD), dlclose);
        if (!runtime) fail("libgomp is not loaded");
        return reinterpret_cast<Signature*>(dlsym(runtime.get(), name));
    }

private:
    void run(const Op& op, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        EXPECT_EQ(kernel.plugin, "cpu_onednn") << op.name;
        kernels_.insert(kernel.op + "/" + kernel.variant);
        launch();
    }

    static std::string describe(const Array& array) {
        return name_of(array.dtype()) + to_string(array.shape()) + to_string(array.strides());
    }

    static std::vector<ArrayRef> references(const std::vector<Array>& arrays) { return {arrays.begin(), arrays.end()}; }

    static Array twin(const Array& array) {
        const auto storage = std::make_shared<Storage>(Device::cpu(), array.storage()->bytes());
        storage->write(0, array.storage()->buffer(), storage->bytes());
        return {storage, array.layout_ptr(), array.offset()};
    }

    static void expect_same_storage(const Array& actual, const Array& expected) {
        const DType dtype = actual.dtype();
        for (std::size_t at = 0; at < actual.storage()->bytes() / size_of(dtype); ++at) {
            const auto got = load_element<long double>(dtype, actual.storage()->buffer(), at);
            const auto wanted = load_element<long double>(dtype, expected.storage()->buffer(), at);
            if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
            FAIL() << "element " << at << " of the storage is " << got << ", not " << wanted;
        }
    }

    std::mt19937_64 random_{static_cast<std::uint64_t>(GTEST_FLAG_GET(random_seed))};  // 0 unless given
    int previous_threads_ = num_threads();
    bool was_tuning_ = tuning_enabled();
    std::optional<BackendScope> backend_;
    std::set<std::string> kernels_;
};

}  // namespace tenon
