// 3 x 3 convolution with a stride of 1 and its two gradients by Winograd's method, which needs 4/9 of the
// multiplications with tiles of 2 x 2 and 1/4 with 4 x 4. Each point is a matrix product over channels, or for the
// weight over tiles. The work is a grid: *blocks* of tiles by *panels* of channels. With many tiles, threads share the
// blocks and transform each as they reach it. With few, they share the panels, and it is the filters that are never
// whole. The products are bound by the FMA units, and fetch what the transforms after them will touch.
//
// The transforms would spread a NaN or an infinity over a tile, so a result that is not finite is computed again
// directly.
#include <atomic>

#include "kernels.hpp"
#include "simd/panel_products.hpp"
#include "simd/tile_functions.hpp"
#include "simd/winograd_transforms.hpp"
#include "winograd_grid.hpp"

namespace tenon::onednn {
namespace {

constexpr int taps = 9;
constexpr int most_points = 36;
constexpr std::int64_t most_block_tiles = 64;
constexpr std::int64_t most_layer_channels = 128;
/// Blocks are cut at multiples of this.
constexpr std::int64_t tile_multiple = 8;

/// Less work than this gains too little to be worth timing, the workspace or the loss of accuracy.
constexpr double least_multiply_adds = 1 << 24;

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
    WinogradPlan(const Problem& problem, int side, const TileGrid& grid, const TiledImages& wide,
                 const TiledImages& narrow, std::int64_t block_limit, std::unique_ptr<Plan> direct)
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

    /// Returns whether all results are finite.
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
    void for_each_square(const Launch& launch, const TiledImages& images, Range tiles, std::int64_t channel,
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
    const TiledImages wide_;
    const TiledImages narrow_;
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

/// The convolution, or its input's gradient, which is one with the filters turned round and their channels swapped.
/// The wide images are read, and the narrow ones written.
class ImagePlan : public WinogradPlan {
public:
    ImagePlan(const Problem& problem, int side, const TiledImages& source, std::unique_ptr<Plan> direct)
        : WinogradPlan(problem, side, {problem.output(0), side}, source,
                       {problem.output(0), problem.input_count(), side}, 2 * whole_tile_rows, std::move(direct)),
          is_backward_(problem.op() != "convolution"),
          has_bias_(problem.has_input(2)),
          filters_at_(reserve((shares_panels_ ? threads_ : panels_) * points_ * filter_step_)),
          outside_at_(reserve(threads_ * narrow_.channels)) {}

private:
    bool run_transformed(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            if (shares_panels_) {
                return transform_wide(launch, part, share(grid_.count(), part, threads_), 0, transforms_.from_image);
            }
            for_share(panels_, part, [&](std::int64_t panel) {
                transform_filters(launch, panel, channels_of(0), filter_points(launch, filters_at_, panel));
            });
        });
        std::atomic<bool> is_finite = true;
        parallel(threads_, [&](int part) {
            for_share(shares_panels_ ? panels_ : blocks_, part, [&](std::int64_t index) {
                if (!(shares_panels_ ? run_panel(launch, part, index) : run_block(launch, part, index)))
                    is_finite = false;
            });
        });
        return is_finite;
    }

    bool run_block(const Launch& launch, int part, std::int64_t block) const {
        const Range tiles = tiles_of(block);
        transform_wide(launch, part, tiles, tiles.begin, transforms_.from_image);
        Lookahead lookahead = next_pixels(launch, block);
        bool is_finite = true;
        for (std::int64_t panel = 0; panel < panels_; ++panel) {
            multiply_points(launch, part, tiles.size(), 0, filter_points(launch, filters_at_, panel), lookahead);
            is_finite &= write_results(launch, part, tiles, panel);
        }
        return is_finite;
    }

    bool run_panel(const Launch& launch, int part, std::int64_t panel) const {
        const EvenSquare filters = filter_points(launch, filters_at_, part);
        for (std::int64_t layer = 0; layer < layers_; ++layer) {
            transform_filters(launch, panel, channels_of(layer), filters);
            const std::int64_t next = std::min(panel * layers_ + layer + 1, panels_ * layers_ - 1);
            Lookahead lookahead = during_layer(weights_of(launch, next / layers_, channels_of(next % layers_)));
            multiply_points(launch, part, grid_.count(), layer, filters, lookahead);
        }
        return write_results(launch, part, tiles_of(0), panel);
    }

    /// Has a row for each tap of each filter.
    StridedRows weights_of(const Launch& launch, std::int64_t panel, Range channels) const {
        const Range own{panel * kernel_.width, (panel + 1) * kernel_.width};
        const Range filters = is_backward_ ? channels : own, inputs = is_backward_ ? own : channels;
        const std::int64_t step = (is_backward_ ? narrow_ : wide_).channels;
        return {launch.input<float>(1) + filters.begin * taps * step + inputs.begin, inputs.size(),
                filters.size() * taps, step};
    }

