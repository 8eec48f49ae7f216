#include "stem.hpp"

#include <algorithm>
#include <array>

#include "convolution.hpp"
#include "matmul/product.hpp"
#include "planning/geometry.hpp"
#include "stem_parameters.hpp"

namespace tenon::cuda_custom {
namespace {

constexpr i64 warps = block_size / 32;
constexpr i64 pixel_bytes = 8;

bool is_stem(const Problem& problem, const TensorInfo& x, const TensorInfo& weight, const TensorInfo& y) {
    constexpr i64 most_padding = 1 << 20;
    if (x.rank() != 4 || size_of(x.dtype) != 2 || x.shape[1] > 4 || y.shape[1] % 32 != 0) return false;
    if (!x.is_channels_last() || !weight.is_channels_last() || !y.is_channels_last() || y.alignment < 16) return false;
    if (problem.has_input(2) && !problem.input(2).is_contiguous()) return false;
    return problem.integer("groups") == 1 && problem.integers("dilation") == Dims{1, 1} &&
           std::ranges::max(problem.integers("stride")) <= 2 &&
           std::ranges::max(problem.integers("padding")) <= most_padding &&
           std::max(weight.shape[2], weight.shape[3]) <= warps && y.shape[1] <= 1024 &&
           !needs_wide_index(std::array{x, y});
}

}  // namespace

std::optional<Recipe> plan_stem(const Problem& problem, const Gpu& gpu) {
    const bool is_forward = problem.op() == "convolution";
    if (gpu.architecture < 80 || (!is_forward && problem.op() != "convolution_backward_weight")) return std::nullopt;
    const ConvolutionOperands operands = operands_of(problem);
    const TensorInfo& x = operands.input;
    const TensorInfo& weight = operands.weight;
    const TensorInfo& y = operands.output;
    if (!is_stem(problem, x, weight, y)) return std::nullopt;

    const Dims stride = problem.integers("stride");
    const auto axis_of = [&](int axis) {
        return StemAxis{make_divisor(ceil_divide(y.shape[axis], stem_side)), static_cast<i32>(x.shape[axis]),
                        static_cast<i32>(y.shape[axis]), problem.integers("padding").at(axis - 2)};
    };
    Stem stem{axis_of(2), axis_of(3)};
    stem.tile_count = x.shape[0] * stem.rows.tiles.value * stem.columns.tiles.value;

    // The weight's gradient reads the taps of a row in fours, and lines that start at even pixels.
    const i64 patch_rows = (stem_side - 1) * stride[0] + weight.shape[2];
    const i64 patch_columns = ceil_divide((stem_side - 1) * stride[1] + ceil_divide(weight.shape[3], 4) * 4, 2) * 2;
    const i64 block_filters = y.shape[1] % 64 == 0 ? 64 : 32;
    const i64 slices = y.shape[1] / block_filters;
    const i64 stage_bytes = i64{stem_side} * stem_side * (block_filters + stem_gap) * 2 +
                            ((1 + stride[1] % 2) * (patch_rows * patch_columns + 2) + 2) * pixel_bytes;
    if (!is_forward && 2 * stage_bytes > static_cast<i64>(gpu.shared_bytes)) return std::nullopt;
    // A large window's weights take half of a thread's registers.
    const i64 resident_blocks = is_forward && weight.shape[2] * weight.shape[3] > 16 ? 1 : 2;
    const i64 splits =
        std::clamp<i64>(gpu.multiprocessors * resident_blocks / slices, 1, static_cast<i64>(stem.tile_count));

    Source source = Addressing(false).source(is_forward ? "stem_convolution.cu" : "stem_weight_gradient.cu");
    source.type("Element", x.dtype).constant("channels", x.shape[1]).constant("resident_blocks", resident_blocks);
    source.constant("filters", y.shape[1])
        .constant("block_filters", block_filters)
        .constant("stage_bytes", stage_bytes);
    source.constant("window_rows", weight.shape[2]).constant("window_columns", weight.shape[3]);
    source.constant("stride_rows", stride[0]).constant("stride_columns", stride[1]);
    source.constant("patch_rows", patch_rows).constant("patch_columns", patch_columns);

    Recipe recipe;
    if (is_forward) {
        const Binding bias = input_or_null(problem, 2);
        recipe.launch(source, "stem_convolution", splits * slices,
                      {operand(0), operand(1), bias, operand(problem.input_count())}, stem);
        return recipe;
    }
    const i64 partial_count = splits * (warps / weight.shape[2]);
    const Binding partials = recipe.reserve(partial_count * weight.numel() * sizeof(float));
    recipe.launch(source, "stem_weight_gradient", splits * slices, {operand(0), operand(1), partials}, stem)
        .shared_bytes = 2 * stage_bytes;
    add_join(recipe, partials, partial_count, weight, operand(problem.input_count()), gpu);
    return recipe;
}

}  // namespace tenon::cuda_custom
