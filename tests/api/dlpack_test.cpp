// Sharing tensors with other libraries.
#include <dlfcn.h>

#include <thread>

#include "../../api/src/tensor/dlpack_versioned.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

static_assert(offsetof(DLManagedTensorVersioned, manager_ctx) == 8 && offsetof(DLManagedTensorVersioned, flags) == 24 &&
              offsetof(DLManagedTensorVersioned, dl_tensor) == 32);

/// Another library's tensor, which counts the calls of its deleter.
struct Foreign {
    Tensor memory = arange(6.0);
    std::int64_t shape[2] = {2, 3};
    std::int64_t strides[2] = {3, 1};
    int deletions = 0;
    DLManagedTensorVersioned managed{
        .version = {1, 3},
        .manager_ctx = &deletions,
        .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
        .dl_tensor = {.data = memory.array().address(),
                      .device = {memory.device().is_cpu() ? kDLCPU : kDLCUDA, memory.device().index()},
                      .ndim = 2,
                      .dtype = {kDLFloat, 32, 1},
                      .shape = shape,
                      .strides = strides}};

    void reverse(int axis) {
        managed.dl_tensor.byte_offset += (shape[axis] - 1) * strides[axis] * sizeof(float);
        strides[axis] = -strides[axis];
    }

    /// The tensor, and what was logged.
    std::pair<Tensor, std::string> take(const DlpackOptions& options = {}) {
        testing::internal::CaptureStderr();
        const Tensor tensor = from_dlpack(&managed, options);
        return {tensor, testing::internal::GetCapturedStderr()};
    }
};

TENON_SUITE_ON_EACH_BACKEND(DlpackOnDevice);

TEST_P(DlpackOnDevice, SharesEveryDtypeInBothStructs) {
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::i64, DType::u8, DType::boolean}) {
        const Tensor source = zeros({3, 4}, {.dtype = dtype});
        DLManagedTensor* managed = to_dlpack(source.t().slice(0, 1));
        EXPECT_EQ(managed->dl_tensor.dtype.bits, 8 * size_of(dtype));
        EXPECT_EQ(managed->dl_tensor.strides[1], 4);
        const Tensor shared = from_dlpack(managed);
        EXPECT_EQ(shared.dtype(), dtype);
        shared.set({0, 2}, 1);
        EXPECT_EQ(source.get({2, 1}), 1);

        DLManagedTensorVersioned* versioned = to_dlpack_versioned(source.t());
        EXPECT_EQ(versioned->version.major, 1);
        EXPECT_EQ(versioned->flags, 0);
        from_dlpack(versioned, {.copy = false}).set({3, 0}, 1);
        EXPECT_EQ(source.get({0, 3}), 1);
    }
}

TEST_P(DlpackOnDevice, CopiesWhatIsReadOnlyOrRefusesToShareIt) {
    Foreign foreign;
    foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
    EXPECT_ERROR(from_dlpack(&foreign.managed, {.copy = false}), "from_dlpack", "read-only");
    EXPECT_EQ(foreign.deletions, 0);
    const auto [copy, log] = foreign.take();
    EXPECT_EQ(log, "");
    EXPECT_EQ(foreign.deletions, 1);
    EXPECT_CLOSE(copy.add_(1), {{1, 2, 3}, {4, 5, 6}});
    EXPECT_CLOSE(foreign.memory, {0, 1, 2, 3, 4, 5});
}

TEST_P(DlpackOnDevice, CopiesNegativeStridesWithAWarningOrRefusesToShareThem) {
    Foreign foreign;
    foreign.reverse(1);
    EXPECT_ERROR(from_dlpack(&foreign.managed, {.copy = false}), "from_dlpack", "negative strides", "[1]");
    EXPECT_EQ(foreign.deletions, 0);
    const auto [mirrored, warning] = foreign.take();
    EXPECT_CLOSE(mirrored, {{2, 1, 0}, {5, 4, 3}});
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "writes will not be shared", warning);

    foreign.reverse(0);
    const auto [turned, log] = foreign.take({.copy = true});
    EXPECT_CLOSE(turned, {{5, 4, 3}, {2, 1, 0}});
    EXPECT_EQ(log, "");
    EXPECT_EQ(foreign.deletions, 2);
}

