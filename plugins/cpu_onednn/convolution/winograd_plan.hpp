// What Winograd's convolution and its two gradients share. The work is a grid: *blocks* of tiles by *panels* of
// channels. With many tiles, threads share the blocks and transform each as they reach it. With few, they share the
// panels, and it is the filters that are never whole. The products are bound by the FMA units, and fetch what the
// transforms after them will touch.
//
// The transforms spread a NaN, an infinity or the rounding of an outlier over a tile. What they spoil is computed again
// directly.
#pragma once

#include "matmul/panel_products.hpp"
#include "runtime/kernels.hpp"
#include "winograd_grid.hpp"
#include "winograd_transforms.hpp"

namespace tenon::onednn {

/// Images that are an operand of the launch.
struct TiledOperand : TiledImages {
    int operand;
};

/// Two batches of images meet in each product. All channels of the *wide* one are transformed at once, and those of
/// the *narrow* one a panel at a time. If threads share the panels, they take the wide channels in *layers*, whose
/// filters stay in L2.
class WinogradPlan : public Plan {
public:
    std::size_t workspace_size() const override {
        return std::max(workspace_floats_ * sizeof(float), direct_->workspace_size());
    }

    void run(const Launch& launch) const override {
        std::fill_n(zeros(launch), std::max(wide_.channels, narrow_.channels), 0.0F);
        if (!run_transformed(launch)) direct_->run(launch);
    }

protected:
    static constexpr std::int64_t most_block_tiles = 64;
    static constexpr std::int64_t most_layer_channels = 128;
    /// Blocks are cut at multiples of this.
    static constexpr std::int64_t tile_multiple = 8;

    WinogradPlan(const Problem& problem, int side, const TileGrid& grid, const TiledOperand& wide,
                 const TiledOperand& narrow, std::int64_t block_limit, std::unique_ptr<Plan> direct)
        : transforms_(winograd_transforms(side)),
          points_((side + 2) * (side + 2)),
          grid_(grid),
          wide_(wide),
          narrow_(narrow),
          panels_(narrow.channels / kernel_.width),
          threads_(threads_for(
              static_cast<double>(grid.count() * points_) * static_cast<double>(wide.channels * narrow.channels),
              problem.thread_count())),
          shares_panels_(grid.count() < narrow.channels && panels_ >= threads_),
          blocks_(shares_panels_ ? 1 : round_up(divide_up(grid.count(), block_limit), threads_)),
          block_tiles_(round_up(divide_up(grid.count(), blocks_), tile_multiple)),
          layer_channels_(shares_panels_ ? std::min(wide.channels, most_layer_channels) : wide.channels),
          layers_(divide_up(wide.channels, layer_channels_)),
          wide_step_(in_odd_lines(block_tiles_ * layer_channels_)),
          narrow_step_(in_odd_lines(block_tiles_ * kernel_.width)),
          filter_step_(in_odd_lines(layer_channels_ * kernel_.width)),
          direct_(std::move(direct)) {
        reserve(std::max(wide.channels, narrow.channels));
        wide_at_ = reserve((shares_panels_ ? layers_ : threads_) * points_ * wide_step_);
        narrow_at_ = reserve(threads_ * points_ * narrow_step_);
    }

    /// Returns false if the direct method has to do it all.
    virtual bool run_transformed(const Launch& launch) const = 0;

    std::int64_t reserve(std::int64_t floats) {
        const std::int64_t offset = workspace_floats_;
        workspace_floats_ += round_up(floats, 16);
        return offset;
    }

    float* zeros(const Launch& launch) const { return launch.workspace<float>(); }

    /// `[point][tile][channel of the layer]`, and `[point][tile][panel width]`.
    EvenSquare wide_points(const Launch& launch, int part, std::int64_t layer) const {
        const std::int64_t index = shares_panels_ ? layer : part;
        return {launch.workspace<float>() + wide_at_ + index * points_ * wide_step_, wide_step_};
    }

