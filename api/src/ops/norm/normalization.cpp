// The norms that use each sample's own statistics. They come to two pairs of composites, which differ only in how they
// group the elements: RMS norm is `layer_norm` without a mean, and instance norm is `group_norm` with a group for each
// channel.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <limits>

#include "array/view_strides.hpp"
#include "autograd/recomputation.hpp"
#include "ops/composite.hpp"
#include "ops/reduce/pivots.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The views in which a norm's operands broadcast against each other. Each passes an undefined tensor through.
struct Grouping {
    /// The input's, with any axis split that holds several groups.
    Shape shape;
    /// The leading axes, which number the groups, and those along which the weight varies.
    std::int64_t group_rank = 1;
    Axes weight_axes;

    Tensor values(const Tensor& x) const { return view(x, shape); }
    Tensor statistic(const Tensor& each) const { return view(each, without(axes_within_group())); }
    Tensor parameter(const Tensor& vector) const { return view(vector, without(axes_sharing_weight())); }

    Shape statistic_shape() const { return shape.part(0, group_rank); }
    std::int64_t group_size() const { return shape.part(group_rank, shape.size()).numel(); }
    Axes axes_within_group() const { return all_axes().part(group_rank, shape.size()); }

    Axes axes_sharing_weight() const {
        Axes axes;
        for (const std::int64_t axis : all_axes()) {
            if (!weight_axes.contains(axis)) axes.push_back(axis);
        }
        return axes;
    }

    /// The sum over each group of `terms`, in the wide type.
    Tensor group_sums(const Tensor& terms) const {
        Tensor sums =
            empty(without(axes_within_group()), {.dtype = compute_type(terms.dtype()), .device = terms.device()});
        apply(base::reduce_op, {terms}, {{"axes", axes_within_group()}, {"kind", "sum"}}, {sums});
        return sums;
    }

    /// Writes the sum of the `terms` that share each weight to `vector`, unless that is undefined.
    void write_parameter_sums(const Tensor& terms, const Tensor& vector) const {
        if (!vector.defined()) return;
        apply(base::reduce_op, {terms}, {{"axes", axes_sharing_weight()}, {"kind", "sum"}}, {parameter(vector)});
    }

private:
    static Tensor view(const Tensor& tensor, const Shape& sizes) {
        return tensor.defined() ? tensor.reshape(sizes) : tensor;
    }

    Axes all_axes() const { return moving_axis(static_cast<std::int64_t>(shape.size()), 0, 0); }

    Shape without(const Axes& axes) const { return reduced_shape(shape, axes); }
};

using GroupingRule = Grouping (*)(const Shape& x, const Attributes&);

Grouping by_rows(const Shape& x, const Attributes& /*attributes*/) {
    if (x.size() != 2) fail("the input must be [rows, n], but has shape ", x);
    return {x, 1, 1};
}

Grouping by_channels(const Shape& x, const Attributes& attributes) {
    const std::int64_t groups = attributes.integer("groups");
    if (x.size() < 2) fail("the input must be [N, C, ...], but has shape ", x);
    if (groups < 1 || x[1] % groups != 0)
        fail("the ", x[1], " channels of input ", x, " cannot form ", groups, " groups");
    Shape shape = x;
    shape[1] /= groups;
    shape.insert(1, groups);
    return {shape, 2, {1, 2}};
}

template <GroupingRule Rule>
Layouts forward_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    const DType wide = compute_type(x.dtype());
    const LayoutPtr statistic = Layout::contiguous(wide, Rule(x.shape(), signature.attributes).statistic_shape());
    if (signature.has_input(1)) expect_input(signature, 1, "weight", wide, x.shape()[1]);
    if (signature.has_input(2)) expect_input(signature, 2, "bias", wide, x.shape()[1]);
    const bool is_centred = signature.attributes.integer("centred") != 0;
    return {Layout::channels_last(x.dtype(), x.shape()), is_centred ? statistic : nullptr, statistic};
}

