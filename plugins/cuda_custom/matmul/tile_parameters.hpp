// The parameters of products in large tiles. Like parameters.hpp, both the host compiler and NVRTC read it.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// The bytes of depth in one of Hopper's slices, which is the length of every line in them.
constexpr int line_bytes = 128;
/// The rows of one `wgmma`, and the lines of a box that runs across the depth.
constexpr int strip_rows = 64;
/// The rows of a strip that one warp has.
constexpr int summed_rows = strip_rows / 4;
/// The elements that pad a row of finished sums in shared memory, against bank conflicts.
constexpr int staging_padding = 8;

/// A batch of products, along two axes. A *stack* is the tiles of one cluster.
struct MatrixTiles {
    /// In one matrix: its rows, the stacks from top to bottom, and all stacks.
    u32 rows;
    u32 stacks;
    Divisor per_matrix;
    /// The stacks from top to bottom of a band.
    Divisor band;
    Divisor inner_batches;
    u64 left_strides[2];
    u64 right_strides[2];
};

/// The largest stride of a convolution.
constexpr int most_phases = 4;

/// The taps that the pixels of one phase meet.
struct PhaseTaps {
    u32 first;
    u32 count;
    /// Where in the source the first tap meets the first pixel.
    i32 anchor;
};

/// One spatial axis of a convolution, in boxes of pixels.
struct PixelAxis {
    Divisor boxes;
    Divisor phase_count;
    /// In all phases together.
    u32 pixels;
    /// How far the place in the source moves from one pixel of a phase to the next.
    u32 source_step;
    /// From one tap of a phase to the next, how far its number moves, and the place in the source.
    u32 tap_period;
    i32 shift;
    PhaseTaps phases[most_phases];
};

/// A convolution, or its input's gradient. The innermost axis comes first.
struct PixelTiles {
    PixelAxis axes[2];
    /// In one phase.
    Divisor boxes;
    u32 samples;
    /// The source's, rounded up to whole slices.
    u32 channels;
};

/// The gradient of a convolution's weight.
struct WeightTiles : MatrixTiles {
    PixelAxis axes[2];
    /// The input's.
    Divisor channels;
    Divisor window_width;
};

}  // namespace tenon::cuda_custom
