// Reductions, scans, softmax and the losses.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

/// It is given at least one axis, and keeps them.
using Reducer = Tensor (*)(const Tensor& x, const Axes& axes);

Tensor reduced(const OnnxNode& node, Reducer reduce) {
    const Tensor x = node.input(0);
    Axes axes = list_of(node, "axes", 1);
    if (axes.empty() && node.integer("noop_with_empty_axes", 0) == 0) axes = axes_from(0, x.dim());
    if (axes.empty()) return reduce(widened(x).unsqueeze(0), 0).select(0, 0).to(x.dtype());
    const Tensor result = reduce(widened(x), axes).to(x.dtype());
    return node.integer("keepdims", 1) != 0 ? result : squeeze(result, axes);
}

Tensor as_real(const Tensor& x) {
    return is_floating(x.dtype()) ? x : x.to(DType::f64);
}

// clang-format off
Tensor total(const Tensor& x, const Axes& axes) { return sum(x, axes, true); }
Tensor product(const Tensor& x, const Axes& axes) { return prod(x, axes, true); }
Tensor average(const Tensor& x, const Axes& axes) { return mean(as_real(x), axes, true); }
Tensor highest(const Tensor& x, const Axes& axes) { return amax(x, axes, true); }
Tensor lowest(const Tensor& x, const Axes& axes) { return amin(x, axes, true); }
Tensor total_of_sizes(const Tensor& x, const Axes& axes) { return total(abs(x), axes); }
Tensor total_of_squares(const Tensor& x, const Axes& axes) { return total(x * x, axes); }
Tensor length(const Tensor& x, const Axes& axes) { return norm(as_real(x), 2, axes, true); }
Tensor log_of_total(const Tensor& x, const Axes& axes) { return log(total(as_real(x), axes)); }
Tensor soft_maximum(const Tensor& x, const Axes& axes) { return logsumexp(as_real(x), axes, true); }
// clang-format on

template <Reducer reduce>
Results reduction(const OnnxNode& node) {
    return reduced(node, reduce);
}

/// The extreme of nothing is the other end of the dtype's range.
template <bool is_largest>
Results extreme(const OnnxNode& node) {
    if (node.input(0).numel() > 0) return reduced(node, is_largest ? highest : lowest);
    const Tensor result = reduced(node, total);
    if (is_floating(result.dtype())) return full_like(result, is_largest ? -INFINITY : INFINITY);
    return full_like(result, is_largest ? lowest_whole(result.dtype()) : highest_whole(result.dtype()));
}

template <Tensor (*find)(const Tensor&, const Axes&, Flag)>
Results position_of(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int axis = node.integer("axis", 0);
    const bool keeps = node.integer("keepdims", 1) != 0;
    if (node.integer("select_last_index", 0) == 0) return find(x, axis, keeps);
    return x.size(axis) - 1 - find(flip(x, axis), axis, keeps);
}

template <Tensor (*scan)(const Tensor&, Axis), int neutral>
Results running(const OnnxNode& node) {
    const Int axis = node.integer_of(1);
    const bool reverses = node.integer("reverse", 0) != 0;
    Tensor x = reverses ? flip(node.input(0), axis) : node.input(0);
    if (node.integer("exclusive", 0) != 0)
        x = cat({full_like(x.slice(axis, 0, 1), neutral), x.slice(axis, 0, -1)}, axis);
    const Tensor result = typed_as(scan(x, axis), x);
    return reverses ? flip(result, axis) : result;
}

/// Before version 13, these run over all axes from the given one on.
template <Tensor (*function)(const Tensor&, Int)>
Results along_axis(const OnnxNode& node) {
    const Tensor x = node.input(0);
    if (node.version() >= 13) return function(x, node.integer("axis", -1));
    return function(x.flatten(node.integer("axis", 1)), -1).reshape(x.shape());
}

Tensor hardmax(const Tensor& x, Int axis) {
    return (argmax(x, axis, true) == along(positions(x.size(axis), x), axis, x.dim())).to(x.dtype());
}

NLLLossOptions loss_options(const OnnxNode& node) {
    constexpr Reduction reductions[] = {Reduction::mean, Reduction::sum, Reduction::none};
    return {node.optional_input(2), node.integer("ignore_index", INT64_MIN),
            reductions[choice(node, "reduction", {"mean", "sum", "none"})]};
}

Results softmax_loss(const OnnxNode& node) {
    const NLLLossOptions options = loss_options(node);
    return {cross_entropy(node.input(0), node.input(1).to(DType::i64),
                          {options.weight, options.ignore_index, options.reduction}),
            node.wants(1) ? log_softmax(node.input(0), 1) : Tensor()};
}

constexpr Operator rows[] = {
    {"ArgMax", 1, position_of<argmax>},
    {"ArgMin", 1, position_of<argmin>},
    {"CumProd", 26, running<cumprod, 1>},
    {"CumSum", 11, running<cumsum, 0>},
    {"Hardmax", 1, along_axis<hardmax>},
    {"LogCumSumExp", 29, [](N n) -> Results { return logcumsumexp(n.input(0), n.integer("axis", 0)); }},
    {"LogSoftmax", 1, along_axis<log_softmax>},
    {"NegativeLogLikelihoodLoss",
     12,
     [](N n) -> Results { return nll_loss(n.input(0), n.input(1).to(DType::i64), loss_options(n)); },
     {.settings = {2}}},
    {"ReduceL1", 1, reduction<total_of_sizes>},
    {"ReduceL2", 1, reduction<length>},
    {"ReduceLogSum", 1, reduction<log_of_total>},
    {"ReduceLogSumExp", 1, reduction<soft_maximum>},
    {"ReduceMax", 1, extreme<true>},
    {"ReduceMean", 1, reduction<average>},
    {"ReduceMin", 1, extreme<false>},
    {"ReduceProd", 1, reduction<product>},
    {"ReduceSum", 1, reduction<total>},
    {"ReduceSumSquare", 1, reduction<total_of_squares>},
    {"Softmax", 1, along_axis<softmax>},
    {"SoftmaxCrossEntropyLoss", 12, softmax_loss, {.settings = {2}}},
};

}  // namespace

const Family reduce_operators = rows;

}  // namespace tenon::onnx
