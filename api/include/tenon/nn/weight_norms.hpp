// Layers whose weight is computed from other parameters, with the names that PyTorch's files have for those:
//
//     nn::WeightNorm<nn::Conv1d> conv{nn::Conv1d(80, 512, 7)};
#pragma once

#include <tenon/nn/hooks.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Linear, Embedding, or a convolution.
template <class T>
concept WeightedLayer = requires(const T& layer) { layer.with_weight(layer.weight, layer.weight); };

/// A weight as a direction, `weight_v`, and a length, `weight_g`.
class NormedWeight : public Module {
public:
    NormedWeight(const Tensor& weight, std::optional<std::int64_t> dim);
    Tensor value() const;

    Parameter weight_g;
    Parameter weight_v;
    TENON_MEMBERS(weight_g, weight_v)

private:
    Tensor lengths() const;

    std::optional<std::int64_t> dim_;
};

/// Options of SpectralNorm.
struct SpectralNormOptions {
    std::int64_t n_power_iterations = 1;
    double eps = 1e-12;
    /// The weight's axis of outputs. If left out it is 0, or 1 for a transposed convolution.
    std::optional<std::int64_t> dim = {};
};

/// A weight divided by an estimate of its largest singular value, which each use in training improves.
class SpectralWeight : public Module {
public:
    SpectralWeight(const Tensor& weight, const SpectralNormOptions& options, bool is_transposed);
    Tensor value() const;

    Parameter weight_orig;
    Buffer weight_u;
    Buffer weight_v;
    TENON_MEMBERS(weight_orig, weight_u, weight_v)

private:
    Tensor matrix() const;

    SpectralNormOptions options_;
};

/// A layer whose own `weight` is undefined, and is `parametrization.value()` in each call.
template <WeightedLayer Layer, class Weight>
class Parametrized : public Layer {
public:
    Tensor operator()(const Tensor& input) const {
        return this->call(input, [&](const Tensor& x) { return this->with_weight(x, parametrization.value()); });
    }

    Weight parametrization;

protected:
    template <class... Options>
    explicit Parametrized(Layer layer, const Options&... options)
        : Layer(std::move(layer)), parametrization(std::exchange(this->weight, {}), options...) {}

private:
    void list_members(Members& members) const override { members.add("", parametrization); }
};

/// Each slice along `dim` has a length of its own. With `std::nullopt` the whole weight has one.
template <WeightedLayer Layer>
struct WeightNorm : Parametrized<Layer, NormedWeight> {
    explicit WeightNorm(Layer layer, std::optional<std::int64_t> dim = 0)
        : Parametrized<Layer, NormedWeight>(std::move(layer), dim) {}
};

/// A layer that stretches no input by more than 1, as the critic of a GAN should.
template <WeightedLayer Layer>
struct SpectralNorm : Parametrized<Layer, SpectralWeight> {
    explicit SpectralNorm(Layer layer, const SpectralNormOptions& options = {})
        : Parametrized<Layer, SpectralWeight>(std::move(layer), options, requires { Layer::is_transposed; }) {}
};

/// The same under PyTorch's names, for a Sequential.
template <WeightedLayer Layer>
WeightNorm<Layer> weight_norm(Layer layer, std::optional<std::int64_t> dim = 0) {
    return WeightNorm<Layer>(std::move(layer), dim);
}

template <WeightedLayer Layer>
SpectralNorm<Layer> spectral_norm(Layer layer, const SpectralNormOptions& options = {}) {
    return SpectralNorm<Layer>(std::move(layer), options);
}

}  // namespace tenon::nn
#pragma GCC visibility pop