TEST_P(DlpackOnDevice, CopiesWhenAsked) {
    Foreign foreign;
    foreign.take({.copy = true}).first.zero_();
    EXPECT_CLOSE(foreign.memory, {0, 1, 2, 3, 4, 5});
}

TEST(Dlpack, SharesNegativeStridesThatLeadNowhere) {
    Foreign foreign;
    foreign.shape[0] = 1;
    foreign.reverse(0);
    EXPECT_CLOSE(from_dlpack(&foreign.managed, {.copy = false}).flatten(), {0, 1, 2});
    foreign.shape[0] = 0;
    foreign.reverse(1);
    EXPECT_EQ(from_dlpack(&foreign.managed, {.copy = false}).shape(), Shape(0, 3));
}

TEST(Dlpack, RefusesAnotherMajorVersion) {
    Foreign foreign;
    foreign.managed.version.major = 2;
    EXPECT_ERROR(from_dlpack(&foreign.managed), "from_dlpack", "DLPack 2");
    EXPECT_EQ(foreign.deletions, 0);
}

TEST(Dlpack, CallsTheDeleterOnceTheLastViewIsGoneButNotOnFailure) {
    float values[] = {0, 1, 2, 3, 4};
    std::int64_t shape[] = {2, 2};
    int deletions = 0;
    DLManagedTensor managed{{values, {kDLCPU, 0}, 2, {kDLFloat, 32, 2}, shape, nullptr, sizeof(float)},
                            &deletions,
                            [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
    EXPECT_ERROR(from_dlpack(&managed), "from_dlpack", "2 lanes");
    managed.dl_tensor.dtype.lanes = 1;
    Tensor row = from_dlpack(&managed).select(0, 1);
    EXPECT_CLOSE(row, {3, 4});
    EXPECT_EQ(deletions, 0);
    row = Tensor();
    EXPECT_EQ(deletions, 1);
}

/// Plays another library, which has a stream of its own in the same context.
class DlpackOnCuda : public OnBackend {
protected:
    static constexpr std::int64_t count = 1000;

    void SetUp() override {
        OnBackend::SetUp();
        if (IsSkipped()) return;
        // Loading a kernel later might wait for the other stream, and so hide a race.
        EXPECT_EQ(sum(full(count, 3.0)).item(), 3 * count);
        constexpr unsigned non_blocking = 1;
        call("cuStreamCreate", &stream_, non_blocking);
    }

    void TearDown() override {
        if (stream_ != nullptr) call("cuStreamDestroy_v2", stream_);
        OnBackend::TearDown();
    }

    /// Queues a copy behind a pause, during which Tenon's own stream runs on unless it is made to wait.
    void copy_late(void* target, void* source) const {
        void (*const pause)(void*) = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(300)); };
        call("cuLaunchHostFunc", stream_, pause, static_cast<void*>(nullptr));
        call("cuMemcpyDtoDAsync_v2", target, source, count * sizeof(float), stream_);
    }

    void finish() const { call("cuStreamSynchronize", stream_); }

private:
    /// The tests do not link the driver, which most machines lack.
    template <class... Arguments>
    static void call(const char* name, Arguments... arguments) {
        static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
        const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
        ASSERT_NE(function, nullptr) << name;
        EXPECT_EQ(function(arguments...), 0) << name;
    }

    void* stream_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(On, DlpackOnCuda, testing::Values("cuda_custom"), [](const auto& info) { return info.param; });

TEST_P(DlpackOnCuda, ExportedMemoryIsNotReusedBeforeTheConsumerHasReadIt) {
    const Tensor theirs = full(count, 0.0);
    DLManagedTensor* managed = to_dlpack(full(count, 1.0));
    copy_late(theirs.array().address(), managed->dl_tensor.data);
    managed->deleter(managed);
    const Tensor reusing = full(count, 2.0);
    synchronize();
    finish();
    EXPECT_EQ(sum(theirs).item(), count);
}

TEST_P(DlpackOnCuda, ImportedMemoryIsNotReadBeforeTheProducerHasWrittenIt) {
    const Tensor source = full(count, 1.0);
    DLManagedTensorVersioned* managed = to_dlpack_versioned(full(count, 0.0));
    copy_late(managed->dl_tensor.data, source.array().address());
    EXPECT_EQ(sum(from_dlpack(managed)).item(), count);
}

}  // namespace
}  // namespace tenon::test
