// Normalisation.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `batch_norm`. The vectors are `[C]`; for a 16-bit input they may also be f32.
struct BatchNormFuncOptions {
    Tensor weight = {};
    Tensor bias = {};
    bool training = false;
    double momentum = 0.1;
    double eps = 1e-5;
};

/// Normalises `[N, C, ...]` over all axes but 1. Training uses the batch's statistics and moves the running ones, which
/// may then be undefined, in place.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
                  const BatchNormFuncOptions& options = {});

/// Options of `layer_norm` and `group_norm`. For a 16-bit input the tensors may also be f32.
struct NormOptions {
    Tensor weight = {};
    Tensor bias = {};
    double eps = 1e-5;
};

/// Normalises over the last axes, whose sizes are `normalized_shape`. That is the shape of the weight and the bias too.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const NormOptions& options = {});

/// Options of `rms_norm`.
struct RMSNormFuncOptions {
    Tensor weight = {};
    /// If left out, the machine epsilon of f32, or of f64 for such an input.
    std::optional<double> eps = {};
};

/// Divides by the root of the mean square over the last axes, whose sizes are `normalized_shape`.
Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const RMSNormFuncOptions& options = {});

/// Normalises each sample of `[N, C, ...]` over each of `num_groups` runs of channels. Weight and bias are `[C]`.
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const NormOptions& options = {});

/// Options of `instance_norm`. The vectors are `[C]`.
struct InstanceNormFuncOptions {
    Tensor running_mean = {};
    Tensor running_var = {};
    Tensor weight = {};
    Tensor bias = {};
    /// Uses each sample's own statistics, and moves the running ones, if given, in place. Else it uses those.
    bool use_input_stats = true;
    double momentum = 0.1;
    double eps = 1e-5;
};

/// Normalises each channel of each sample of `[N, C, spatial...]`.
Tensor instance_norm(const Tensor& input, const InstanceNormFuncOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
