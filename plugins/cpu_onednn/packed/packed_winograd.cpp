// A packed 3 x 3 convolution by Winograd's method, with the filters transformed ahead. They lie in *bands* of 64
// columns, as `[band][point][panel][channel][column]`, and take 16/9 or 4 times the memory. So with few tiles it is
// bound by fetching them, and else by the FMA units. With many tiles each thread transforms a *block* of them at a time
// and runs all bands on it. With few, all are transformed first, and the threads share the bands, so that each is
// fetched once.
//
// A tile that the transforms spoil is computed again directly.
#include <atomic>

#include "convolution/winograd_grid.hpp"
#include "convolution/winograd_repair.hpp"
#include "convolution/winograd_transforms.hpp"
#include "packed_layer.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

constexpr std::int64_t band_width = 64;
constexpr std::int64_t most_block_tiles = 4 * packed_tile_rows;
constexpr std::int64_t most_shared_tiles = 11 * packed_tile_rows;

std::int64_t count_tiles(const Layer& layer, int side) {
    return layer.result[0] * divide_up(layer.result[2], side) * divide_up(layer.result[3], side);
}

/// In multiply-adds for each pair of channels. A side of 0 is the direct method.
double estimate_time(const Layer& layer, int side) {
    constexpr double multiply_adds_per_transform = 40;
    if (side == 0) return taps * static_cast<double>(std::max(layer.rows, rows_per_fetch));
    const auto tiles = static_cast<double>(count_tiles(layer, side));
    const double transforms = 1 / static_cast<double>(layer.image[1]) + 1 / static_cast<double>(layer.columns);
    return (side + 2) * (side + 2) *
           (std::max<double>(tiles, rows_per_fetch) + tiles * transforms * multiply_adds_per_transform);
}

/// The tiles, in the order in which they are multiplied. The last row of points serves only a tile's last row of
/// results, and so is of no use to one that overhangs the image; columns likewise. Sorting puts those that overhang on
/// the right first, and those that do below last, so that each point is needed by one range of tiles.
class TileOrder {
public:
    struct Tile {
        std::int64_t image;
        std::int64_t top;
        std::int64_t left;
    };

    TileOrder(const Dims& result, int side, bool sorts) : side_(side) {
        for (std::int64_t image = 0; image < result[0]; ++image) {
            for (std::int64_t top = 0; top < result[2]; top += side) {
                for (std::int64_t left = 0; left < result[3]; left += side) tiles_.push_back({image, top, left});
            }
        }
        const auto kind_of = [&](const Tile& tile) {
            const bool is_right = tile.left + side > result[3], is_below = tile.top + side > result[2];
            return !sorts ? whole : is_below ? (is_right ? corner : below) : (is_right ? right : whole);
        };
        std::ranges::stable_sort(tiles_, {}, kind_of);
        for (const Kind kind : {right, whole, below, corner})
            ends_[kind] = std::ranges::upper_bound(tiles_, kind, {}, kind_of) - tiles_.begin();
    }

    const Tile& operator[](std::int64_t index) const { return tiles_[index]; }

    Range tiles_needing(int point) const {
        const bool is_last_row = point / (side_ + 2) == side_ + 1, is_last_column = point % (side_ + 2) == side_ + 1;
        return {is_last_column ? ends_[right] : 0, ends_[is_last_row ? whole : is_last_column ? below : corner]};
    }

private:
    enum Kind { right, whole, below, corner };

    int side_;
    std::vector<Tile> tiles_;
    std::int64_t ends_[4] = {};
};

class WinogradMethod : public LayerMethod {
public:
    WinogradMethod(const Problem& problem, const Layer& layer, int side)
        : layer_(layer),
          direct_(direct_method(problem, layer)),
          transforms_(winograd_transforms(side)),
          side_(side),
          points_((side + 2) * (side + 2)),
          sources_(layer.image, side + 2),
          results_(layer.result, side),
          channels_(layer.image[1]),
          tiles_(count_tiles(layer, side)),
          grid_(layer, tiles_, band_width),
          shares_tiles_(tiles_ <= most_shared_tiles),
          order_(layer.result, side, shares_tiles_),
          block_tiles_(shares_tiles_ ? tiles_ : most_block_tiles),
          source_step_(in_odd_lines(block_tiles_ * channels_)),
          result_step_(in_odd_lines(block_tiles_ * band_width)),
          spare_size_(round_up(std::max(channels_, layer.columns), 16)) {
        sources_.top = problem.integers("padding")[0];
        sources_.left = problem.integers("padding")[1];
        for (std::int64_t tile = 0; tile < block_tiles_; ++tile) row_offsets_.push_back(tile * channels_);
    }

