// What ordinary and local-share convolution have in common.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal {

/// The composites of one kind of convolution.
struct ConvolutionOps {
    const Op& forward;
    const Op& backward_data;
    const Op& backward_weight;
    /// Gives a weight the layout in which they take it.
    Tensor (Tensor::*in_weight_order)() const;
};

/// Those of the ordinary kind.
extern const ConvolutionOps convolution_ops;

/// A convolution and its two adjoints. Each one's gradients are the other two, so all derivatives exist. Images must be
/// channels-last and weights in their order. `shape` is that of the result.
struct Convolution {
    const ConvolutionOps& ops;
    Attributes attributes;

    Tensor forward(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) const;
    Tensor data_gradient(const Tensor& grad, const Tensor& weight, const Shape& shape) const;
    Tensor weight_gradient(const Tensor& grad, const Tensor& x, const Shape& shape) const;
};

}  // namespace tenon::internal
