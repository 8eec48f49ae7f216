#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/composite.hpp"
#include "ops/core_ops.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

Layouts softmax_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    base::checked_axis(signature);
    return {Layout::ordered_like(x.dtype(), x.shape(), x)};
}

/// `value - top`, for a value that is no larger. The minimum keeps a fused product from being contracted with the
/// difference, which would leave its rounding error. That overflows `exp` where scores are masked with a huge number.
Value below(Value value, Value top) {
    return minimum(value, top) - top;
}

void decompose_softmax(const Call& call) {
    const std::int64_t axis = call.attributes.integer("axis");
    const Tensor x = input(call, 0);
    const DType wide = compute_type(x.dtype());
    const Tensor largest = amax(x, axis, true);
    const Tensor powers(
        map_elements(wide, {x, largest}, [](Value value, Value top) { return exp(below(value, top)); })[0]);
    const Tensor total = sum(powers, axis, true);
    if (call.attributes.integer("log") != 0) {
        map_elements(
            wide, {x, largest, log(total)}, [](Value value, Value top, Value rest) { return below(value, top) - rest; },
            call.outputs);
    } else {
        // A GPU divides slowly, above all the zeros that a mask leaves.
        map_elements(wide, {powers, 1 / total}, [](Value power, Value share) { return power * share; }, call.outputs);
    }
}

Tensor softmax_gradient(const Tensor& grad, const Tensor& y, std::int64_t axis, bool is_log) {
    const Tensor wide_grad = widened(grad);
    const Tensor wide_y = widened(y);
    if (is_log) return wide_grad - exp(wide_y) * sum(wide_grad, axis, true);
    return wide_y * (wide_grad - sum(wide_grad * wide_y, axis, true));
}

const Op& softmax_op = define_op(
    {.name = "softmax", .shape_rule = softmax_layouts, .decompose = decompose_softmax, .fusion = Fusion::as_parts});

const Op& softmax_backward_op = define_op({
    .name = "softmax_backward",
    .shape_rule =
        [](const Signature& signature) {
            expect_input(signature, 1, "result", signature.input(0).dtype(), signature.input(0).shape());
            return softmax_layouts(signature);
        },
    .decompose =
        [](const Call& call) {
            const Attributes& attributes = call.attributes;
            output(call, 0).copy_(softmax_gradient(input(call, 0), input(call, 1), attributes.integer("axis"),
                                                   attributes.integer("log") != 0));
        },
    .fusion = Fusion::as_parts,
});

Tensor normalise(const char* name, const Tensor& x, std::int64_t dim, bool is_log) {
    const std::int64_t axis = wrap_axis(name, dim, x.shape());
    if (x.dim() == 0) return normalise(name, x.reshape(1), 0, is_log).reshape({});
    const Attributes attributes{{"axis", axis}, {"log", is_log}};
    const Tensor y = named(name, [&] { return run(softmax_op, {x}, attributes); });
    return record(y, {.name = name, .inputs = {x}, .saved = {y}}, [=](const Saved& saved, const Tensor& grad) {
        const Tensor result = saved[0];
        if (grad_enabled()) return Grads{softmax_gradient(grad, result, axis, is_log)};
        const bool is_alike = grad.array().layout().addresses_like(result.array().layout());
        return Grads{run(softmax_backward_op, {is_alike ? grad : empty_like(result).copy_(grad), result}, attributes)};
    });
}

}  // namespace

Tensor softmax(const Tensor& input, std::int64_t dim) {
    return normalise("softmax", autocast_up(input), dim, false);
}

Tensor log_softmax(const Tensor& input, std::int64_t dim) {
    return normalise("log_softmax", autocast_up(input), dim, true);
}

}  // namespace tenon