template <GroupingRule Rule>
Layouts backward_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature, 1);
    const DType wide = compute_type(x.dtype());
    const Shape statistic = Rule(x.shape(), signature.attributes).statistic_shape();
    expect_input(signature, 0, "gradient", x.dtype(), x.shape());
    if (signature.has_input(2)) expect_input(signature, 2, "weight", wide, x.shape()[1]);
    if (signature.has_input(3)) expect_input(signature, 3, "mean", wide, statistic);
    expect_input(signature, 4, "rstd", wide, statistic);
    const auto vector_if = [&](const char* wanted) {
        return signature.attributes.integer(wanted) != 0 ? Layout::contiguous(wide, x.shape()[1]) : nullptr;
    };
    return {Layout::channels_last(x.dtype(), x.shape()), vector_if("weight_grad"), vector_if("bias_grad")};
}

/// An optional operand of a map.
Array or_number(const Tensor& tensor, double otherwise) {
    return tensor.defined() ? tensor.array() : Array::immediate(otherwise);
}

Tensor times(const Tensor& values, const Tensor& weight) {
    return weight.defined() ? values * weight : values;
}

template <GroupingRule Rule>
void decompose_forward(const Call& call) {
    const Grouping groups = Rule(call.inputs[0]->shape(), call.attributes);
    const Tensor x = groups.values(input(call, 0));
    const Tensor average = groups.statistic(output(call, 1));
    const Tensor rstd = groups.statistic(output(call, 2));
    const DType wide = rstd.dtype();
    const Array count = Array::immediate(groups.group_size());
    if (average.defined()) average.copy_(pivoted_mean(x, groups.axes_within_group()));
    const Tensor squares(map_elements(wide, {x, or_number(average, 0)}, [](Value value, Value centre) {
        return (value - centre) * (value - centre);
    })[0]);
    map_elements(wide, {groups.group_sums(squares), count, Array::immediate(call.attributes.real("eps"))},
                 [](Value total, Value n, Value eps) { return rsqrt(total / n + eps); }, {rstd});
    map_elements(wide,
                 {x, or_number(average, 0), rstd, or_number(groups.parameter(input(call, 1)), 1),
                  or_number(groups.parameter(input(call, 2)), 0)},
                 [](Value value, Value centre, Value scale, Value gain, Value shift) {
                     return (value - centre) * scale * gain + shift;
                 },
                 {groups.values(output(call, 0))});
}

template <GroupingRule Rule>
void decompose_backward(const Call& call) {
    const Grouping groups = Rule(call.inputs[1]->shape(), call.attributes);
    const Tensor grad = groups.values(input(call, 0));
    const Tensor x = groups.values(input(call, 1));
    const Tensor weight = groups.parameter(input(call, 2));
    const Tensor average = groups.statistic(input(call, 3));
    const Tensor rstd = groups.statistic(input(call, 4));
    const DType wide = rstd.dtype();
    const Tensor products(map_elements(wide, {grad, x, or_number(average, 0), rstd},
                                       [](Value derivative, Value value, Value centre, Value scale) {
                                           return derivative * ((value - centre) * scale);
                                       })[0]);
    groups.write_parameter_sums(products, output(call, 1));
    groups.write_parameter_sums(grad, output(call, 2));
    const Tensor weighted = times(grad, weight);
    map_elements(wide,
                 {weighted, x, or_number(average, 0), rstd, groups.group_sums(times(products, weight)),
                  or_number(average.defined() ? groups.group_sums(weighted) : Tensor(), 0),
                  Array::immediate(groups.group_size())},
                 [](Value derivative, Value value, Value centre, Value scale, Value by_spread, Value by_mean, Value n) {
                     return (derivative - (by_mean + (value - centre) * scale * by_spread) / n) * scale;
                 },
                 {groups.values(output(call, 0))});
}

/// A pair of composites.
struct Norm {
    GroupingRule grouping;
    const Op& forward;
    const Op& backward;
};

