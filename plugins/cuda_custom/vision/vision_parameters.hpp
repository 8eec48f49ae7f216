// The parameters of the kernels that sample and fold images, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// Of an image `[n, c, ...]`. Its pixels' axes are listed from the last on, as a point's coordinates are.
struct ImageStrides {
    u64 image;
    u64 channel;
    u64 pixel[3];
};

/// A team of `1 << team_bits` threads shares the channels of one of `points`.
struct GridSampling {
    u64 points;
    u64 channels;
    u64 team_bits;
    u64 sizes[3];
    ImageStrides x;
    ImageStrides x_grad;
    u64 coordinate_stride;
    /// Of the result, or of its gradient.
    u64 channel_stride;
};

/// A thread has one of `count` packs of channels of one bin.
struct RoiPooling {
    u64 count;
    Divisor packs;
    Divisor bins[2];
    i64 images;
    u64 sizes[2];
    ImageStrides image;
    ImageStrides pooled;
    MatrixStrides boxes;
    double scale;
    i64 ratio;
    u64 is_aligned;
};

/// Axes are listed from the last on. `columns` has the strides of [image][channel and tap][position].
struct Folding {
    u64 count;
    Divisor channels;
    PoolAxis axes[2];
    AxisStrides columns;
};

}  // namespace tenon::cuda_custom
