// One GPU of each compute capability, with the limits that NVIDIA's programming guide gives for it.
#pragma once

#include <cstddef>

namespace tenon::gpu_limits {

struct Card {
    const char* name;
    int architecture;
    int multiprocessors;
    int threads_per_multiprocessor;
    /// The most that one block can ask for.
    std::size_t shared_bytes;
    /// What the driver takes from a multiprocessor's shared memory for each block.
    std::size_t reserved_bytes;
    int largest_cluster;
};

inline constexpr Card cards[] = {
    {"T4", 75, 40, 1024, 64 << 10, 0, 1},
    {"A100", 80, 108, 2048, 163 << 10, 1024, 1},
    {"RTX 3090", 86, 82, 1536, 99 << 10, 1024, 1},
    {"L4", 89, 58, 1536, 99 << 10, 1024, 1},
    {"H100", 90, 132, 2048, 227 << 10, 1024, 16},
    {"B200", 100, 148, 2048, 227 << 10, 1024, 8},
    {"RTX 5090", 120, 170, 1536, 99 << 10, 1024, 8},
};

}  // namespace tenon::gpu_limits
