// The kernel parameters of resizing. Like parameters.hpp, both the host compiler and NVRTC read it.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

/// Output pixel `i` of an axis reads the input at `(start + i * step) / divisor`.
struct ResizedAxis {
    Divisor input;
    Divisor output;
    i64 start;
    i64 step;
    Divisor divisor;
    /// Where the axis begins in the tables, in which it has `max(input + 1, output)` entries.
    u64 first_entry;
};

/// A resizing of channels-last images that writes `count` elements. The innermost axis comes first.
struct Resizing {
    u64 count;
    Divisor channels;
    ResizedAxis axes[3];
    u64 entries;
};

/// The bytes of an entry in the table of what each output pixel reads.
constexpr int resizing_tap_size = 16;

}  // namespace tenon::cuda_custom