    EvenSquare narrow_points(const Launch& launch, int part) const {
        return {launch.workspace<float>() + narrow_at_ + part * points_ * narrow_step_, narrow_step_};
    }

    /// The `index`th `[point][channel of the layer][panel width]` from `offset` on.
    EvenSquare filter_points(const Launch& launch, std::int64_t offset, std::int64_t index) const {
        return {launch.workspace<float>() + offset + index * points_ * filter_step_, filter_step_};
    }

    Range tiles_of(std::int64_t block) const { return share(grid_.count(), block, blocks_, tile_multiple); }
    Range channels_of(std::int64_t layer) const { return share(wide_.channels, layer, layers_, layer_channels_); }

    /// Calls `visit(tile, its pixels)` for each of `tiles`.
    template <class Visit>
    void for_each_square(const Launch& launch, const TiledOperand& images, Range tiles, std::int64_t channel,
                         float* outside, const Visit& visit) const {
        float* pixels[most_block_tiles * most_points];
        const std::int64_t area = images.side * images.side;
        for (std::int64_t first = tiles.begin; first < tiles.end; first += most_block_tiles) {
            const Range some{first, std::min(tiles.end, first + most_block_tiles)};
            grid_.find_pixels(images, launch.operand<float>(images.operand), some, outside, pixels);
            for (std::int64_t at = 0; at < some.size(); ++at)
                visit(first + at, PixelSquare{pixels + at * area, channel});
        }
    }

    /// Transforms some tiles of the block that starts with tile `first`.
    void transform_wide(const Launch& launch, int part, Range tiles, std::int64_t first,
                        decltype(WinogradTransforms::from_image) transform) const {
        for_each_square(launch, wide_, tiles, 0, zeros(launch), [&](std::int64_t tile, PixelSquare square) {
            for (std::int64_t layer = 0, channel = 0; layer < layers_; ++layer, channel += layer_channels_) {
                const EvenSquare to = wide_points(launch, part, layer);
                transform({square.pixels, channel}, {to.data + (tile - first) * layer_channels_, to.step},
                          std::min(layer_channels_, wide_.channels - channel));
            }
        });
    }

    /// For the products of `block`: the pixels of the next one.
    Lookahead next_pixels(const Launch& launch, std::int64_t block) const {
        const Range tiles = block + 1 < blocks_ ? tiles_of(block + 1) : Range{};
        return {{grid_.rows_of(wide_, launch.operand<float>(wide_.operand), tiles),
                 grid_.rows_of(narrow_, launch.operand<float>(narrow_.operand), tiles)},
                points_ * block_tiles_ * wide_.channels * narrow_.channels};
    }

    /// For the products of one layer of one panel.
    Lookahead during_layer(StridedRows weights) const {
        return {{weights}, points_ * block_tiles_ * layer_channels_ * kernel_.width};
    }

    /// Calls `visit(index)` for a thread's share of [0, count).
    template <class Visit>
    void for_share(std::int64_t count, int part, const Visit& visit) const {
        const Range mine = share(count, part, threads_);
        for (std::int64_t index = mine.begin; index < mine.end; ++index) visit(index);
    }

    const PanelKernel kernel_ = panel_kernel();
    const WinogradTransforms transforms_;
    const int points_;
    const TileGrid grid_;
    const TiledOperand wide_;
    const TiledOperand narrow_;
    const std::int64_t panels_;
    const int threads_;
    const bool shares_panels_;
    const std::int64_t blocks_;
    const std::int64_t block_tiles_;
    const std::int64_t layer_channels_;
    const std::int64_t layers_;
    /// From one point to the next.
    const std::int64_t wide_step_;
    const std::int64_t narrow_step_;
    const std::int64_t filter_step_;

private:
    std::unique_ptr<Plan> direct_;
    std::int64_t workspace_floats_ = 0;
    std::int64_t wide_at_ = 0;
    std::int64_t narrow_at_ = 0;
};

}  // namespace tenon::onednn