    std::int64_t packed_size() const override { return points_ * channels_ * layer_.columns; }

    std::int64_t workspace_size() const override {
        return std::max({layer_.threads * thread_size() + (shares_tiles_ ? points_ * source_step_ : 0),
                         layer_.threads * layer_.depth * layer_.kernel.width,
                         direct_->packed_size() + direct_->workspace_size()});
    }

    void pack(const float* weight, float* packed, float* workspace) const override {
        parallel(layer_.threads, [&](int part) {
            float* filters = workspace + part * layer_.depth * layer_.kernel.width;
            for_each_piece(share(layer_.columns, part, layer_.threads, band_width), band_width, [&](Range band) {
                for_each_piece(band, layer_.kernel.width, [&](Range panel) {
                    const std::int64_t size = channels_ * panel.size();
                    layer_.copy_panel(weight, panel, filters);
                    transforms_.from_filter({filters, size},
                                            {packed + filters_at(band, 0, panel), channels_ * band.size()}, size);
                });
            });
        });
    }

    void run(const LayerOperands& operands) const override {
        const Dims& steps = layer_.weight.strides;
        TileRepairs repairs({operands.weight, channels_, steps[0], steps[1], steps[2], steps[3]}, side_,
                            tiles_ * divide_up(layer_.columns, band_width));
        shares_tiles_ ? run_on_shared_tiles(operands, repairs) : run_on_blocks(operands, repairs);
        if (!repairs.has_given_up()) return;
        LayerOperands again = operands;
        again.packed = operands.workspace;
        again.workspace += direct_->packed_size();
        direct_->pack(operands.weight, operands.workspace, again.workspace);
        direct_->run(again);
    }

private:
    /// A thread's part of the workspace.
    struct Scratch {
        /// What is read outside the image, and where results outside it are dropped.
        float* zeros;
        float* outside;
        /// `[point][tile][column]` and `[point][tile][channel]`.
        EvenSquare results;
        EvenSquare sources;
    };

    std::int64_t thread_size() const {
        return 2 * spare_size_ + points_ * (result_step_ + (shares_tiles_ ? 0 : source_step_));
    }

    Scratch start_thread(float* workspace, int part) const {
        float* own = workspace + part * thread_size();
        float* results = own + 2 * spare_size_;
        float* sources = shares_tiles_ ? workspace + layer_.threads * thread_size() : results + points_ * result_step_;
        std::fill_n(own, spare_size_, 0.0F);
        return {own, own + spare_size_, {results, result_step_}, {sources, source_step_}};
    }

    void run_on_shared_tiles(const LayerOperands& operands, TileRepairs& repairs) const {
        parallel(layer_.threads, [&](int part) {
            transform(operands.x, share(tiles_, part, layer_.threads), 0, start_thread(operands.workspace, part));
        });
        parallel(layer_.threads, [&](int part) {
            const Scratch scratch = start_thread(operands.workspace, part);
            write(operands, grid_.rows_of(part), 0, grid_.columns_of(part), scratch, repairs);
        });
    }

    void run_on_blocks(const LayerOperands& operands, TileRepairs& repairs) const {
        parallel(layer_.threads, [&](int part) {
            const Scratch scratch = start_thread(operands.workspace, part);
            const Range mine = grid_.rows_of(part);
            const std::int64_t blocks = divide_up(mine.size(), block_tiles_);
            for (std::int64_t block = 0; block < blocks; ++block) {
                const Range tiles = share(mine.size(), block, blocks, packed_tile_rows).shifted(mine.begin);
                transform(operands.x, tiles, tiles.begin, scratch);
                write(operands, tiles, tiles.begin, grid_.columns_of(part), scratch, repairs);
            }
        });
    }

