// Defining elementwise ops, each of which runs as one kernel on every backend:
//
//     Tensor cube(const Tensor& x) {
//         return pointwise("cube", x.dtype(), {x}, [](Value x) { return x * x * x; },
//                          [](auto grad, auto /*result*/, auto x) { return 3 * grad * x * x; });
//     }
#pragma once

#include <tenon/autograd.hpp>
#include <tenon/core/base_ops.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// The dtype in which PyTorch combines these operands. Numbers and 0-d tensors count only by their kind.
DType result_type(List<TensorRef> operands);

/// `result_type`, or f32 if that is not floating.
DType floating_result_type(List<TensorRef> operands);

namespace internal {

/// The derivative of an elementwise op by one input, in two forms: one fused kernel, and differentiable tensor ops.
struct Partial {
    const expression::Formula* fused = nullptr;
    Tensor (*differentiable)(List<Tensor>) = nullptr;
};

template <class Lambda, std::size_t Arity>
constexpr Partial partial_of() {
    if constexpr (std::is_null_pointer_v<Lambda>) {
        return {};
    } else {
        return {&expression::formula_of<Lambda, Arity>, expression::call_with<Lambda, Arity, Tensor, Tensor>};
    }
}

Tensor pointwise(const char* name, DType dtype, List<TensorRef> inputs, const expression::Formula& formula,
                 List<Partial> partials);

}  // namespace internal

/// Computes `formula` in `dtype` over the broadcast `inputs`.
///
/// `partials` are generic lambdas of (grad, result, inputs...), one for each leading input; `nullptr` marks an input
/// with no gradient. Only the tensors that a needed partial reads are saved. Each is traced into one kernel, and is
/// also called on Tensors when a second derivative is wanted.
template <std::size_t Arity, class Formula, class... Partials>
Tensor pointwise(const char* name, DType dtype, const TensorRef (&inputs)[Arity], Formula /*formula*/,
                 Partials... /*partials*/) {
    static constexpr internal::Partial table[Arity] = {internal::partial_of<Partials, Arity + 2>()...};
    return internal::pointwise(name, dtype, {inputs, Arity}, expression::formula_of<Formula, Arity>, {table, Arity});
}

/// Computes `formula` in `dtype` with no gradient, and returns its results, which are written to `destinations` if
/// those are given.
template <std::size_t Arity, class Formula>
Arrays map_elements(DType dtype, const ArrayRef (&inputs)[Arity], Formula /*formula*/,
                    List<ArrayRef> destinations = {}) {
    return base::map(expression::formula_of<Formula, Arity>.program(dtype), {inputs, Arity}, destinations);
}

}  // namespace tenon
#pragma GCC visibility pop
