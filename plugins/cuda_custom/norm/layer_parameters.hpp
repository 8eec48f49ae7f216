// The kernel parameters of layer and group norm. Like parameters.hpp, both the host compiler and NVRTC read it.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

struct RowNorm {
    u64 rows;
    double eps;
};

/// A group norm of channels-last images. Each sample's pixels are cut into `splits` chunks.
struct GroupNorm {
    u64 pixels;
    u64 channels;
    u64 groups;
    /// In channels.
    Divisor group_size;
    Divisor splits;
    double eps;
};

}  // namespace tenon::cuda_custom
