// The transforms of Winograd's F(m x m, 3 x 3), which computes a tile of m x m outputs from (m + 2)^2 products, the
// *points*. Each takes `count` channels, a whole number of vectors, from the positions of one square to those of
// another.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// The positions of a square in row-major order, `step` apart.
struct EvenSquare {
    float* data;
    std::int64_t step;

    float* at(int position) const { return data + position * step; }
};

/// The same for pixels, of which those outside the image lie elsewhere.
struct PixelSquare {
    float* const* pixels;
    std::int64_t channel;

    float* at(int position) const { return pixels[position] + channel; }
};

struct WinogradTransforms {
    /// To the points, from (m + 2)^2 pixels of the image, from a filter, and from m^2 pixels of the result's gradient.
    void (*from_image)(PixelSquare from, EvenSquare to, std::int64_t count);
    void (*from_filter)(EvenSquare from, EvenSquare to, std::int64_t count);
    void (*from_gradient)(PixelSquare from, EvenSquare to, std::int64_t count);
    /// From the points. `bias` has `count` elements, and pixels at `outside` do not count. Returns false if a result
    /// may not be finite, or may have drowned in the rounding of far larger ones.
    bool (*to_result)(EvenSquare from, PixelSquare to, std::int64_t count, const float* bias, const float* outside);

    /// Returns the largest magnitude among the results, or NaN if one may not be finite.
    float (*to_filter_gradient)(EvenSquare from, EvenSquare to, std::int64_t count);

    /// The largest magnitude among `count` numbers.
    float (*largest)(const float* values, std::int64_t count);
};

/// `tile_side` is m: 2 or 4.
WinogradTransforms winograd_transforms(int tile_side);

}  // namespace tenon::onednn
