// `interpolate` and its gradient.
#include "planning/geometry.hpp"
#include "planning/planners.hpp"
#include "resizing_parameters.hpp"

namespace tenon::cuda_custom {
namespace {

Resizing resizing_of(const Problem& problem, const TensorInfo& input, const TensorInfo& output) {
    Resizing resizing{.count = static_cast<u64>(problem.output(0).numel()), .channels = make_divisor(input.shape[1])};
    for (int at = 0; at < input.rank() - 2; ++at) {
        const int axis = input.rank() - 3 - at;
        const i64 inputs = input.shape[axis + 2];
        const i64 outputs = output.shape[axis + 2];
        resizing.axes[at] = {.input = make_divisor(inputs),
                             .output = make_divisor(outputs),
                             .start = problem.integers("start").at(axis),
                             .step = problem.integers("step").at(axis),
                             .divisor = make_divisor(problem.integers("divisor").at(axis)),
                             .first_entry = resizing.entries};
        resizing.entries += std::max(inputs + 1, outputs);
    }
    return resizing;
}

}  // namespace

std::optional<Recipe> plan_interpolate(const Problem& problem, const Gpu& gpu) {
    const std::vector<TensorInfo> images = problem.operands();
    const std::optional<int> width = channel_width(images);
    if (!width) return std::nullopt;
    const bool is_backward = problem.op() == "interpolate_backward";
    const Resizing resizing = resizing_of(problem, images[is_backward ? 1 : 0], images[is_backward ? 0 : 1]);
    const bool is_linear = problem.text("mode") == "linear";
    const DType dtype = images[0].dtype;
    Source source = Addressing(needs_wide_index(images)).source("interpolate.cu").type("Element", dtype);
    source.constant("width", *width).constant("rank", images[0].rank() - 2).flag("is_linear", is_linear);

    Recipe recipe;
    const std::vector<Binding> buffers{operand(0), operand(1), recipe.reserve(resizing.entries * resizing_tap_size),
                                       is_backward ? recipe.reserve(resizing.entries * sizeof(u32)) : Binding{}};
    recipe.launch(source, "list_taps", blocks_for(static_cast<i64>(resizing.entries)), buffers, resizing);
    const i64 count = images[1].numel();
    if (!is_backward) {
        recipe.launch(source, "interpolate", blocks_for(count / *width), buffers, resizing);
        return recipe;
    }
    const i64 readers = ceil_divide(images[0].shape.back(), images[1].shape.back()) * (is_linear ? 2 : 1);
    const Lines lines = share_lines({.count = count,
                                     .length = readers,
                                     .runs_along = false,
                                     .across = *width,
                                     .element_size = static_cast<int>(size_of(dtype))},
                                    gpu);
    recipe.launch(source, "interpolate_backward", blocks_for(lines), buffers, resizing, lines);
    return recipe;
}

}  // namespace tenon::cuda_custom