template <GroupingRule Rule>
Norm define_norm(const char* forward, const char* backward) {
    return {Rule,
            define_op({.name = forward,
                       .shape_rule = forward_layouts<Rule>,
                       .decompose = decompose_forward<Rule>,
                       .fusion = Fusion::anywhere}),
            define_op({.name = backward,
                       .shape_rule = backward_layouts<Rule>,
                       .decompose = decompose_backward<Rule>,
                       .fusion = Fusion::anywhere})};
}

const Norm row_norm = define_norm<by_rows>("layer_norm", "layer_norm_backward");
const Norm channel_norm = define_norm<by_channels>("group_norm", "group_norm_backward");

/// The gradients from ordinary ops. The statistics are computed again, since they depend on `input` too.
Grads differentiable_gradients(const Grouping& groups, const Attributes& attributes, const Tensor& incoming,
                               const Tensor& input, const Tensor& weight) {
    const Axes axes = groups.axes_within_group();
    const auto centred = [&](const Tensor& values) {
        return attributes.integer("centred") != 0 ? deviations(values, axes) : values;
    };
    const Tensor grad = groups.values(widened(incoming));
    const Tensor x = centred(groups.values(widened(input)));
    const Tensor rstd = rsqrt(mean(x * x, axes, true) + attributes.real("eps"));
    const Tensor normalised = x * rstd;
    const Tensor weighted = times(grad, groups.parameter(weight));
    const Tensor x_grad = (centred(weighted) - normalised * mean(weighted * normalised, axes, true)) * rstd;
    return {x_grad.reshape(input.shape()), sum(grad * normalised, groups.axes_sharing_weight()).flatten(),
            sum(grad, groups.axes_sharing_weight()).flatten()};
}

/// `x` is `[rows, n]` or an image, and the weight and the bias come from `as_vector`.
Tensor normalise(const char* name, const Norm& norm, const Tensor& input, const Tensor& weight, const Tensor& bias,
                 const Attributes& attributes) {
    if (!(attributes.real("eps") >= 0)) fail("eps is ", attributes.real("eps"));
    const Tensor x = input.channels_last();
    const Arrays results = apply(norm.forward, {x, weight, bias}, attributes);
    return record(
        Tensor(results[0]),
        {.name = name, .inputs = {x, weight, bias}, .saved = {x, weight, Tensor(results[1]), Tensor(results[2])}},
        [&norm, attributes](const Saved& saved, const Tensor& grad) {
            if (grad_enabled())
                return differentiable_gradients(norm.grouping(grad.shape(), attributes), attributes, grad, saved[0],
                                                saved[1]);
            const Arrays grads =
                apply(norm.backward, {grad.channels_last(), saved[0], saved[1], saved[2], saved[3]},
                      attributes.with({"weight_grad", saved.needs(1)}).with({"bias_grad", saved.needs(2)}));
            return Grads{Tensor(grads[0]), Tensor(grads[1]), Tensor(grads[2])};
        });
}

/// Throws unless the optional `parameter` has `shape` and a dtype that goes with `x`.
void check_parameter(const char* role, const Tensor& parameter, const Shape& shape, const Tensor& x) {
    if (!parameter.defined()) return;
    if (parameter.shape() != shape)
        fail("input ", x.shape(), " needs a ", role, " of shape ", shape, ", not ", parameter.shape());
    if (parameter.dtype() != x.dtype() && autocast_up(parameter.dtype()) != compute_type(x.dtype()))
        fail("the input is ", x.dtype(), ", but the ", role, " is ", parameter.dtype());
}

/// An optional weight or bias as the composites take it.
Tensor as_vector(const char* role, const Tensor& parameter, const Shape& shape, const Tensor& x) {
    check_parameter(role, parameter, shape, x);
    if (!parameter.defined()) return parameter;
    const Tensor wide = widened(parameter).contiguous();
    return wide.dim() == 1 ? wide : wide.flatten();
}

