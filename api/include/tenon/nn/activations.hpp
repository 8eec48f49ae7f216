// Functions without parameters as modules, for Sequential. Elsewhere, call the functions.
#pragma once

#include <tenon/nn/module.hpp>
#include <tenon/ops/activation.hpp>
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
