// The parameters of batch norm's kernels, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

constexpr int norm_threads = 512;

/// The tiling that channel_tiles.cuh describes.
struct NormTiling {
    u64 rows;
    u64 channels;
    /// With a pooling, as pooled_rows.cuh says.
    u64 sites;
    u64 rounds;
    u32 tiles_per_round;
    u32 splits;
    u32 steps;
    /// How many of the steps, from the first on, stay in shared memory.
    u32 kept_steps;
};

/// A site owns `stride` of its window's positions along an axis, from this one on.
constexpr int first_owned(const WindowAxis& axis) {
    return axis.padding < axis.window - axis.stride ? axis.padding : axis.window - axis.stride;
}

constexpr int sites_along(const WindowAxis& axis) {
    const int owners = (axis.input - 1 + axis.padding - first_owned(axis)) / axis.stride + 1;
    return owners > axis.output ? owners : axis.output;
}

/// How many earlier windows hold one of a site's rows, and how many do in all.
constexpr int earlier_covers(const WindowAxis& axis) {
    return (axis.window - 1 - first_owned(axis)) / axis.stride;
}

constexpr int covers_along(const WindowAxis& axis) {
    return earlier_covers(axis) + (first_owned(axis) + axis.stride - 1) / axis.stride + 1;
}

struct NormOptions {
    double eps;
    double momentum;
};

}  // namespace tenon::cuda_custom
