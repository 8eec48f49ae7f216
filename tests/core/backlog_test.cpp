// Eager work on a device whose kernels are slow to load. The toy's are for matmuls of certain inner sizes.
#include "fixtures.hpp"

namespace tenon::test {
namespace {

constexpr int slow = 101;
constexpr int first_of_pair = 102;
constexpr int second_of_pair = 103;
constexpr int failing = 104;

class Backlog : public WithTestPlugins {
protected:
    void SetUp() override {
        set_cache_folder(folder_.path());
        set_memory_pool_enabled(true);  // memory that goes back to the device waits for every launch
        static int rows = 0;
        product(slow, ++rows);  // after which loads go to other threads
        synchronize();
    }

    void TearDown() override {
        set_cache_folder(usual_folder_);
        set_memory_pool_enabled(was_pooled_);
    }

    /// Its operands are freed at once, and the next call gets their memory.
    static Tensor product(int inner, int rows = 1, double value = 1) {
        return matmul(full({rows, inner}, value), ones({inner, 1}));
    }

private:
    BackendScope scope_{"toy"};
    TemporaryFolder folder_;
    std::string usual_folder_ = cache_folder();
    bool was_pooled_ = memory_pool_enabled();
};

TEST_F(Backlog, KernelsLoadSideBySideAndRunInOrder) {
    Tensor first = product(first_of_pair, 1, 2);
    first += 1;
    const Tensor second = product(second_of_pair, 1, 3) * first;
    first.zero_();
    EXPECT_EQ(second.item<float>(), (2 * first_of_pair + 1) * 3 * second_of_pair);
}

TEST_F(Backlog, UploadsAndFreeingWaitTheirTurn) {
    const Tensor left = ones({20, slow});
    const Tensor before = matmul(left, ones({slow, 1}));
    const std::vector<float> twos(left.numel(), 2);
    left.array().upload(twos.data());
    EXPECT_CLOSE(before, full({20, 1}, slow));

    const Tensor freed = product(slow, 21);
    empty_cache();
    EXPECT_CLOSE(freed, full({21, 1}, slow));
}

TEST_F(Backlog, AFailedLoadIsReportedByTheNextSynchronisation) {
    product(failing);
    const Tensor later = full(3, 5) + 1;
    EXPECT_ERROR(synchronize(), "matmul: ", "cannot compile this");
    EXPECT_CLOSE(later, {6, 6, 6});
}

TEST_F(Backlog, OnlyAProblemThatRecursIsAutotuned) {
    const auto count_trials = [](int rows, int uses) {
        testing::internal::CaptureStderr();
        set_log_level("debug");
        for (int use = 0; use < uses; ++use) EXPECT_CLOSE(product(slow, rows), full({rows, 1}, slow));
        set_log_level("warning");
        const std::string log = testing::internal::GetCapturedStderr();
        const std::size_t first = log.find("timed matmul");
        return first == std::string::npos ? 0 : first == log.rfind("timed matmul") ? 1 : 2;
    };
    // As the layers of a model use each new length.
    for (int rows = 33; rows < 40; ++rows) EXPECT_EQ(count_trials(rows, 12), 0) << rows;
    EXPECT_EQ(count_trials(40, 600), 1);
    EXPECT_EQ(count_trials(40, 10), 0);
}

}  // namespace
}  // namespace tenon::test
