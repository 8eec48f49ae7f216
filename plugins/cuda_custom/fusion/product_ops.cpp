// The ops that are matrix products with a map behind them: matmul, `quantized_linear` for a few rows, and convolutions
// and their gradients where a filter has few weights or one tap, or on Hopper.
#include <array>
#include <functional>

#include "convolution/convolution.hpp"
#include "matmul/hopper_tiling.hpp"
#include "matmul/product.hpp"
#include "planning/planners.hpp"
#include "region.hpp"

namespace tenon::cuda_custom {
namespace {

/// Alone, a smaller product takes no longer than its launch on any kernel, so it is not worth compiling one for it.
constexpr double worth_a_kernel = 1 << 16;

/// The same holds, against the general kernel, for a batch of products up to this size.
constexpr double worth_tensor_cores = 1 << 21;

/// Tiles are counted and placed in 32 bits.
constexpr i64 longest_tiled_axis = 1 << 30;

ProductFactor factor_of(const TensorInfo& matrix, Binding binding, int outer, int depth) {
    const auto stride = [&](int axis) { return matrix.shape[axis] > 1 ? matrix.strides[axis] : 0; };
    return {binding, matrix.shape[outer], stride(outer), stride(depth), matrix.alignment};
}

std::optional<ProductView> view_matmul(const Problem& problem, const Dims& inputs) {
    const TensorInfo left = problem.input(0);
    const TensorInfo right = problem.input(1);
    const TensorInfo output = problem.output(0);
    const int column = left.rank() - 1;
    const int row = column - 1;
    ProductView view{.left = factor_of(left, operand(inputs[0]), row, column),
                     .right = factor_of(right, operand(inputs[1]), column, row),
                     .depth = left.shape[column],
                     .column_axes = {column}};
    const Loop batches = Loop{output.shape, {left.strides, right.strides}}.without({row, column}).coalesced();
    if (batches.rank() > 2) return std::nullopt;
    for (int axis = 0, place = 2 - batches.rank(); place < 2; ++axis, ++place) {
        view.batches.shape[place] = batches.shape[axis];
        for (const int side : {0, 1}) view.batches.strides[side][place] = batches.strides[side][axis];
    }
    // Kernels store along the columns, so a transposed output gets the transposed product.
    if (!problem.has_input(bias_input) && std::min(view.left.size, view.right.size) > thin_size &&
        output.strides[row] < output.strides[column]) {
        std::swap(view.left, view.right);
        std::swap(view.batches.strides[0], view.batches.strides[1]);
        view.column_axes = {row};
    }
    return view;
}

std::optional<ProductView> view_quantized(const Problem& problem, const Dims& inputs) {
    const TensorInfo x = problem.input(0), codes = problem.input(1), scales = problem.input(2);
    if (codes.alignment < 16 || !codes.is_contiguous() || !scales.is_contiguous()) return std::nullopt;
    return ProductView{.left = factor_of(x, operand(inputs[0]), 0, 1),
                       .right = {.binding = operand(inputs[1]),
                                 .size = codes.shape[0],
                                 .outer_stride = x.shape[1],
                                 .depth_stride = 1,
                                 .code_bits = codes.dtype == DType::u8 ? 4 : 8,
                                 .scales = operand(inputs[2])},
                       .depth = x.shape[1],
                       .column_axes = {1}};
}

/// The initialisers of a convolution's `WindowAxis` list, unless an offset in its padded images might overflow.
std::optional<std::string> window_axes_of(const Problem& problem, const TensorInfo& x, const TensorInfo& weight,
                                          const TensorInfo& y) {
    const Dims stride = problem.integers("stride");
    const Dims padding = problem.integers("padding");
    const Dims dilation = problem.integers("dilation");
    constexpr double limit = 1 << 29;
    auto padded_count = static_cast<double>(x.shape[0] * x.shape[1]);
    std::string axes;
    for (int axis = x.rank() - 3; axis >= 0; --axis) {
        if (static_cast<double>(std::max({stride.at(axis), padding.at(axis), dilation.at(axis)})) > limit)
            return std::nullopt;
        padded_count *= static_cast<double>(x.shape[axis + 2] + 2 * padding[axis]);
        axes += initializer_of({x.shape[axis + 2], y.shape[axis + 2], weight.shape[axis + 2], stride[axis],
                                padding[axis], dilation[axis]}) +
                ", ";
    }
    return padded_count <= limit ? std::optional(axes) : std::nullopt;
}

/// A convolution whose output pixels each read their own input pixel.
std::optional<ProductView> view_pointwise(const Problem& problem, const ConvolutionOperands& operands,
                                          const Dims& inputs) {
    const auto& [pass, x, weight, y] = operands;
    const Dims stride = problem.integers("stride");
    const Dims padding = problem.integers("padding");
    if (weight.numel() != weight.shape[0] * weight.shape[1] || stride != Dims(stride.size(), 1) ||
        padding != Dims(padding.size(), 0))
        return std::nullopt;
    // Each operand is a matrix of its channels and the rest, and the product sums over one of the two.
    const auto factor = [&](int input, bool sums_channels) {
        const TensorInfo tensor = problem.input(input);
        const i64 channels = tensor.shape[1];
        const TensorInfo matrix{tensor.dtype, {tensor.numel() / channels, channels}, {channels, 1}, tensor.alignment};
        return factor_of(matrix, operand(inputs[input]), sums_channels ? 0 : 1, sums_channels ? 1 : 0);
    };
    ProductView view{.left = factor(0, pass != Pass::backward_weight),
                     .right = factor(1, pass == Pass::forward),
                     .column_axes = {1}};
    view.depth = problem.input(0).numel() / view.left.size;
    return view;
}

std::optional<ProductView> view_convolution(const Problem& problem, const Dims& inputs) {
    const ConvolutionOperands operands = operands_of(problem);
    const auto& [pass, x, weight, y] = operands;
    if (problem.integer("groups") != 1 || !x.is_channels_last() || !weight.is_channels_last() || !y.is_channels_last())
        return std::nullopt;
    if (std::optional<ProductView> view = view_pointwise(problem, operands, inputs)) return view;
    const i64 filters = weight.shape[0];
    const i64 taps = weight.numel() / filters;
    const i64 pixels = y.numel() / filters;
    if (taps > shallow_depth || pass == Pass::backward_data) return std::nullopt;
    std::optional<std::string> window_axes = window_axes_of(problem, x, weight, y);
    if (!window_axes) return std::nullopt;

    ProductView view{.channels = x.shape[1], .window_axes = std::move(*window_axes)};
    if (pass == Pass::forward) {
        view.left = {.binding = operand(inputs[0]), .size = pixels, .is_patches = true};
        view.right = factor_of({.shape = {filters, taps}, .strides = {taps, 1}, .alignment = weight.alignment},
                               operand(inputs[1]), 0, 1);
        view.depth = taps;
    } else {
        view.left = factor_of({.shape = {pixels, filters}, .strides = {filters, 1}, .alignment = y.alignment},
                              operand(inputs[0]), 1, 0);
        view.right = {.binding = operand(inputs[1]), .size = taps, .is_patches = true};
        view.depth = pixels;
        for (int axis = 2; axis < weight.rank(); ++axis) view.column_axes.push_back(axis);
    }
    view.column_axes.push_back(1);
    return view;
}

bool is_convolution(const Problem& problem) {
    return problem.op().starts_with("convolution");
}

bool is_quantized(const Problem& problem) {
    return problem.op() == "quantized_linear";
}

/// `inputs` holds the operand number of each input.
std::optional<ProductView> view_of(const Problem& problem, const Dims& inputs) {
    const std::array tensors{problem.input(0), problem.input(1), problem.output(0)};
    std::optional<ProductView> view = is_convolution(problem) ? view_convolution(problem, inputs)
                                      : is_quantized(problem) ? view_quantized(problem, inputs)
                                                              : view_matmul(problem, inputs);
    if (!view) return std::nullopt;
    view->dtype = tensors[0].dtype;
    view->allows_tf32 = problem.allows_tf32();
    view->is_wide = needs_wide_index(tensors);
    return view;
}

/// Appends the addition of the bias, if there is one, to `sums`.
i64 add_bias(FusedMap& map, i64 sums, const Problem& problem, const Dims& inputs) {
    if (!problem.has_input(bias_input) || is_quantized(problem)) return sums;
    const DType wide = compute_type(problem.input(0).dtype);
    TensorInfo bias = problem.input(bias_input);
    bias.shape.resize(problem.output(0).rank() - 1, 1);  // so that it broadcasts along axis 1
    bias.strides.resize(bias.shape.size());
    return map.add({TENON_OP_ADD, wide, sums, map.read(bias, operand(inputs[bias_input]), wide)});
}

bool suits_large_tiles(const ProductView& view, const Gpu& gpu) {
    const bool has_instruction = size_of(view.dtype) == 2 || (view.dtype == DType::f32 && view.allows_tf32);
    const auto [least, most] = std::minmax({view.left.size, view.right.size, view.depth});
    return gpu.architecture >= 80 && has_instruction && !view.left.is_patches && !view.right.is_patches &&
           least > thin_size && view.multiply_adds() >= worth_tensor_cores &&
           std::max<i64>(most, view.batches.count()) < longest_tiled_axis;
}

/// What a `reduce` step makes of a value of `map`, if that is the sum of a matrix's rows.
std::optional<ColumnSum> add_column_sum(FusedMap& map, const Region& region, const Region::Step& step) {
    const Problem reduce = step.problem();
    const std::optional<i64> term = map.find(step.inputs[0]);
    const TensorInfo totals = reduce.output(0);
    if (!term || !region.is_output(step.outputs[0]) || reduce.text("kind") != "sum") return std::nullopt;
    if (totals.rank() != 2 || reduce.integers("axes") != Dims{0} || !totals.is_contiguous()) return std::nullopt;
    if (compute_type(reduce.input(0).dtype) != DType::f32) return std::nullopt;
    return ColumnSum{map.hand_over(*term, DType::f32), totals, operand(step.outputs[0])};
}

/// Completes a map, given the instruction of the op's result before it is rounded. Returns whether it could.
using MapEnding = std::function<bool(FusedMap& map, i64 result, std::optional<ColumnSum>& column_sum)>;

/// Declines products of fewer multiply-adds than `least`.
std::optional<Recipe> plan_with(const Problem& problem, const Dims& inputs, const MapEnding& complete, double least,
                                const Gpu& gpu) {
    if (!is_floating(problem.input(0).dtype)) return std::nullopt;
    std::optional<ProductView> view = view_of(problem, inputs);
    if (view && view->multiply_adds() < least) return std::nullopt;

    FusedMap map(problem.output(0).shape);
    const bool is_single = view && suits_single_product(*view, gpu);
    const DType dtype = problem.input(0).dtype;
    const i64 sums = map.receive(is_single ? compute_type(dtype) : dtype);
    std::optional<ColumnSum> column_sum;
    if (!complete(map, is_single ? add_bias(map, sums, problem, inputs) : sums, column_sum)) return std::nullopt;
    if (column_sum && (!view || is_single || !is_hopper(gpu) || view->column_axes != Dims{1})) return std::nullopt;
    if (!view) return is_convolution(problem) ? plan_hopper_convolution(problem, inputs, map, gpu) : std::nullopt;
    view->is_wide |= needs_wide_index(map.tensors());
    if (is_single) return view->is_wide ? std::nullopt : std::optional(plan_single_product(*view, map, gpu));
    if (is_quantized(problem) || !suits_large_tiles(*view, gpu)) return std::nullopt;
    view->take_bias(problem, inputs);
    view->column_sum = column_sum;
    return plan_tiled_matmul(*view, map, gpu);
}

}  // namespace

std::optional<Recipe> plan_product(const Problem& problem, const Gpu& gpu) {
    const auto store = [&](FusedMap& map, i64 result, std::optional<ColumnSum>&) {
        map.write(result, problem.output(0), operand(problem.input_count()));
        return true;
    };
    return plan_with(problem, {0, 1, bias_input}, store, is_quantized(problem) ? 0 : worth_a_kernel, gpu);
}

std::optional<Recipe> plan_few_rows(const Problem& problem, const Gpu& gpu) {
    const std::optional<ProductView> view = view_of(problem, {0, 1, bias_input});
    return view && streams_to_tensor_cores(*view, gpu) ? plan_product(problem, gpu) : std::nullopt;
}

std::optional<Recipe> plan_fused_product(const FusedParts& parts, const Gpu& gpu) {
    const Region::Step& step = *parts.product;
    const Problem problem = step.problem();
    const auto complete = [&](FusedMap& map, i64 result, std::optional<ColumnSum>& column_sum) {
        map.define(parts.region, step.outputs[0], result, problem.output(0));
        if (!append_maps(parts, map)) return false;
        if (parts.reduction != nullptr) column_sum = add_column_sum(map, parts.region, *parts.reduction);
        return parts.reduction == nullptr || column_sum;
    };
    return plan_with(problem, step.inputs, complete, 0, gpu);
}

}  // namespace tenon::cuda_custom
