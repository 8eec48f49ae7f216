// The inner loops of depthwise convolution on channels-last f32 images.
#pragma once

#include <cstdint>
#include <span>

namespace tenon::onednn {

/// One element of the window, as offsets: of its weights in `[taps, channels]`, and of the pixel that it meets.
struct WindowTap {
    std::int64_t weights;
    std::int64_t pixel;
};

/// The processor cannot follow a tile's many short streams. So both images are asked for in the order of memory, some
/// way ahead, at the pace of the work.
struct ImageCursors {
    std::uintptr_t own;
    std::uintptr_t other;
    /// The other image's bytes for each cache line of the own one.
    std::uintptr_t other_step;

    [[gnu::always_inline]] void advance(std::int64_t lines) {
        constexpr std::uintptr_t line = 64;
        const auto fetch = [](std::uintptr_t& cursor, std::uintptr_t bytes) {
            for (std::uintptr_t at = 0; at < bytes; at += line)
                __builtin_prefetch(reinterpret_cast<const void*>(cursor + at), 0, 2);
            cursor += bytes;
        };
        fetch(own, lines * line);
        fetch(other, lines * other_step);
    }
};

/// Evenly spaced pixels of one image, each of which meets the same taps in the other image.
struct DepthwiseRun {
    std::int64_t channels;
    std::int64_t count;
    /// From one pixel to the next, in the run's own image and in the other.
    std::int64_t own_step;
    std::int64_t other_step;
    const float* other;
    std::span<const WindowTap> taps;
    ImageCursors* ahead;
};

struct DepthwiseLoops {
    /// Sets each pixel of `own` to the bias, which may be null, plus the sum over the taps of weights times pixel.
    void (*convolve)(DepthwiseRun run, const float* weights, const float* bias, float* own);
    /// Adds to each tap's `sums` the products of the run's own pixels with those that the tap meets.
    void (*correlate)(DepthwiseRun run, const float* own, float* sums);
};

DepthwiseLoops depthwise_loops();

}  // namespace tenon::onednn
