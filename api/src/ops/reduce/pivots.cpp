#include "pivots.hpp"

#include <tenon/plugin/abi.h>
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <limits>

#include "ops/core_ops.hpp"

namespace tenon::internal {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Layouts pivot_layouts(const Signature& signature) {
    const Layout& x = signature.input(0);
    Shape shape = x.shape();
    for (const std::int64_t axis : signature.attributes.integers("axes")) shape[axis] = 1;
    return {Layout::ordered_like(compute_type(x.dtype()), shape, x)};
}

/// For each group, the median of three of its elements, or 0 if that is not finite. One outlier cannot become it.
void choose_pivots(const Call& call) {
    const Tensor x(*call.inputs[0]);
    const auto element_at = [&](double share) {
        Tensor elements = x;
        for (const std::int64_t axis : call.attributes.integers("axes")) {
            const auto place = static_cast<std::int64_t>(share * static_cast<double>(x.size(axis)));
            elements = elements.slice(axis, place, place + 1);
        }
        return elements;
    };
    const auto median_of = [](Value a, Value b, Value c) {
        const Value median = maximum(minimum(a, b), minimum(maximum(a, b), c));
        return where(abs(median) < infinity, median, 0);
    };
    map_elements(call.outputs[0]->dtype(), {element_at(0.2), element_at(0.5), element_at(0.8)}, median_of,
                 call.outputs);
}

/// Any finite number among a group's elements will do. It is an op so that an exporter can choose its own.
const Op& pivots_op = define_op({.name = "pivots", .shape_rule = pivot_layouts, .decompose = choose_pivots});

Tensor pivots_of(const Tensor& x, const Axes& axes) {
    if (x.numel() == 0) return zeros({}, {.dtype = compute_type(x.dtype()), .device = x.device()});
    return Tensor(apply(pivots_op, {x}, {{"axes", axes}})[0]);
}

}  // namespace

Tensor pivoted_mean(const Tensor& x, const Axes& axes) {
    const Tensor pivots = pivots_of(x, axes);
    const Tensor distances(
        map_elements(pivots.dtype(), {x, pivots}, [](Value value, Value pivot) { return value - pivot; })[0]);
    return pivots + mean(distances, axes, true);
}

Tensor deviations(const Tensor& x, const Axes& axes) {
    const Tensor distances = x - pivots_of(x, axes);
    return distances - mean(distances, axes, true);
}

Tensor variance_in_one_op(const Tensor& x, const Axes& axes, double divisor) {
    const Tensor pivots = pivots_of(x, axes), result = empty_like(pivots);
    Shape program;
    const auto add = [&](int opcode, std::int64_t a, std::int64_t b = 0) {
        program.append(Shape(opcode, static_cast<int>(pivots.dtype()), a, b, 0));
        return std::ssize(program) / TENON_INSTRUCTION_WORDS - 1;
    };
    for (int input = 0; input < 4; ++input) add(TENON_OP_INPUT, input);
    const std::int64_t distance = add(TENON_OP_SUB, 0, 1);
    const std::int64_t deviation =
        add(TENON_OP_SUB, distance, add(TENON_OP_DIV, add(TENON_OP_REDUCE_SUM, distance), 2));
    const std::int64_t variance =
        add(TENON_OP_DIV, add(TENON_OP_REDUCE_SUM, add(TENON_OP_MUL, deviation, deviation)), 3);
    apply(base::map_reduce_op, {x, pivots, Array::immediate(x.numel() / pivots.numel()), Array::immediate(divisor)},
          {{"program", program}, {"results", variance}, {"shape", x.shape()}, {"axes", axes}, {"reduced", 1}},
          {result});
    return result;
}

}  // namespace tenon::internal
