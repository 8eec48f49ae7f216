// The parameters of the kernels for convolutions of few channels, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// The rows and the columns of a tile of output pixels.
constexpr int stem_side = 16;

/// The elements between the pixels of a gradient's tile, beyond its filters, which spread them over the banks.
constexpr int stem_gap = 8;

struct StemAxis {
    Divisor tiles;
    i32 input;
    i32 output;
    i64 padding;
};

struct Stem {
    StemAxis rows;
    StemAxis columns;
    u64 tile_count;
};

}  // namespace tenon::cuda_custom
