// 3 x 3 convolution with a stride of 1 and its two gradients by Winograd's method, which needs 4/9 of the
// multiplications with tiles of 2 x 2 and 1/4 with 4 x 4. Each point is a matrix product over channels, or for the
// weight over tiles. winograd_plan.hpp has the tiling and its limit.
#include <cmath>

#include "elementwise/tile_functions.hpp"
#include "runtime/kernels.hpp"
#include "winograd_plan.hpp"
#include "winograd_repair.hpp"

namespace tenon::onednn {
namespace {

/// Less work than this gains too little to be worth timing, the workspace or the loss of accuracy.
constexpr double least_multiply_adds = 1 << 24;

/// The convolution, or its input's gradient, which is one with the filters turned round and their channels swapped.
/// The wide images are read, and the narrow ones written.
class ImagePlan : public WinogradPlan {
public:
    ImagePlan(const Problem& problem, int side, const TiledOperand& source, std::unique_ptr<Plan> direct)
        : WinogradPlan(problem, side, {problem.output(0), side}, source,
                       {{problem.output(0).shape, side}, problem.input_count()}, 2 * whole_tile_rows,
                       std::move(direct)),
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
        TileRepairs repairs(plain_filters(launch), narrow_.side, grid_.count() * panels_);
        parallel(threads_, [&](int part) {
            for_share(shares_panels_ ? panels_ : blocks_, part, [&](std::int64_t index) {
                if (repairs.has_given_up()) return;
                shares_panels_ ? run_panel(launch, part, index, repairs) : run_block(launch, part, index, repairs);
            });
        });
        return !repairs.has_given_up();
    }

    Filters plain_filters(const Launch& launch) const {
        const auto* weight = launch.input<float>(1);
        const std::int64_t wide = wide_.channels, narrow = narrow_.channels;
        if (!is_backward_) return {weight, wide, taps * wide, 1, 3 * wide, wide};
        return {weight + (taps - 1) * narrow, wide, 1, taps * narrow, -3 * narrow, -narrow};
    }

    void run_block(const Launch& launch, int part, std::int64_t block, TileRepairs& repairs) const {
        const Range tiles = tiles_of(block);
        transform_wide(launch, part, tiles, tiles.begin, transforms_.from_image);
        Lookahead lookahead = next_pixels(launch, block);
        for (std::int64_t panel = 0; panel < panels_; ++panel) {
            multiply_points(launch, part, tiles.size(), 0, filter_points(launch, filters_at_, panel), lookahead);
            write_results(launch, part, tiles, panel, repairs);
        }
    }

    void run_panel(const Launch& launch, int part, std::int64_t panel, TileRepairs& repairs) const {
        const EvenSquare filters = filter_points(launch, filters_at_, part);
        for (std::int64_t layer = 0; layer < layers_; ++layer) {
            transform_filters(launch, panel, channels_of(layer), filters);
            const std::int64_t next = std::min(panel * layers_ + layer + 1, panels_ * layers_ - 1);
            Lookahead lookahead = during_layer(weights_of(launch, next / layers_, channels_of(next % layers_)));
            multiply_points(launch, part, grid_.count(), layer, filters, lookahead);
        }
        write_results(launch, part, tiles_of(0), panel, repairs);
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
                             {weights.first + tap * weights.step + first * steps.row, steps}, count, width);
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

    void write_results(const Launch& launch, int part, Range tiles, std::int64_t panel, TileRepairs& repairs) const {
        const std::int64_t width = kernel_.width;
        const EvenSquare results = narrow_points(launch, part);
        const float* bias = (has_bias_ ? launch.input<float>(2) : zeros(launch)) + panel * width;
        float* outside = launch.workspace<float>() + outside_at_ + part * narrow_.channels;
        for_each_square(launch, narrow_, tiles, panel * width, outside, [&](std::int64_t tile, PixelSquare square) {
            const EvenSquare points{results.data + (tile - tiles.begin) * width, results.step};
            if (transforms_.to_result(points, square, width, bias, outside)) return;
            for_each_square(launch, wide_, {tile, tile + 1}, 0, zeros(launch), [&](std::int64_t, PixelSquare source) {
                repairs.repair(source, square, {panel * width, (panel + 1) * width}, bias);
            });
        });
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
    WeightPlan(const Problem& problem, int side, const TiledOperand& source, std::unique_ptr<Plan> direct)
        : WinogradPlan(problem, side, {problem.input(0), side}, {{problem.input(0).shape, side}, 0}, source,
                       most_block_tiles, std::move(direct)),
          sums_at_(reserve(threads_ * (shares_panels_ ? 1 : panels_) * points_ * filter_step_)) {}

private:
    /// The largest magnitudes that one thread has seen: among the points of each operand, and among the results.
    struct Magnitudes {
        float gradient = 0;
        float image = 0;
        float result = 0;
        bool is_finite = true;
    };

    /// The point in whose sum every pixel of a tile's inside takes part.
    int central_point() const { return narrow_.side + 1; }

    Magnitudes& seen(const Launch& launch, int part) const {
        return *reinterpret_cast<Magnitudes*>(launch.workspace<float>() + seen_at_ + part * floats_per_line);
    }

    bool run_transformed(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            seen(launch, part) = {};
            if (shares_panels_) {
                return transform_wide(launch, part, share(grid_.count(), part, threads_), 0, transforms_.from_gradient);
            }
            const std::int64_t first = share(blocks_, part, threads_).begin;
            for_share(blocks_, part, [&](std::int64_t block) { add_block(launch, part, block, block > first); });
        });
        parallel(threads_, [&](int part) {
            for_share(panels_, part, [&](std::int64_t panel) {
                shares_panels_ ? run_panel(launch, part, panel)
                               : write_weights(launch, part, merged_sums(launch, panel), panel, channels_of(0));
            });
        });
        return is_sound(launch);
    }

