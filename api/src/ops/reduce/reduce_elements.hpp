// A formula with sums in it as one `map_reduce`, for eager calls. A graph wants the parts instead, which it fuses with
// their neighbours.
#pragma once

#include <tenon/core/formula.hpp>
#include <tenon/tensor.hpp>

#include "array/view_strides.hpp"
#include "ops/core_ops.hpp"

namespace tenon::internal {

/// In a formula of `reduce_elements`, the sum over the element's group.
inline Value group_sum(Value term) {
    return expression::unary(TENON_OP_REDUCE_SUM, term);
}

/// Computes `formula` in `dtype`, without a gradient, for each group along `axes`, which are kept. All inputs broadcast
/// to the first, which has elements.
template <std::size_t Arity, class Formula>
Tensor reduce_elements(DType dtype, const ArrayRef (&inputs)[Arity], const Axes& axes, Formula /*formula*/) {
    const expression::Program& program = expression::formula_of<Formula, Arity>.program(dtype);
    SmallVector<ArrayRef, Arity> used;
    for (const std::int64_t at : program.inputs) used.push_back(inputs[at]);
    const Shape groups = reduced_shape(inputs[0]->shape(), axes);
    const Array result = Array::empty(Layout::ordered_like(dtype, groups, inputs[0]->layout()), inputs[0]->device());
    apply(base::map_reduce_op, used,
          {{"program", program.attributes.integers("program")},
           {"results", program.attributes.integers("results")},
           {"shape", inputs[0]->shape()},
           {"axes", axes},
           {"reduced", 1}},
          {result});
    return Tensor(result);
}

}  // namespace tenon::internal