Tensor normalise_rows(const char* name, const Tensor& input, const Shape& shape, const NormOptions& options,
                      bool is_centred) {
    require_floating(name, input);
    return named(name, [&] {
        const Tensor x = autocast_up(input);
        const std::int64_t leading = x.dim() - static_cast<std::int64_t>(shape.size());
        if (shape.empty()) fail("normalized_shape is empty");
        if (leading < 0 || x.shape().part(leading, x.dim()) != shape)
            fail("input ", x.shape(), " does not end in normalized_shape ", shape);
        const Tensor rows = internal::regrouped(x, {x.shape().part(0, leading).numel(), shape.numel()});
        return normalise(name, row_norm, rows, as_vector("weight", options.weight, shape, x),
                         as_vector("bias", options.bias, shape, x), {{"eps", options.eps}, {"centred", is_centred}})
            .reshape(x.shape());
    });
}

Tensor normalise_groups(const char* name, const Tensor& x, std::int64_t groups, const NormOptions& options) {
    if (x.dim() < 2) fail("the input must be [N, C, ...], but has shape ", x.shape());
    return normalise(name, channel_norm, x, as_vector("weight", options.weight, x.size(1), x),
                     as_vector("bias", options.bias, x.size(1), x),
                     {{"eps", options.eps}, {"centred", true}, {"groups", groups}});
}

/// Moves the running statistics towards the batch's average of each sample's mean and unbiased variance.
void track_instances(const Tensor& input, const InstanceNormFuncOptions& options) {
    const Tensor x = widened(input.detach());
    const Axes spatial = all_but_channels(x.dim()).part(1, x.dim() - 1);
    const auto move = [&](const Tensor& running, const Tensor& observed) {
        map_elements(x.dtype(), {running, mean(observed, 0), Array::immediate(options.momentum)},
                     [](Value old, Value seen, Value momentum) { return old * (1 - momentum) + seen * momentum; },
                     {running});
    };
    move(options.running_mean, mean(x, spatial));
    move(options.running_var, var(x, spatial));
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const NormOptions& options) {
    return normalise_rows("layer_norm", input, normalized_shape, options, true);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const RMSNormFuncOptions& options) {
    const double epsilon =
        input.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
    return normalise_rows("rms_norm", input, normalized_shape,
                          {.weight = options.weight, .eps = options.eps.value_or(epsilon)}, false);
}

Tensor group_norm(const Tensor& input, std::int64_t num_groups, const NormOptions& options) {
    require_floating("group_norm", input);
    return named("group_norm", [&] { return normalise_groups("group_norm", autocast_up(input), num_groups, options); });
}

Tensor instance_norm(const Tensor& input, const InstanceNormFuncOptions& options) {
    require_floating("instance_norm", input);
    return named("instance_norm", [&] {
        if (input.dim() < 3) fail("the input must be [N, C, spatial...], but has shape ", input.shape());
        const bool tracks = options.running_mean.defined();
        if (tracks != options.running_var.defined() || (!options.use_input_stats && !tracks))
            fail("both running_mean and running_var are needed, though with use_input_stats both may be left out");
        if (!options.use_input_stats) {
            return batch_norm(input, options.running_mean, options.running_var,
                              {.weight = options.weight, .bias = options.bias, .eps = options.eps});
        }
        if (input.shape().part(2, input.dim()).numel() < 2)
            fail("each channel of a sample needs more than one value, but the input has shape ", input.shape());
        check_parameter("running_mean", options.running_mean, input.size(1), input);
        check_parameter("running_var", options.running_var, input.size(1), input);
        Tensor result = normalise_groups("instance_norm", input, std::max<std::int64_t>(input.size(1), 1),
                                         {options.weight, options.bias, options.eps});
        if (tracks && input.size(0) > 0 && !is_recomputing()) track_instances(input, options);
        return result;
    });
}

}  // namespace tenon
