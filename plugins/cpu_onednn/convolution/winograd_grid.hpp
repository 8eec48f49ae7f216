// How Winograd's method cuts the images of a 3 x 3 convolution into tiles.
#pragma once

#include <tenon/plugin/problem.hpp>

#include "runtime/threads.hpp"
#include "simd/lookahead.hpp"

namespace tenon::onednn {

/// The elements of a filter, and of the largest transformed tile.
inline constexpr int taps = 9;
inline constexpr int most_points = 36;

/// A batch of channels-last images that is seen as squares of pixels, one for each tile.
struct TiledImages {
    std::int64_t channels;
    std::int64_t height;
    std::int64_t width;
    /// Of a square.
    int side;
    /// How far the first square starts above and left of each image.
    std::int64_t top = 0;
    std::int64_t left = 0;

    TiledImages(const plugin::Dims& shape, int square_side)
        : channels(shape[1]), height(shape[2]), width(shape[3]), side(square_side) {}

    /// Writes the addresses of the square of the tile that starts at `row` and `column` of one image's result.
    void find_square(float* data, std::int64_t image, std::int64_t row, std::int64_t column, float* outside,
                     float** pixels) const {
        const std::int64_t first_row = row - top, first_column = column - left;
        for (std::int64_t y = first_row; y < first_row + side; ++y) {
            const std::int64_t columns_inside = y >= 0 && y < height ? width : 0;
            const std::int64_t start = (image * height + y) * width * channels;
            for (std::int64_t x = first_column; x < first_column + side; ++x) {
                *pixels++ = static_cast<std::uint64_t>(x) < columns_inside ? data + start + x * channels : outside;
            }
        }
    }
};

/// The tiles of a convolution's result, numbered row-major through the whole batch.
class TileGrid {
public:
    TileGrid(const plugin::TensorInfo& result, int side)
        : side_(side),
          rows_(divide_up(result.shape[2], side)),
          columns_(divide_up(result.shape[3], side)),
          count_(result.shape[0] * rows_ * columns_) {}

    std::int64_t count() const { return count_; }

    /// Writes the addresses of a square of pixels for each of `tiles`.
    void find_pixels(const TiledImages& images, float* data, Range tiles, float* outside, float** pixels) const {
        std::int64_t image = tiles.begin / columns_ / rows_, row = tiles.begin / columns_ % rows_;
        for (std::int64_t left = tiles.size(), column = tiles.begin % columns_; left > 0; --left) {
            images.find_square(data, image, row * side_, column * side_, outside, pixels);
            pixels += images.side * images.side;
            if (++column < columns_) continue;
            column = 0;
            if (++row < rows_) continue;
            row = 0;
            ++image;
        }
    }

    /// Roughly the rows of pixels that `tiles` are the first to need.
    StridedRows rows_of(const TiledImages& images, const float* data, Range tiles) const {
        const auto start = [&](std::int64_t tile) {
            const std::int64_t band = divide_up(tile, columns_), within = band % rows_;
            const std::int64_t row = within == 0 ? 0 : (within - 1) * side_ - images.top + images.side;
            return (band / rows_ * images.height + std::clamp<std::int64_t>(row, 0, images.height)) * images.width *
                   images.channels;
        };
        return {data + start(tiles.begin), start(tiles.end) - start(tiles.begin)};
    }

private:
    int side_;
    std::int64_t rows_;
    std::int64_t columns_;
    std::int64_t count_;
};

}  // namespace tenon::onednn
