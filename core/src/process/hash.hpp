#pragma once

#include <cstddef>
#include <cstdint>

namespace tenon::internal {

/// Folds one more word into a hash.
inline std::size_t mix(std::size_t hash, std::uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    return hash ^ (hash >> 29);
}

}  // namespace tenon::internal
