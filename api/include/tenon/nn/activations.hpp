// Activations as modules, for Sequential. Elsewhere, call the functions of those that have no parameters.
#pragma once

#include <tenon/nn/module.hpp>
#include <tenon/ops/activation.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Returns its input, in the place of a layer that is not wanted.
struct Identity : Module {
    Tensor operator()(const Tensor& input) const { return input; }
};

/// Merges the axes from `start_dim` to `end_dim`: by default, all but the batch.
class Flatten : public Module {
public:
    Flatten() = default;
    explicit Flatten(std::int64_t start_dim, std::int64_t end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}
    Tensor operator()(const Tensor& input) const { return input.flatten(start_dim_, end_dim_); }

private:
    std::int64_t start_dim_ = 1;
    std::int64_t end_dim_ = -1;
};

/// `relu` as a layer.
struct ReLU : Module {
    Tensor operator()(const Tensor& input) const { return relu(input); }
};

/// `silu` as a layer.
struct SiLU : Module {
    Tensor operator()(const Tensor& input) const { return silu(input); }
};

/// `relu6` as a layer.
struct ReLU6 : Module {
    Tensor operator()(const Tensor& input) const { return relu6(input); }
};

/// `selu` as a layer.
struct SELU : Module {
    Tensor operator()(const Tensor& input) const { return selu(input); }
};

/// `mish` as a layer.
struct Mish : Module {
    Tensor operator()(const Tensor& input) const { return mish(input); }
};

/// `hardswish` as a layer.
struct Hardswish : Module {
    Tensor operator()(const Tensor& input) const { return hardswish(input); }
};

/// `hardsigmoid` as a layer.
struct Hardsigmoid : Module {
    Tensor operator()(const Tensor& input) const { return hardsigmoid(input); }
};

/// `sigmoid` as a layer.
struct Sigmoid : Module {
    Tensor operator()(const Tensor& input) const { return sigmoid(input); }
};

/// `tanh` as a layer.
struct Tanh : Module {
    Tensor operator()(const Tensor& input) const { return tanh(input); }
};

/// `leaky_relu` as a layer.
class LeakyReLU : public Module {
public:
    explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
    Tensor operator()(const Tensor& input) const { return leaky_relu(input, negative_slope_); }

private:
    double negative_slope_;
};

/// `prelu` as a layer, with one slope or one for each channel.
class PReLU : public Module {
public:
    explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25) : weight(full(num_parameters, init)) {}
    Tensor operator()(const Tensor& input) const { return prelu(input, weight); }

    Parameter weight;
    TENON_MEMBERS(weight)
};

/// `elu` as a layer.
class ELU : public Module {
public:
    explicit ELU(double alpha = 1) : alpha_(alpha) {}
    Tensor operator()(const Tensor& input) const { return elu(input, alpha_); }

private:
    double alpha_;
};

/// `gelu` as a layer.
class GELU : public Module {
public:
    explicit GELU(GeluOptions options = {}) : options_(options) {}
    Tensor operator()(const Tensor& input) const { return gelu(input, options_); }

private:
    GeluOptions options_;
};

/// `softplus` as a layer.
class Softplus : public Module {
public:
    explicit Softplus(SoftplusOptions options = {}) : options_(options) {}
    Tensor operator()(const Tensor& input) const { return softplus(input, options_); }

private:
    SoftplusOptions options_;
};

/// `softmax` as a layer.
class Softmax : public Module {
public:
    explicit Softmax(std::int64_t dim) : dim_(dim) {}
    Tensor operator()(const Tensor& input) const { return softmax(input, dim_); }

private:
    std::int64_t dim_;
};

/// `log_softmax` as a layer.
class LogSoftmax : public Module {
public:
    explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
    Tensor operator()(const Tensor& input) const { return log_softmax(input, dim_); }

private:
    std::int64_t dim_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
