#include "passes/arena.hpp"

#include <gtest/gtest.h>

#include <random>

namespace tenon::internal {
namespace {

std::vector<Lifetime> random_lifetimes(unsigned seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> lifetimes(40);
    for (Lifetime& each : lifetimes) {
        each.bytes = std::size_t{100} << (random() % 8);
        each.first = random() % 30;
        each.last = each.first + random() % 6;
    }
    return lifetimes;
}

/// Calls `visit` with each two lifetimes that have a byte in common.
template <class Visit>
void for_each_overlap(const std::vector<Lifetime>& lifetimes, const ArenaLayout& layout, const Visit& visit) {
    const auto end_of = [&](std::size_t at) { return layout.offsets[at] + lifetimes[at].bytes; };
    for (std::size_t a = 0; a < lifetimes.size(); ++a) {
        EXPECT_LE(end_of(a), layout.bytes);
        EXPECT_EQ(layout.offsets[a] % lifetimes[a].alignment, 0);
        for (std::size_t b = 0; b < a; ++b) {
            if (layout.offsets[a] < end_of(b) && layout.offsets[b] < end_of(a)) visit(lifetimes[a], lifetimes[b]);
        }
    }
}

void expect_apart_in_time(const Lifetime& a, const Lifetime& b) {
    EXPECT_TRUE(a.last < b.first || b.last < a.first);
}

TEST(Arena, BuffersThatMeetInTimeDoNotMeetInMemory) {
    for (unsigned seed = 0; seed < 10; ++seed) {
        const std::vector<Lifetime> lifetimes = random_lifetimes(seed);
        for_each_overlap(lifetimes, plan_arena(lifetimes), expect_apart_in_time);
    }
}

TEST(Arena, VeryManyBuffersStillReuseMemory) {
    std::mt19937 random(1);
    std::vector<Lifetime> lifetimes;
    for (std::size_t step = 0; step < 3500; ++step)
        lifetimes.push_back({1 + random() % 9000, step, step + random() % 40});
    const ArenaLayout layout = plan_arena(lifetimes);
    for_each_overlap(lifetimes, layout, expect_apart_in_time);
    EXPECT_LT(layout.bytes, peak_of(lifetimes).bytes * 3 / 2);
}

}  // namespace
}  // namespace tenon::internal
