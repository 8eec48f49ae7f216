#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "array/recorder.hpp"
#include "pivots.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using internal::autocast_up;
using internal::widened;

/// The axes of one reduction, and the shapes that follow from them.
class Reducing {
public:
    Reducing(const char* name, const Tensor& input, const Axes& dims, bool keepdim)
        : name_(name), axes_(internal::wrap_axes(name, dims, input.shape())), keepdim_(keepdim), kept_(input.shape()) {
        for (const std::int64_t axis : axes_) count_ *= std::exchange(kept_[axis], 1);
    }

    const Axes& axes() const { return axes_; }

    /// The number of elements behind each result.
    std::int64_t count() const { return count_; }

    /// Runs the base op, into `dtype` if that is given.
    Tensor run(const char* kind, const Tensor& input, std::optional<DType> dtype = {}) const {
        return named(name_, [&] {
            const Array wide = dtype && dtype != input.dtype()
                                   ? Array::empty(Layout::contiguous(*dtype, kept_), input.device())
                                   : Array();
            const Array result = apply(base::reduce_op, {input}, {{"axes", axes_}, {"kind", kind}}, {wide})[0];
            if (keepdim_) return Tensor(result);
            Shape shape = result.shape();
            Strides strides = result.strides();
            for (std::size_t at = axes_.size(); at-- > 0;) {
                shape.erase(axes_[at]);
                strides.erase(axes_[at]);
            }
            return Tensor(result.view(std::move(shape), std::move(strides)));
        });
    }

    /// A result or its gradient, ready to broadcast against the input.
    Tensor unsqueezed(const Tensor& reduced) const { return reduced.reshape(kept_); }

    /// The reverse: a tensor with the reduced axes kept, in the shape that the caller asked for.
    Tensor squeezed(const Tensor& kept) const { return keepdim_ || axes_.empty() ? kept : kept.squeeze(axes_); }

private:
    const char* name_;
    Axes axes_;
    bool keepdim_;
    Shape kept_;
    std::int64_t count_ = 1;
};

/// For each element, the product of the others. Zeros are set apart, so that neither this nor its derivative divides by
/// one.
Tensor product_of_others(const Tensor& x, const Axes& axes) {
    const Tensor is_zero = x == 0;
    const Tensor nonzero = where(is_zero, 1, x);
    const Tensor zero = where(is_zero, x, 0);
    const Tensor other_zeros = sum(is_zero, axes, true) - is_zero.to(DType::i64);
    const Tensor factor = where(other_zeros == 0, 1, where(other_zeros == 1, sum(zero, axes, true) - zero, 0));
    return prod(nonzero, axes, true) / nonzero * factor;
}

Tensor extreme(const char* name, const char* kind, const Tensor& input, const Axes& dims, bool keepdim) {
    const Reducing reducing(name, input, dims, keepdim);
    const Tensor result = reducing.run(kind, input);
    return record(result, {.name = name, .inputs = {input}, .saved = {input, result}},
                  [reducing](const Saved& saved, const Tensor& grad) {
                      const Tensor is_extreme = (saved[0] == reducing.unsqueezed(saved[1])) | isnan(saved[0]);
                      return Grads{where(
                          is_extreme, reducing.unsqueezed(widened(grad)) / sum(is_extreme, reducing.axes(), true), 0)};
                  });
}

ValuesAndIndices extreme_with_index(const char* name, const char* kind, const Tensor& input, std::int64_t dim,
                                    bool keepdim) {
    const Reducing reducing(name, input, dim, keepdim);
    const Tensor indices = reducing.run(kind, input);
    return {reducing.squeezed(gather(input, dim, reducing.unsqueezed(indices))), indices};
}

Tensor truth(const char* name, const Tensor& input, const Axes& dims, bool keepdim, bool needs_all) {
    const Reducing reducing(name, input, dims, keepdim);
    if (reducing.count() == 0) return full_like(reducing.run("sum", input), needs_all, {.dtype = DType::boolean});
    return reducing.run(needs_all ? "min" : "max", input.to(DType::boolean));
}