    void transform_filters(const Launch& launch, std::int64_t panel, Range channels, EvenSquare to) const {
        constexpr std::int64_t chunk = 16;
        const std::int64_t width = kernel_.width;
        const StridedRows weights = weights_of(launch, panel, channels);
        const Steps steps = is_backward_ ? Steps{taps * weights.step, 1} : Steps{1, taps * weights.step};
        alignas(64) float packed[taps * (chunk * widest_panel + 16)];
        const EvenSquare from{packed, chunk * width + 16};
        for (std::int64_t first = 0; first < channels.size(); first += chunk) {
            const std::int64_t count = std::min(chunk, channels.size() - first);
            for (int tap = 0; tap < taps; ++tap) {
                kernel_.pack(from.at(is_backward_ ? taps - 1 - tap : tap), 0,
                             weights.first + tap * weights.step + first * steps.row, steps, count, width);
            }
            transforms_.from_filter(from, {to.data + first * width, to.step}, count * width);
        }
    }

    void multiply_points(const Launch& launch, int part, std::int64_t tiles, std::int64_t layer, EvenSquare filters,
                         Lookahead& lookahead) const {
        const EvenSquare sources = wide_points(launch, part, layer), results = narrow_points(launch, part);
        const std::int64_t depth = channels_of(layer).size();
        for (int point = 0; point < points_; ++point) {
            kernel_.multiply({.rows = tiles,
                              .depth = depth,
                              .a = sources.at(point),
                              .a_steps = {layer_channels_, 1},
                              .panel = filters.at(point),
                              .c = results.at(point),
                              .c_step = kernel_.width,
                              .accumulates = layer > 0,
                              .lookahead = &lookahead});
        }
    }

    bool write_results(const Launch& launch, int part, Range tiles, std::int64_t panel) const {
        const std::int64_t width = kernel_.width;
        const EvenSquare results = narrow_points(launch, part);
        const float* bias = (has_bias_ ? launch.input<float>(2) : zeros(launch)) + panel * width;
        float* outside = launch.workspace<float>() + outside_at_ + part * narrow_.channels;
        bool is_finite = true;
        for_each_square(launch, narrow_, tiles, panel * width, outside, [&](std::int64_t tile, PixelSquare square) {
            is_finite &=
                transforms_.to_result({results.data + (tile - tiles.begin) * width, results.step}, square, width, bias);
        });
        return is_finite;
    }

