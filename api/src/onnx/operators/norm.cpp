// Normalisation.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

double eps_of(const OnnxNode& node) {
    return node.real("epsilon", 1e-5);
}

bool trains_in_file(const OnnxNode& node) {
    return node.version() < 14 ? node.output_count() > 1 : node.integer("training_mode", 0) != 0;
}

/// If nothing reads the new statistics, those of the model move in place, as PyTorch's do.
Results over_batch(const OnnxNode& node) {
    const Tensor x = node.input(0), running_mean = node.input(3), running_var = node.input(4);
    const double momentum = node.real("momentum", 0.9);
    const BatchNormFuncOptions options{node.input(1), node.input(2), node.is_training(trains_in_file(node)),
                                       1 - momentum, eps_of(node)};
    if (!options.training) return {batch_norm(x, running_mean, running_var, options), running_mean, running_var};
    if (!node.wants(1) && !node.wants(2) && !node.is_known(3) && !node.is_known(4))
        return batch_norm(x, running_mean, running_var, options);
    Axes axes = axes_from(2, x.dim());
    axes.push_back(0);
    return {batch_norm(x, {}, {}, options), lerp(mean(x, axes).type_as(running_mean), running_mean, momentum),
            lerp(var(x, axes, {.correction = 0}).type_as(running_var), running_var, momentum)};
}

/// The weight and the bias need only broadcast.
template <bool centres>
Results over_last_axes(const OnnxNode& node) {
    const Tensor x = node.input(0), weight = node.input(1), bias = node.optional_input(2);
    const Int first = wrapped(node.integer("axis", -1), x.dim());
    const Shape sizes = x.shape().part(first, x.dim());
    const bool fits =
        weight.shape() == sizes && weight.dtype() == x.dtype() && (!bias.defined() || bias.shape() == sizes);
    const NormOptions options{fits ? weight : Tensor(), fits ? bias : Tensor(), eps_of(node)};
    Tensor y = centres ? layer_norm(x, sizes, options) : rms_norm(x, sizes, {options.weight, options.eps});
    if (!fits) y = (bias.defined() ? y * weight + bias : y * weight).to(weight.dtype());
    if (!node.wants(1) && !node.wants(2)) return y;
    const Tensor wide = x.to(dtype_in(node, "stash_type", DType::f32));
    const Axes axes = axes_from(first, x.dim());
    return {y, mean(wide, axes, true), rsqrt(var(wide, axes, {0, true}) + options.eps)};
}

/// Before version 21, the weight and the bias have an element for each group.
Results over_groups(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int groups = positive(node, "num_groups");
    const auto by_channel = [&](const Tensor& vector) {
        return vector.numel() == x.size(1) ? vector : repeat_interleave(vector, x.size(1) / groups);
    };
    return group_norm(x, groups, {by_channel(node.input(1)), by_channel(node.input(2)), eps_of(node)});
}

Results over_instances(const OnnxNode& node) {
    return group_norm(node.input(0), node.input(0).size(1), {node.input(1), node.input(2), eps_of(node)});
}

Results over_neighbours(const OnnxNode& node) {
    const Tensor x = widened(node.input(0)), squares = (x * x).reshape({x.size(0), 1, x.size(1), -1});
    const Int size = positive(node, "size");
    const Tensor means = avg_pool2d(pad(squares, {0, 0, (size - 1) / 2, size / 2}), {size, 1}, {.stride = 1});
    const Tensor bases = node.real("bias", 1) + node.real("alpha", 1e-4) * means.reshape(x.shape());
    return (x / pow(bases, node.real("beta", 0.75))).type_as(node.input(0));
}

Results to_unit_length(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Tensor lengths = norm(x, static_cast<double>(positive(node, "p", 2)), node.integer("axis", -1), true);
    return x / where(lengths == 0, 1, lengths);
}

Results standardised(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Axes axes = node.has("axes") ? node.integers("axes") : Axes(0, 2, 3);
    return (x - mean(x, axes, true)) / (stddev(x, axes, {0, true}) + node.real("epsilon", 1e-9));
}

constexpr Operator rows[] = {
    {"BatchNormalization", 9, over_batch, {.statistics = {3, 4}, .varies = true, .trains = trains_in_file}},
    {"GroupNormalization", 18, over_groups},
    {"InstanceNormalization", 6, over_instances},
    {"LRN", 1, over_neighbours},
    {"LayerNormalization", 17, over_last_axes<true>},
    {"LpNormalization", 1, to_unit_length},
    {"MeanVarianceNormalization", 9, standardised},
    {"RMSNormalization", 23, over_last_axes<false>},
};

}  // namespace

const Family norm_operators = rows;

}  // namespace tenon::onnx