/// The gradient of a square root `y`. At zero it is zero, as PyTorch defines it for norms and deviations.
constexpr auto root_gradient = [](auto grad, auto y, auto...) {
    return where(y == 0, 0, grad / (2 * where(y == 0, 1, y)));
};

Tensor root(const char* name, const Tensor& input) {
    return pointwise(name, input.dtype(), {input}, [](Value x) { return sqrt(x); }, root_gradient);
}

/// The norm for a finite `p` other than 0. Where a power has no derivative at zero, PyTorch takes that to be zero.
Tensor power_norm(const Tensor& input, double p, const Axes& axes, bool keepdim) {
    const auto power = [](const Tensor& base, double exponent) {
        return pointwise(
            "norm", compute_type(base.dtype()), {base, Operand(exponent)},
            [](Value x, Value e) { return pow(abs(x), e); },
            [](auto grad, auto y, auto x, auto e) { return where(x == 0, 0, grad * e * y / where(x == 0, 1, x)); });
    };
    return power(sum(power(input, p), axes, keepdim), 1 / p);
}

/// The variance or its root, in the wide type.
Tensor spread(const char* name, const Tensor& input, const Axes& dims, const VarianceOptions& options, bool is_root) {
    internal::require_floating(name, input);
    const Reducing reducing(name, input, dims, options.keepdim);
    const double divisor = std::max(static_cast<double>(reducing.count()) - options.correction, 0.0);
    // A graph wants the parts, which it fuses with their neighbours.
    const auto in_parts = [&](const Tensor& x) {
        const Tensor variance =
            sum(pow(internal::deviations(widened(x), reducing.axes()), 2), dims, options.keepdim) / divisor;
        return is_root ? root(name, variance) : variance;
    };
    if (input.numel() == 0 || reducing.axes().empty()) return in_parts(input);
    const Tensor result = internal::Recorder::active() != nullptr
                              ? in_parts(input.detach())
                              : reducing.squeezed(internal::spread_in_one_op(input, reducing.axes(), divisor, is_root));
    return record(result, {.name = name, .inputs = {input}, .saved = {input, is_root ? result : Tensor()}},
                  [reducing, divisor, is_root](const Saved& saved, const Tensor& incoming) {
                      const Tensor grad = is_root ? root_gradient(incoming, saved[1]) : incoming;
                      const Tensor deviations = internal::deviations(widened(saved[0]), reducing.axes());
                      return Grads{deviations * (reducing.unsqueezed(grad) / (divisor / 2))};
                  });
}

}  // namespace

Tensor sum(const Tensor& input, const Axes& dims, Flag keepdim) {
    const Reducing reducing("sum", input, dims, keepdim);
    return record(reducing.run("sum", input, autocast_up(input.dtype())), {.name = "sum", .inputs = {input}},
                  [reducing](const Saved& saved, const Tensor& grad) {
                      return Grads{reducing.unsqueezed(grad).expand(saved.input_shape(0))};
                  });
}

Tensor sum_to(const Tensor& input, const Shape& shape) {
    if (input.shape() == shape) return input;
    const auto refuse = [&] { fail("sum_to: shape ", shape, " does not broadcast to ", input.shape()); };
    const std::int64_t added = input.dim() - static_cast<std::int64_t>(shape.size());
    if (added < 0) refuse();
    Axes axes;
    for (std::int64_t axis = 0; axis < input.dim(); ++axis) {
        const std::int64_t size = axis < added ? 1 : shape[axis - added];
        if (size != input.shape()[axis] && size != 1) refuse();
        if (size != input.shape()[axis]) axes.push_back(axis);
    }
    const Tensor total = axes.empty() ? input : sum(input, axes);
    return total.shape() == shape ? total : total.reshape(shape);
}

Tensor mean(const Tensor& input, const Axes& dims, Flag keepdim) {
    internal::require_floating("mean", input);
    const Reducing reducing("mean", input, dims, keepdim);
    const Tensor total = reducing.run("sum", input, compute_type(input.dtype()));
    Tensor result(map_elements(input.dtype(), {total, Array::immediate(reducing.count())},
                               [](Value all, Value count) { return all / count; })[0]);
    return record(std::move(result), {.name = "mean", .inputs = {input}},
                  [reducing](const Saved& saved, const Tensor& grad) {
                      return Grads{reducing.unsqueezed(grad / reducing.count()).expand(saved.input_shape(0))};
                  });
}