    bool is_backward_;
    bool has_bias_;
    std::int64_t filters_at_;
    /// Where each thread drops the results of tiles that overhang the image.
    std::int64_t outside_at_;
};

/// The result's gradient is wide and the image narrow, so that sums have the weight's order of channels. Each thread
/// has sums of its own: for all panels if threads share the blocks, and else for one layer at a time.
class WeightPlan : public WinogradPlan {
public:
    WeightPlan(const Problem& problem, int side, const TiledImages& source, std::unique_ptr<Plan> direct)
        : WinogradPlan(problem, side, {problem.input(0), side}, {problem.input(0), 0, side}, source, most_block_tiles,
                       std::move(direct)),
          sums_at_(reserve(threads_ * (shares_panels_ ? 1 : panels_) * points_ * filter_step_)) {}

private:
    bool run_transformed(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            if (shares_panels_) {
                return transform_wide(launch, part, share(grid_.count(), part, threads_), 0, transforms_.from_gradient);
            }
            const std::int64_t first = share(blocks_, part, threads_).begin;
            for_share(blocks_, part, [&](std::int64_t block) { add_block(launch, part, block, block > first); });
        });
        std::atomic<bool> is_finite = true;
        parallel(threads_, [&](int part) {
            for_share(panels_, part, [&](std::int64_t panel) {
                if (!(shares_panels_ ? run_panel(launch, part, panel)
                                     : write_weights(launch, merged_sums(launch, panel), panel, channels_of(0)))) {
                    is_finite = false;
                }
            });
        });
        return is_finite;
    }

    EvenSquare sums(const Launch& launch, int part, std::int64_t panel) const {
        return filter_points(launch, sums_at_, shares_panels_ ? part : part * panels_ + panel);
    }

    void add_block(const Launch& launch, int part, std::int64_t block, bool accumulates) const {
        const Range tiles = tiles_of(block);
        transform_wide(launch, part, tiles, tiles.begin, transforms_.from_gradient);
        Lookahead lookahead = next_pixels(launch, block);
        for (std::int64_t panel = 0; panel < panels_; ++panel) {
            transform_image(launch, part, tiles, panel);
            multiply_points(launch, part, tiles.size(), 0, sums(launch, part, panel), accumulates, lookahead);
        }
    }

    bool run_panel(const Launch& launch, int part, std::int64_t panel) const {
        transform_image(launch, part, tiles_of(0), panel);
        bool is_finite = true;
        for (std::int64_t layer = 0; layer < layers_; ++layer) {
            const Range filters = channels_of(layer);
            Lookahead lookahead = during_layer(
                {weights_of(launch, filters.begin, panel), kernel_.width, filters.size() * taps, narrow_.channels});
            multiply_points(launch, part, grid_.count(), layer, sums(launch, part, panel), false, lookahead);
            is_finite &= write_weights(launch, sums(launch, part, panel), panel, filters);
        }
        return is_finite;
    }

    void transform_image(const Launch& launch, int part, Range tiles, std::int64_t panel) const {
        const std::int64_t width = kernel_.width;
        const EvenSquare to = narrow_points(launch, part);
        for_each_square(launch, narrow_, tiles, panel * width, zeros(launch),
                        [&](std::int64_t tile, PixelSquare square) {
                            transforms_.from_image(square, {to.data + (tile - tiles.begin) * width, to.step}, width);
                        });
    }

    void multiply_points(const Launch& launch, int part, std::int64_t tiles, std::int64_t layer, EvenSquare totals,
                         bool accumulates, Lookahead& lookahead) const {
        const EvenSquare gradients = wide_points(launch, part, layer), sources = narrow_points(launch, part);
        const std::int64_t rows = channels_of(layer).size();
        for (int point = 0; point < points_; ++point) {
            kernel_.multiply({.rows = rows,
                              .depth = tiles,
                              .a = gradients.at(point),
                              .a_steps = {1, layer_channels_},
                              .panel = sources.at(point),
                              .c = totals.at(point),
                              .c_step = kernel_.width,
                              .accumulates = accumulates,
                              .lookahead = &lookahead});
        }
    }

    EvenSquare merged_sums(const Launch& launch, std::int64_t panel) const {
        const EvenSquare total = sums(launch, 0, panel);
        for (int part = 1; part < threads_; ++part) {
            for (int point = 0; point < points_; ++point) {
                add_(total.at(point), total.at(point), sums(launch, part, panel).at(point), nullptr, nullptr,
                     wide_.channels * kernel_.width);
            }
        }
        return total;
    }

    float* weights_of(const Launch& launch, std::int64_t filter, std::int64_t panel) const {
        return launch.output<float>(0) + filter * taps * narrow_.channels + panel * kernel_.width;
    }

    bool write_weights(const Launch& launch, EvenSquare totals, std::int64_t panel, Range filters) const {
        bool is_finite = true;
        for (std::int64_t filter = filters.begin; filter < filters.end; ++filter, totals.data += kernel_.width) {
            is_finite &= transforms_.to_filter_gradient(totals, {weights_of(launch, filter, panel), narrow_.channels},
                                                        kernel_.width);
        }
        return is_finite;
    }

    std::int64_t sums_at_;
    TileFunction add_ = arithmetic_function(TENON_OP_ADD, DType::f32);
};

}  // namespace

template <int tile_side>
std::unique_ptr<Plan> prepare_winograd(const Problem& problem) {
    const bool is_of_weight = problem.op() == "convolution_backward_weight";
    const bool is_turned = problem.op() == "convolution_backward_data";
    const TensorInfo weight = is_of_weight ? problem.output(0) : problem.input(1);
    const TensorInfo result = is_of_weight ? problem.input(0) : problem.output(0);
    const Dims ones{1, 1}, padding = problem.integers("padding");
    if (weight.rank() != 4 || weight.shape[2] != 3 || weight.shape[3] != 3 || problem.integers("stride") != ones ||
        problem.integers("dilation") != ones || problem.integer("groups") != 1 || !weight.is_channels_last()) {
        return nullptr;
    }
    TiledImages source(problem.input(is_of_weight ? 1 : 0), is_of_weight ? 1 : 0, tile_side + 2);
    const std::int64_t width = panel_kernel().width, narrow_axis = is_of_weight || is_turned ? 1 : 0;
    const double multiply_adds = static_cast<double>(result.numel()) * static_cast<double>(taps * source.channels);
    if (weight.shape[narrow_axis] % width != 0 || weight.shape[1 - narrow_axis] % (width / 2) != 0) return nullptr;
    if (multiply_adds < least_multiply_adds && !has_preferred_variant()) return nullptr;
    std::unique_ptr<Plan> direct = prepare_convolution(problem);  // which also vouches for the other layouts
    if (!direct) return nullptr;
    source.top = is_turned ? 2 - padding[0] : padding[0];
    source.left = is_turned ? 2 - padding[1] : padding[1];
    if (is_of_weight) return std::make_unique<WeightPlan>(problem, tile_side, source, std::move(direct));
    return std::make_unique<ImagePlan>(problem, tile_side, source, std::move(direct));
}

template std::unique_ptr<Plan> prepare_winograd<2>(const Problem& problem);
template std::unique_ptr<Plan> prepare_winograd<4>(const Problem& problem);

}  // namespace tenon::onednn
