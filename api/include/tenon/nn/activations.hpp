// Activations as modules, for Sequential. Elsewhere, call the functions of those that have no parameters.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/activation.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Returns its input, in the place of a layer that is not wanted.
struct Identity : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// Merges the axes from `start_dim` to `end_dim`: by default, all but the batch.
class Flatten : public Hookable {
public:
    Flatten() = default;
    explicit Flatten(std::int64_t start_dim, std::int64_t end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}
    Tensor operator()(const Tensor& input) const;

private:
    std::int64_t start_dim_ = 1;
    std::int64_t end_dim_ = -1;
};

/// `relu` as a layer.
struct ReLU : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `silu` as a layer.
struct SiLU : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `relu6` as a layer.
struct ReLU6 : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `selu` as a layer.
struct SELU : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `mish` as a layer.
struct Mish : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `hardswish` as a layer.
struct Hardswish : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `hardsigmoid` as a layer.
struct Hardsigmoid : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `sigmoid` as a layer.
struct Sigmoid : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `tanh` as a layer.
struct Tanh : Hookable {
    Tensor operator()(const Tensor& input) const;
};

/// `leaky_relu` as a layer.
class LeakyReLU : public Hookable {
public:
    explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}
    Tensor operator()(const Tensor& input) const;

private:
    double negative_slope_;
};

/// `prelu` as a layer, with one slope or one for each channel.
class PReLU : public Hookable {
public:
    explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25) : weight(full(num_parameters, init)) {}
    Tensor operator()(const Tensor& input) const;

    Parameter weight;
    TENON_MEMBERS(weight)
};

/// `elu` as a layer.
class ELU : public Hookable {
public:
    explicit ELU(double alpha = 1) : alpha_(alpha) {}
    Tensor operator()(const Tensor& input) const;

private:
    double alpha_;
};

/// `gelu` as a layer.
class GELU : public Hookable {
public:
    explicit GELU(GeluOptions options = {}) : options_(options) {}
    Tensor operator()(const Tensor& input) const;

private:
    GeluOptions options_;
};

/// `softplus` as a layer.
class Softplus : public Hookable {
public:
    explicit Softplus(SoftplusOptions options = {}) : options_(options) {}
    Tensor operator()(const Tensor& input) const;

private:
    SoftplusOptions options_;
};

/// `softmax` as a layer.
class Softmax : public Hookable {
public:
    explicit Softmax(std::int64_t dim) : dim_(dim) {}
    Tensor operator()(const Tensor& input) const;

private:
    std::int64_t dim_;
};

/// `log_softmax` as a layer.
class LogSoftmax : public Hookable {
public:
    explicit LogSoftmax(std::int64_t dim) : dim_(dim) {}
    Tensor operator()(const Tensor& input) const;

private:
    std::int64_t dim_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
