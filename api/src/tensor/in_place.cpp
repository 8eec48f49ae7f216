// In-place writes. Without gradients each is one kernel; with them, it is the ordinary op and a recorded assignment.
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "autograd/graph.hpp"
#include "promotion.hpp"

namespace tenon {
namespace {

void assign(const char* name, const Tensor& target, const Tensor& source) {
    named(name, [&] {
        const bool is_elsewhere = !source.array().is_immediate() && source.device() != target.device();
        const Tensor local = is_elsewhere ? source.to(target.device()) : source;
        if (internal::write_needs_recording(target, local)) return internal::assign_recorded(name, target, local);
        base::copy(local.array(), target.array());
    });
}

void require_fit(const Tensor& target, DType result) {
    if (internal::kind_of(result) > internal::kind_of(target.dtype())) {
        fail("a result of ", result, " cannot be written to a tensor of ", target.dtype());
    }
}

constexpr auto limited = [](Value x, Value low, Value high) { return minimum(maximum(x, low), high); };

/// Or left out.
bool is_number(const Operand& bound) {
    return !bound.defined() || bound.tensor().array().is_immediate();
}

/// What an op may save of `operand`, which the write to `target` must not change.
Tensor snapshot(const Tensor& operand, const Tensor& target) {
    return grad_enabled() && operand.defined() && operand.array().storage() == target.array().storage()
               ? operand.clone()
               : operand;
}

/// `target = operation(target, other)`, where `operation` is a generic lambda. `saves` says whether its rule reads
/// them.
template <class Operation>
const Tensor& update(const char* name, const Tensor& target, const Tensor& other, DType dtype, bool saves,
                     Operation operation) {
    named(name, [&] {
        require_fit(target, dtype);
        const bool is_elsewhere = !other.array().is_immediate() && other.device() != target.device();
        if (!is_elsewhere && !internal::write_needs_recording(target, other)) {
            map_elements(dtype, {target, other}, operation, {target});
        } else {
            assign(name, target,
                   saves ? operation(snapshot(target, target), snapshot(other, target)) : operation(target, other));
        }
    });
    return target;
}

}  // namespace

const Tensor& Tensor::copy_(const Tensor& source) const {
    assign("copy_", *this, source);
    return *this;
}

const Tensor& Tensor::fill_(Scalar value) const {
    named("fill_", [&] { internal::require_representable(value, dtype()); });
    assign("fill_", *this, Tensor(value.immediate()));
    return *this;
}

const Tensor& Tensor::add_(const Operand& other) const {
    return update("add_", *this, other.tensor(), result_type({*this, other}), false,
                  [](auto a, auto b) { return a + b; });
}

const Tensor& Tensor::sub_(const Operand& other) const {
    internal::reject_bool("sub_", {*this, other});
    return update("sub_", *this, other.tensor(), result_type({*this, other}), false,
                  [](auto a, auto b) { return a - b; });
}

const Tensor& Tensor::mul_(const Operand& other) const {
    return update("mul_", *this, other.tensor(), result_type({*this, other}), true,
                  [](auto a, auto b) { return a * b; });
}

const Tensor& Tensor::div_(const Operand& other) const {
    return update("div_", *this, other.tensor(), floating_result_type({*this, other}), true,
                  [](auto a, auto b) { return a / b; });
}

const Tensor& Tensor::clamp_(const Operand& min, const Operand& max) const {
    const bool is_recorded = needs_recording({*this, min, max});
    if (!is_recorded && (min.defined() || max.defined()) && is_number(min) && is_number(max) && is_floating(dtype())) {
        const Operand low = min.defined() ? min : -HUGE_VAL, high = max.defined() ? max : HUGE_VAL;
        named("clamp_", [&] { map_elements(dtype(), {*this, low.tensor(), high.tensor()}, limited, {*this}); });
        return *this;
    }
    const Tensor result =
        tenon::clamp(is_recorded ? clone() : *this, snapshot(min.tensor(), *this), snapshot(max.tensor(), *this));
    named("clamp_", [&] { require_fit(*this, result.dtype()); });
    assign("clamp_", *this, result);
    return *this;
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
    assign("masked_fill_", *this, tenon::masked_fill(*this, mask, value));
    return *this;
}

}  // namespace tenon
