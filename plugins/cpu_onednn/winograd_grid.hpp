// How Winograd's method cuts the images of a 3 x 3 convolution into tiles.
#pragma once

#include <tenon/plugin/problem.hpp>

#include "simd/lookahead.hpp"
#include "threads.hpp"

namespace tenon::onednn {

/// A batch of channels-last images that is seen as squares of pixels, one for each tile.
struct TiledImages {
    /// The operand of the launch.
    int operand;
    std::int64_t channels;
    std::int64_t height;
    std::int64_t width;
    /// Of a square.
    int side;
    /// How far the first square starts above and left of each image.
    std::int64_t top = 0;
    std::int64_t left = 0;

    TiledImages(const plugin::TensorInfo& tensor, int launch_index, int square_side)
        : operand(launch_index),
          channels(tensor.shape[1]),
          height(tensor.shape[2]),
          width(tensor.shape[3]),
          side(square_side) {}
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
        const std::int64_t row_step = images.width * images.channels;
        std::int64_t image = tiles.begin / columns_ / rows_, row = tiles.begin / columns_ % rows_;
        for (std::int64_t left = tiles.size(), column = tiles.begin % columns_; left > 0; --left) {
            const std::int64_t top = row * side_ - images.top, first = column * side_ - images.left;
            for (std::int64_t y = top; y < top + images.side; ++y) {
                const std::int64_t width = y >= 0 && y < images.height ? images.width : 0;
                const std::int64_t start = (image * images.height + y) * row_step;
                for (std::int64_t x = first; x < first + images.side; ++x) {
                    *pixels++ = static_cast<std::uint64_t>(x) < width ? data + start + x * images.channels : outside;
                }
            }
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
