// The fully connected layer.
#pragma once

#include <tenon/nn/module.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of Linear.
struct LinearOptions {
    bool bias = true;
};

/// `x @ weight.T + bias`.
class Linear : public Module {
public:
    Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)
};

}  // namespace tenon::nn
#pragma GCC visibility pop
