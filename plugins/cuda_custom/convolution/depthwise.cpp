#include <bit>

#include "convolution.hpp"
#include "elementwise/map.hpp"
#include "matmul/product.hpp"

namespace tenon::cuda_custom {
namespace {

/// The kernel is unrolled over a tile's windows, and holds a row of sources or the sums of all taps in registers.
constexpr i64 most_taps = 128;
constexpr i64 longest_span = 160;
constexpr i64 most_held_words = 72;
constexpr i64 longest_stride = 4;

struct Axis {
    i64 sources = 1;
    i64 targets = 1;
    i64 window = 1;
    i64 stride = 1;
    i64 padding = 0;
    i64 dilation = 1;
    i64 tile = 1;

    i64 tiles() const { return ceil_divide(targets, tile); }
    i64 span() const { return (tile - 1) * stride + (window - 1) * dilation + 1; }

    std::string arguments() const {
        std::string text = std::to_string(window);
        for (const i64 number : {stride, padding, dilation, tile}) text += ", " + std::to_string(number);
        return text;
    }
};

class DepthwisePlanner {
public:
    DepthwisePlanner(const Problem& problem, const ConvolutionOperands& operands)
        : problem_(problem),
          operands_(operands),
          channels_(operands.input.shape[1]),
          across_(axis(operands.input.rank() - 3, 4)),
          down_(operands.input.rank() == 4 ? axis(0, tile_height()) : Axis{}),
          tiles_(operands.input.shape[0] * down_.tiles() * across_.tiles()),
          taps_(down_.window * across_.window),
          width_(widest()) {}

    bool fits() const {
        return taps_ <= most_taps && std::max(down_.span(), across_.span()) <= longest_span &&
               std::max(down_.stride, across_.stride) <= longest_stride;
    }

    Recipe recipe(const Gpu& gpu) const {
        const DType wide = compute_type(operands_.input.dtype);
        const Binding result = operand(problem_.input_count());
        Recipe recipe;
        if (operands_.pass == Pass::backward_weight) {
            const Lines lines = share_tiles(gpu);
            const Binding partials = recipe.reserve(lines.splits * channels_ * taps_ * size_of(wide));
            recipe.launch(source(), "depthwise", blocks_for(lines), {operand(0), operand(1), partials}, shape(), lines);
            add_join(recipe, partials, lines.splits, operands_.weight, result, gpu);
            return recipe;
        }
        TensorInfo by_tap{wide, operands_.weight.shape, row_major_strides(operands_.weight.shape)};
        for (auto& stride : by_tap.strides) stride *= channels_;
        by_tap.strides[0] = 1;
        const Binding weights = recipe.reserve(channels_ * taps_ * size_of(wide));
        add_copy(recipe, operands_.weight, operand(1), by_tap, weights);
        recipe.launch(source(), "depthwise", blocks_for(tiles_ * (channels_ / width_)),
                      {operand(0), weights, input_or_null(problem_, 2), result}, shape());
        return recipe;
    }

private:
    Axis axis(int number, i64 tile) const {
        Axis axis{operands_.input.shape[number + 2],    operands_.output.shape[number + 2],
                  operands_.weight.shape[number + 2],   problem_.integers("stride")[number],
                  problem_.integers("padding")[number], problem_.integers("dilation")[number]};
        if (operands_.pass == Pass::backward_data) {
            std::swap(axis.sources, axis.targets);
            axis.tile = std::max<i64>(tile / axis.stride, 1) * axis.stride;
        } else {
            axis.tile = axis.stride > 1 ? std::min<i64>(tile, 2) : tile;
        }
        return axis;
    }

    i64 tile_height() const { return operands_.pass == Pass::backward_weight || across_.window > 5 ? 2 : 4; }

    int widest() const {
        const i64 row = std::min(across_.span(), across_.window * across_.tile);
        const i64 held = operands_.pass == Pass::backward_weight ? std::max(taps_, row) : row + taps_ / 2;
        const auto words = static_cast<i64>(size_of(compute_type(operands_.input.dtype)) / 4);
        auto alignment = std::min(operands_.input.alignment, operands_.output.alignment);
        if (problem_.has_input(2)) alignment = std::min(alignment, problem_.input(2).alignment);
        int width = alignment >= 16 ? static_cast<int>(4 / words) : 1;
        while (width > 1 && (channels_ % width != 0 || held * width * words > most_held_words)) width /= 2;
        return width;
    }

    /// A block has as many packs of channels as divide them evenly, from a sector's up to a warp's.
    Lines share_tiles(const Gpu& gpu) const {
        const i64 packs = channels_ / width_;
        const auto least = static_cast<i64>(32 / (width_ * size_of(operands_.input.dtype)));
        const i64 lanes =
            std::max(std::gcd<i64>(packs, 32), std::min<i64>(least, std::bit_ceil(static_cast<u64>(packs))));
        const i64 groups = ceil_divide(packs, lanes), members = block_size / lanes;
        const i64 splits = std::max<i64>(2 * gpu.multiprocessors / groups, 1);
        constexpr i64 most_rounds = 256;  // which bounds the chain of roundings
        const i64 chunk = std::min(ceil_divide(ceil_divide(tiles_, splits), members), most_rounds) * members;
        return {.count = static_cast<u64>(channels_),
                .length = static_cast<u64>(tiles_),
                .chunk = static_cast<u64>(chunk),
                .groups = make_divisor(groups),
                .splits = static_cast<u32>(ceil_divide(tiles_, chunk)),
                .team_size = static_cast<u32>(members),
                .member_shift = static_cast<u32>(std::countr_zero(static_cast<u64>(lanes)))};
    }

    Source source() const {
        const Addressing addressing(needs_wide_index(std::array{operands_.input, operands_.output}));
        Source source = addressing.source("depthwise.cu").type("Element", operands_.input.dtype);
        source.macro("PASS", pass_name(operands_.pass))
            .macro("DOWN", down_.arguments())
            .macro("ACROSS", across_.arguments());
        return source.macro("FOR_WEIGHT", operands_.pass == Pass::backward_weight ? "1" : "0")
            .constant("width", width_);
    }

    Depthwise shape() const {
        return {.packs = make_divisor(channels_ / width_),
                .row_tiles = make_divisor(down_.tiles()),
                .column_tiles = make_divisor(across_.tiles()),
                .tiles = static_cast<u64>(tiles_),
                .source_rows = static_cast<i32>(down_.sources),
                .source_columns = static_cast<i32>(across_.sources),
                .target_rows = static_cast<i32>(down_.targets),
                .target_columns = static_cast<i32>(across_.targets),
                .channels = static_cast<i32>(channels_)};
    }

    const Problem& problem_;
    const ConvolutionOperands& operands_;
    i64 channels_;
    Axis across_;
    Axis down_;
    i64 tiles_;
    i64 taps_;
    int width_;
};

}  // namespace

std::optional<Recipe> plan_depthwise(const Problem& problem, const Gpu& gpu) {
    const ConvolutionOperands operands = operands_of(problem);
    const i64 groups = problem.integer("groups");
    for (const TensorInfo& image : {operands.input, operands.output}) {
        if (image.rank() > 4 || image.shape[1] != groups || !image.is_channels_last()) return std::nullopt;
        if (std::ranges::max(image.shape) >= i64{1} << 30) return std::nullopt;
    }
    if (!operands.weight.is_contiguous() || (problem.has_input(2) && !problem.input(2).is_contiguous()))
        return std::nullopt;
    const DepthwisePlanner planner(problem, operands);
    if (!planner.fits()) return std::nullopt;
    return planner.recipe(gpu);
}

}  // namespace tenon::cuda_custom