Tensor prod(const Tensor& input, const Axes& dims, Flag keepdim) {
    const Reducing reducing("prod", input, dims, keepdim);
    return record(reducing.run("prod", input, autocast_up(input.dtype())),
                  {.name = "prod", .inputs = {input}, .saved = {input}},
                  [reducing](const Saved& saved, const Tensor& grad) {
                      return Grads{reducing.unsqueezed(grad) * product_of_others(widened(saved[0]), reducing.axes())};
                  });
}

Tensor var(const Tensor& input, const Axes& dims, const VarianceOptions& options) {
    return spread("var", input, dims, options, false).to(input.dtype());
}

Tensor stddev(const Tensor& input, const Axes& dims, const VarianceOptions& options) {
    return spread("stddev", input, dims, options, true).to(input.dtype());
}

Tensor amax(const Tensor& input, const Axes& dims, Flag keepdim) {
    return extreme("amax", "max", input, dims, keepdim);
}

Tensor amin(const Tensor& input, const Axes& dims, Flag keepdim) {
    return extreme("amin", "min", input, dims, keepdim);
}

Tensor max(const Tensor& input) {
    return extreme("max", "max", input, {}, false);
}

Tensor min(const Tensor& input) {
    return extreme("min", "min", input, {}, false);
}

Tensor argmax(const Tensor& input, const Axes& dims, Flag keepdim) {
    return Reducing("argmax", input, dims, keepdim).run("argmax", input);
}

Tensor argmin(const Tensor& input, const Axes& dims, Flag keepdim) {
    return Reducing("argmin", input, dims, keepdim).run("argmin", input);
}

ValuesAndIndices max(const Tensor& input, Axis dim, Flag keepdim) {
    return extreme_with_index("max", "argmax", input, dim, keepdim);
}

ValuesAndIndices min(const Tensor& input, Axis dim, Flag keepdim) {
    return extreme_with_index("min", "argmin", input, dim, keepdim);
}

Tensor any(const Tensor& input, const Axes& dims, Flag keepdim) {
    return truth("any", input, dims, keepdim, false);
}

Tensor all(const Tensor& input, const Axes& dims, Flag keepdim) {
    return truth("all", input, dims, keepdim, true);
}

Tensor norm(const Tensor& input, double p, const Axes& dims, Flag keepdim) {
    internal::require_floating("norm", input);
    const Axes axes = Reducing("norm", input, dims, keepdim).axes();
    if (p == 1) return sum(abs(input), axes, keepdim);
    if (p == 2) return root("norm", sum(pow(widened(input), 2), axes, keepdim)).to(autocast_up(input.dtype()));
    if (std::isinf(p)) return extreme("norm", p > 0 ? "max" : "min", abs(autocast_up(input)), axes, keepdim);
    if (std::isnan(p)) fail("norm: p is NaN");
    // For a count, `sign` keeps the result in the graph, with a gradient of zero.
    if (p == 0) return sum(where(isnan(input), 1, abs(sign(input))), axes, keepdim);
    return power_norm(input, p, axes, keepdim).to(autocast_up(input.dtype()));
}

Tensor logsumexp(const Tensor& input, const Axes& dims, Flag keepdim) {
    const Reducing reducing("logsumexp", input, dims, keepdim);
    const DType dtype = autocast_up(floating_result_type({input}));
    const Tensor x = input.to(compute_type(dtype));
    if (reducing.count() == 0) return log(sum(x, dims, keepdim)).to(dtype);
    const Tensor largest = amax(x.detach(), dims, true);
    const Tensor shift = where(isinf(largest), 0, largest);
    const Tensor powers = pointwise(
        "logsumexp", x.dtype(), {x, shift}, [](Value value, Value top) { return exp(value - top); },
        [](auto grad, auto y, auto, auto) { return grad * y; });
    return reducing.squeezed(log(sum(powers, dims, true)) + shift).to(dtype);
}

}  // namespace tenon
