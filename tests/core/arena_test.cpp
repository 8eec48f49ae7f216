#include "../../core/src/passes/arena.hpp"

#include <random>

#include "testing.hpp"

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

TEST(Arena, BuffersThatMeetInTimeDoNotMeetInMemory) {
    for (unsigned seed = 0; seed < 10; ++seed) {
        const std::vector<Lifetime> lifetimes = random_lifetimes(seed);
        for (const ArenaLayout& layout : {plan_arena(lifetimes), plan_arena_by_size(lifetimes, 1600)}) {
            for_each_overlap(lifetimes, layout, [](const Lifetime& a, const Lifetime& b) {
                EXPECT_TRUE(a.last < b.first || b.last < a.first);
            });
        }
    }
}

TEST(Arena, BySizeALargeBufferTakesOnlyThePlaceOfItsLike) {
    const std::vector<Lifetime> lifetimes{{4096, 0, 1}, {4096, 2, 3}, {2048, 4, 5}, {256, 6, 7}};
    EXPECT_EQ(plan_arena(lifetimes).bytes, 4096);
    const ArenaLayout layout = plan_arena_by_size(lifetimes, 2048);
    EXPECT_EQ(layout.offsets, (std::vector<std::size_t>{0, 0, 4096, 0}));
    EXPECT_EQ(layout.bytes, 6144);
}

}  // namespace
}  // namespace tenon::internal