    /// A large tile multiplies pixels that no window brings together, and takes the products out again. On ordinary
    /// data the largest is within ten times the largest result.
    bool is_sound(const Launch& launch) const {
        constexpr double widest_range = 2048;
        Magnitudes all;
        for (int part = 0; part < threads_; ++part) {
            const Magnitudes& own = seen(launch, part);
            all = {std::max(all.gradient, own.gradient), std::max(all.image, own.image),
                   std::max(all.result, own.result), all.is_finite && own.is_finite};
        }
        return all.is_finite && (wide_.side == 2 || double{all.gradient} * all.image <= widest_range * all.result);
    }

    void note_gradients(const Launch& launch, int part, std::int64_t tiles, std::int64_t layer) const {
        const float* points = wide_points(launch, part, layer).at(central_point());
        float& largest = seen(launch, part).gradient;
        for (std::int64_t tile = 0; tile < tiles; ++tile)
            largest =
                std::max(largest, transforms_.largest(points + tile * layer_channels_, channels_of(layer).size()));
    }

    EvenSquare sums(const Launch& launch, int part, std::int64_t panel) const {
        return filter_points(launch, sums_at_, shares_panels_ ? part : part * panels_ + panel);
    }

    void add_block(const Launch& launch, int part, std::int64_t block, bool accumulates) const {
        const Range tiles = tiles_of(block);
        transform_wide(launch, part, tiles, tiles.begin, transforms_.from_gradient);
        note_gradients(launch, part, tiles.size(), 0);
        Lookahead lookahead = next_pixels(launch, block);
        for (std::int64_t panel = 0; panel < panels_; ++panel) {
            transform_image(launch, part, tiles, panel);
            multiply_points(launch, part, tiles.size(), 0, sums(launch, part, panel), accumulates, lookahead);
        }
    }

    void run_panel(const Launch& launch, int part, std::int64_t panel) const {
        transform_image(launch, part, tiles_of(0), panel);
        for (std::int64_t layer = 0; layer < layers_; ++layer) {
            const Range filters = channels_of(layer);
            Lookahead lookahead = during_layer(
                {weights_of(launch, filters.begin, panel), kernel_.width, filters.size() * taps, narrow_.channels});
            multiply_points(launch, part, grid_.count(), layer, sums(launch, part, panel), false, lookahead);
            write_weights(launch, part, sums(launch, part, panel), panel, filters);
            if (panel == 0) note_gradients(launch, part, grid_.count(), layer);
        }
    }

    void transform_image(const Launch& launch, int part, Range tiles, std::int64_t panel) const {
        const std::int64_t width = kernel_.width;
        const EvenSquare to = narrow_points(launch, part);
        for_each_square(launch, narrow_, tiles, panel * width, zeros(launch),
                        [&](std::int64_t tile, PixelSquare square) {
                            transforms_.from_image(square, {to.data + (tile - tiles.begin) * width, to.step}, width);
                        });
        float& largest = seen(launch, part).image;
        largest = std::max(largest, transforms_.largest(to.at(central_point()), tiles.size() * width));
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

    void write_weights(const Launch& launch, int part, EvenSquare totals, std::int64_t panel, Range filters) const {
        Magnitudes& own = seen(launch, part);
        for (std::int64_t filter = filters.begin; filter < filters.end; ++filter, totals.data += kernel_.width) {
            const float largest = transforms_.to_filter_gradient(
                totals, {weights_of(launch, filter, panel), narrow_.channels}, kernel_.width);
            own.is_finite &= !std::isnan(largest);
            own.result = std::max(own.result, largest);
        }
    }

    static constexpr std::int64_t floats_per_line = 16;

    std::int64_t sums_at_;
    std::int64_t seen_at_ = reserve(threads_ * floats_per_line);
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
    const int source_index = is_of_weight ? 1 : 0;
    TiledOperand source{{problem.input(source_index).shape, tile_side + 2}, source_index};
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
