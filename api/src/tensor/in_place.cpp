// In-place writes. Without gradients each is one kernel; with them, all but a sum and a scaling are the ordinary op and
// a recorded assignment.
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

/// Whether it owns its memory, and may be written.
bool can_record_in(const Tensor& target) {
    return !internal::impl_of(target).base.defined() && !(target.requires_grad() && target.is_leaf());
}

/// Gives `target` the history of the sum or difference that has been written to it.
void record_sum_in(const Tensor& target, const Tensor& other, bool is_difference) {
    internal::attach({&target, 1}, {.name = is_difference ? "sub" : "add", .inputs = {target, other}},
                     [is_difference](const Saved& saved, List<Tensor> grads) {
                         return Grads{grads[0], is_difference && saved.needs(1) ? -grads[0] : grads[0]};
                     });
    ++internal::impl_of(target).generation;
}

/// The same for its product with a number, or its quotient.
template <class Operation>
void record_scaling_in(const char* name, const Tensor& target, const Tensor& number, Operation operation) {
    internal::attach({&target, 1}, {.name = name, .inputs = {target}},
                     [=](const Saved&, List<Tensor> grads) { return Grads{operation(grads[0], number)}; });
    ++internal::impl_of(target).generation;
}

/// `target = operation(target, other)`, where `operation` is a generic lambda. For a sum, `sign` is that of `other` in
/// it. Else it is 0, and unless `other` is a number the gradient's rule reads both.
template <class Operation>
const Tensor& update(const char* name, const Tensor& target, const Tensor& other, DType dtype, int sign,
                     Operation operation) {
    named(name, [&] {
        require_fit(target, dtype);
        const bool is_elsewhere = !other.array().is_immediate() && other.device() != target.device();
        const bool is_recorded = internal::write_needs_recording(target, other);
        const bool saves_nothing = sign != 0 || other.array().is_immediate();
        if (!is_elsewhere && (!is_recorded || (saves_nothing && can_record_in(target)))) {
            map_elements(dtype, {target, other}, operation, {target});
            if (is_recorded && sign != 0) record_sum_in(target, other, sign < 0);
            if (is_recorded && sign == 0) record_scaling_in(name, target, other, operation);
        } else {
            assign(name, target,
                   sign == 0 ? operation(snapshot(target, target), snapshot(other, target)) : operation(target, other));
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
    return update("add_", *this, other.tensor(), result_type({*this, other}), 1, [](auto a, auto b) { return a + b; });
}

const Tensor& Tensor::sub_(const Operand& other) const {
    internal::reject_bool("sub_", {*this, other});
    return update("sub_", *this, other.tensor(), result_type({*this, other}), -1, [](auto a, auto b) { return a - b; });
}

const Tensor& Tensor::mul_(const Operand& other) const {
    return update("mul_", *this, other.tensor(), result_type({*this, other}), 0, [](auto a, auto b) { return a * b; });
}

const Tensor& Tensor::div_(const Operand& other) const {
    return update("div_", *this, other.tensor(), floating_result_type({*this, other}), 0,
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
