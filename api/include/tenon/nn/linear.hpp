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

/// `x @ weight.T + bias`.
class Linear : public Quantizable {
public:
    Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

    Parameter bias;
    TENON_MEMBERS(bias)
};

}  // namespace tenon::nn
#pragma GCC visibility pop
