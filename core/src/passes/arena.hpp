// Fitting buffers with known lifetimes into one allocation.
#pragma once

#include <cstddef>
#include <vector>

namespace tenon::internal {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
    std::size_t bytes = 0;
    std::size_t first = 0;
    std::size_t last = 0;
    std::size_t alignment = 256;
};

struct ArenaLayout {
    /// One for each lifetime. Those that meet in time do not meet in memory.
    std::vector<std::size_t> offsets;
    std::size_t bytes = 0;
};

/// The first step at which most is alive.
struct Peak {
    std::size_t step = 0;
    std::size_t bytes = 0;
};

Peak peak_of(const std::vector<Lifetime>& lifetimes);

/// Places each in the lowest gap that is free for all its life, in the best of a few orders.
ArenaLayout plan_arena(const std::vector<Lifetime>& lifetimes);

}  // namespace tenon::internal
