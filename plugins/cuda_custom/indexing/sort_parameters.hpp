// What the host tells the sorting kernels. NVRTC reads this file too.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// A radix sort takes this many bits of its keys in a pass, so that a block has a thread for each digit.
constexpr int digit_bits = 8;

/// With up to this many tiles in a line, a block adds up their counts sooner than another launch would.
constexpr int most_unscanned_tiles = 32;

/// The digits of one line whose counts a block scans.
constexpr int scanned_digits = 4;

/// One launch of a sort of `count` elements in lines of `length`, each of which is cut into `tiles`.
struct SortPass {
    u64 count;
    Divisor length;
    Divisor tiles;
    /// If the elements are indices, the size of their axis, and what is added to a negative one.
    i64 index_size;
    i64 index_wrap;
    /// The bits of the keys that this launch orders, up to those that keys have.
    u32 first_bit;
    u32 end_bit;
    u32 key_bits;
    u32 is_descending;
};

}  // namespace tenon::cuda_custom
