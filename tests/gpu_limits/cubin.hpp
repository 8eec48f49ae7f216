// What a compiled kernel needs of a GPU. Without a driver to ask, it is read from the cubin.
#pragma once

#include <string>

#include "cards.hpp"

namespace tenon::gpu_limits {

struct KernelNeeds {
    /// For each thread.
    int registers = 0;
    /// Its launch bound.
    int most_threads = 0;
    /// Without the part that the driver reserves.
    std::size_t static_shared_bytes = 0;
};

/// Throws if the cubin lacks the kernel or one of its figures.
KernelNeeds needs_of(const std::string& cubin, const std::string& entry, const Card& card);

}  // namespace tenon::gpu_limits
