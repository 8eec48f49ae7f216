// Weighted sums of runs of f32, which is all that resizing an image takes.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// A run that starts `offset` elements into the source, and its weight.
struct Tap {
    std::int64_t offset;
    float weight;
};

/// Writes `count` runs of `length` one after another. Run `i` is the sum of the taps from `starts[i]` up to
/// `starts[i + 1]`.
using Blend = void (*)(const float* source, const Tap* taps, const std::int64_t* starts, std::int64_t count,
                       std::int64_t length, float* target);

Blend blend_function();

}  // namespace tenon::onednn
