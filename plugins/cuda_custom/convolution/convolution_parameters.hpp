// The kernel parameters of convolution.cu and depthwise.cu. Like parameters.hpp, both the host compiler and NVRTC read
// it.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

enum class Pass { forward, backward_data, backward_weight };

/// A depthwise convolution, as `tiles` of target pixels that read source pixels.
struct Depthwise {
    Divisor packs;
    Divisor row_tiles;
    Divisor column_tiles;
    u64 tiles;
    i32 source_rows;
    i32 source_columns;
    i32 target_rows;
    i32 target_columns;
    i32 channels;
};

/// The bytes of depth that a block multiplies between two barriers.
constexpr int slice_bytes = 64;
/// The elements that pad a line of a slice, and a line of a finished tile, against bank conflicts.
constexpr int slice_padding = 8;
constexpr int tile_padding = 4;

/// One spatial axis. A pitch is the elements from one place along it to the next.
struct ConvolutionAxis {
    /// The outputs that share a filter.
    Divisor region;
    i32 input;
    i32 output;
    i32 window;
    i32 stride;
    i32 padding;
    i32 dilation;
    /// The taps that read one input pixel lie `tap_period` apart, and their outputs `output_period`.
    i32 tap_period;
    i32 output_period;
    u32 input_pitch;
    u32 output_pitch;
    u32 tap_pitch;
    u32 region_pitch;
};

/// Cells of `extent` pixels along one axis. They start at `origin + i + j * spacing`, for i < run and j < repeats.
struct Cells {
    Divisor extent;
    Divisor run;
    Divisor repeats;
    i32 origin;
    i32 spacing;
};

/// The cells of one size, and the blocks that work on them.
struct CellFamily {
    Cells axes[3];
    Divisor row_tiles;
    /// In one cell, over all samples.
    u32 pixels;
    /// The largest number in a family that is not used.
    u32 first_block;
};

/// Two axes can have regions, and then each has cells of two sizes.
constexpr int most_cell_families = 4;

/// A convolution or one of its gradients. The innermost axis comes first.
struct Convolution {
    ConvolutionAxis axes[3];
    CellFamily families[most_cell_families];
    Divisor groups;
    /// One group's channels in the image that the windows read, and in the other one.
    Divisor channels;
    u32 columns;
    /// The weight's pitches along those two, and from group to group.
    u32 channel_pitch;
    u32 column_pitch;
    u32 group_pitch;
    u32 input_sample_pitch;
    u32 output_sample_pitch;
    Divisor column_tiles;
    /// The depth that one block sums.
    u32 chunk;
    u32 result_count;
};

}  // namespace tenon::cuda_custom