    /// `first` is the tile with which the scratch's sources start.
    void transform(const float* x, Range tiles, std::int64_t first, const Scratch& scratch) const {
        for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
            float* pixels[most_points];
            const auto [image, top, left] = order_[tile];
            sources_.find_square(const_cast<float*>(x), image, top, left, scratch.zeros, pixels);
            transforms_.from_image({pixels, 0}, {scratch.sources.data + (tile - first) * channels_, source_step_},
                                   channels_);
        }
    }

    std::int64_t filters_at(Range band, int point, Range panel) const {
        return (band.begin * points_ + point * band.size() + panel.begin - band.begin) * channels_;
    }

    void multiply(const float* packed, int point, Range tiles, std::int64_t first, Range band,
                  const Scratch& scratch) const {
        const Range wanted = order_.tiles_needing(point);
        const std::int64_t begin = std::clamp(wanted.begin, tiles.begin, tiles.end);
        const std::int64_t end = std::clamp(wanted.end, begin, tiles.end);
        const auto results_of = [&](std::int64_t tile) {
            return scratch.results.at(point) + (tile - tiles.begin) * band.size();
        };
        // What the other tiles make of this point is dropped, but has to be finite.
        std::fill(results_of(tiles.begin), results_of(begin), 0.0F);
        std::fill(results_of(end), results_of(tiles.end), 0.0F);
        if (begin == end) return;
        const Stretch whole{0, channels_};
        const float* sources = scratch.sources.at(point) + (begin - first) * channels_;
        for_each_piece(band, layer_.kernel.width, [&](Range panel) {
            const float* filters = packed + filters_at(band, point, panel);
            float* results = results_of(begin) + panel.begin - band.begin;
            layer_.kernel.multiply(
                {end - begin, panel.size(), sources, row_offsets_.data(), {&whole, 1}, filters, results, band.size()});
        });
    }

    void write(const LayerOperands& operands, Range tiles, std::int64_t first, Range columns, const Scratch& scratch,
               TileRepairs& repairs) const {
        for_each_piece(columns, band_width, [&](Range band) {
            for (int point = 0; point < points_; ++point) multiply(operands.packed, point, tiles, first, band, scratch);
            EvenSquare from = scratch.results;
            for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile, from.data += band.size())
                write_tile(operands, tile, band, from, scratch, repairs);
        });
    }

    void write_tile(const LayerOperands& operands, std::int64_t tile, Range columns, EvenSquare from,
                    const Scratch& scratch, TileRepairs& repairs) const {
        float* pixels[most_points];
        const auto [image, top, left] = order_[tile];
        results_.find_square(operands.y, image, top, left, scratch.outside, pixels);
        const auto [bias, addend, relu] = operands.ending;
        const float* biases = bias != nullptr ? bias + columns.begin : scratch.zeros;
        if (!transforms_.to_result(from, {pixels, columns.begin}, columns.size(), biases, scratch.outside)) {
            float* sources[most_points];
            sources_.find_square(const_cast<float*>(operands.x), image, top, left, scratch.zeros, sources);
            repairs.repair({sources, 0}, {pixels, columns.begin}, columns, biases);
        }
        for (int at = 0; (relu || addend != nullptr) && at < side_ * side_; ++at) {
            if (pixels[at] == scratch.outside) continue;
            float* values = pixels[at] + columns.begin;
            layer_.kernel.finish(values, columns.size(), Ending{nullptr, addend, relu}.at(0, values - operands.y));
        }
    }

    Layer layer_;
    std::unique_ptr<LayerMethod> direct_;
    WinogradTransforms transforms_;
    int side_;
    int points_;
    TiledImages sources_;
    TiledImages results_;
    std::int64_t channels_;
    std::int64_t tiles_;
    ProductGrid grid_;
    bool shares_tiles_;
    TileOrder order_;
    std::int64_t block_tiles_;
    /// From one point to the next.
    std::int64_t source_step_;
    std::int64_t result_step_;
    std::int64_t spare_size_;
    Dims row_offsets_;
};

}  // namespace

std::unique_ptr<LayerMethod> winograd_method(const Problem& problem, const Layer& layer, int tile_side) {
    const Dims ones{1, 1};
    const Dims& shape = layer.weight.shape;
    if (shape.size() != 4 || shape[2] != 3 || shape[3] != 3 || problem.integer("winograd") == 0 ||
        problem.integers("stride") != ones || problem.integers("dilation") != ones ||
        shape[0] % layer.kernel.lanes != 0 || shape[1] % layer.kernel.lanes != 0) {
        return nullptr;
    }
    const int fastest =
        std::min({0, 2, 4}, [&](int a, int b) { return estimate_time(layer, a) < estimate_time(layer, b); });
    if (fastest != tile_side && !has_preferred_variant()) return nullptr;
    return std::make_unique<WinogradMethod>(problem, layer, tile_side);
}

}  // namespace tenon::onednn
