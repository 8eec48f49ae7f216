// The inner loop of a convolution's weight gradient: a sum of outer products of patches and output gradients.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// A tile of sums has this many filter elements by a panel of output channels.
inline constexpr std::int64_t tile_elements = 6;

/// A run of pixels. Element `f` of the patch of pixel `p` is `image[pixel_offsets[p] + filter_offsets[f]]`.
struct PatchChunk {
    const float* image;
    const std::int64_t* pixel_offsets;
    std::int64_t pixel_count;
    const std::int64_t* filter_offsets;
    /// A multiple of `tile_elements`.
    std::int64_t filter_size;
};

/// Adds `patch[p][f] * grad[p][o]`, summed over the pixels, to `sums[f][o]`, for a panel of channels `o`. The rows
/// of `grad` are `grad_step` apart. They are packed into `panel` on the way, and may already be there.
using AddOuterProducts = void (*)(const PatchChunk& chunk, const float* grad, std::int64_t grad_step, float* panel,
                                  float* sums);

struct OuterProducts {
    /// Two vectors.
    std::int64_t panel_width;
    AddOuterProducts add;
};

OuterProducts outer_products();

}  // namespace tenon::onednn
