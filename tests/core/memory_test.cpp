#include "fixtures.hpp"

namespace tenon::test {
namespace {

/// On the toy device, which has 8 MiB.
class MemoryPool : public WithTestPlugins {
protected:
    void SetUp() override {
        set_memory_pool_enabled(true);
        empty_cache();
        reset_peak_memory();
    }

    void TearDown() override { set_memory_pool_enabled(was_enabled_); }

    static Tensor bytes(std::int64_t count) { return empty(count, {.dtype = DType::u8}); }

private:
    BackendScope scope_{"toy"};
    bool was_enabled_ = memory_pool_enabled();
};

TEST_F(MemoryPool, ReusesFreedBlocksAndCountsThem) {
    const std::size_t asked = memory_stats().device_allocations;
    for (int round = 0; round < 10; ++round) {
        const Tensor first = bytes(100'000 - round);
        const Tensor second = bytes(5000);
        EXPECT_EQ(memory_stats().in_use, 105'000 - round);
    }
    const MemoryStats stats = memory_stats();
    EXPECT_EQ(stats.device_allocations, asked + 2);
    EXPECT_EQ(stats.in_use, 0);
    EXPECT_EQ(stats.peak_in_use, 105'000);
    EXPECT_GE(stats.reserved, 105'000);
    EXPECT_LE(stats.reserved, 105'000 * 9 / 8);
    empty_cache();
    EXPECT_EQ(memory_stats().reserved, 0);
}

TEST_F(MemoryPool, ReleasesItsCacheBeforeItGivesUp) {
    bytes(3 << 20);
    EXPECT_EQ(memory_stats().reserved, 3 << 20);
    const Tensor held = bytes(7 << 20);
    // This fits only without being rounded up.
    const Tensor small = bytes(100);
    const Tensor rest = bytes((1 << 20) - 256);
    EXPECT_THROW(bytes(1), OutOfMemory);
}

TEST_F(MemoryPool, NamesTheDeviceAndTheSizeAndGoesOn) {
    EXPECT_ERROR(bytes(20 << 20), "out of memory on toy:0", "20 MiB");
    EXPECT_EQ(memory_stats().in_use, 0);
    EXPECT_CLOSE(ones(2) * 3, {3, 3});
}

TEST_F(MemoryPool, CanBeTurnedOff) {
    set_memory_pool_enabled(false);
    {
        const Tensor x = bytes(1001);
        EXPECT_EQ(memory_stats().reserved, 1001);
    }
    EXPECT_EQ(memory_stats().reserved, 0);
}

TENON_SUITE_ON_EACH_BACKEND(Memory);

TEST_P(Memory, ExhaustionIsAnErrorThatTheProcessSurvives) {
    EXPECT_THROW(empty(std::int64_t{1} << 50), OutOfMemory);
    EXPECT_CLOSE(ones(2) * 3, {3, 3});
}

TEST(GrowingTensor, KeepsNoOldSizesInThePool) {
    empty_cache(Device::cpu());
    reset_peak_memory(Device::cpu());
    const std::size_t before = memory_stats(Device::cpu()).reserved;
    Tensor rows;
    for (std::int64_t sixteenths = 1; sixteenths <= 1024; ++sixteenths)
        rows = empty(sixteenths << 14, {.device = "cpu"});
    EXPECT_LT(memory_stats(Device::cpu()).reserved - before, std::size_t{3 * 64} << 20);
}

}  // namespace
}  // namespace tenon::test
