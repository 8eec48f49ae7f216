// The fully connected layer.
#pragma once

#include <tenon/nn/quantize.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of Linear.
struct LinearOptions {
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// What `add_lora` gives a Linear: `B @ A * alpha / rank` is added to its weight, with `A` of `[rank, in]`.
struct LowRankUpdate : Module {
    /// Adds its share to the layer's `output`.
    Tensor operator()(const Tensor& input, const Tensor& output) const;

    double alpha = 1;
    double dropout = 0;
    Parameter A, B;
    TENON_MEMBERS(A, B)
};

/// `x @ weight.T + bias`.
class Linear : public Quantizable {
public:
    Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

    Parameter bias;
    std::optional<LowRankUpdate> lora;
    TENON_MEMBERS(bias, lora)
};

}  // namespace tenon::nn
#pragma GCC visibility pop
