#include <tenon/nn/activations.hpp>

namespace tenon::nn {

Tensor Identity::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return x; });
}

Tensor Flatten::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return x.flatten(start_dim_, end_dim_); });
}

Tensor ReLU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return relu(x); });
}

Tensor SiLU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return silu(x); });
}

Tensor ReLU6::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return relu6(x); });
}

Tensor SELU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return selu(x); });
}

Tensor Mish::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return mish(x); });
}

Tensor Hardswish::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return hardswish(x); });
}

Tensor Hardsigmoid::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return hardsigmoid(x); });
}

Tensor Sigmoid::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return sigmoid(x); });
}

Tensor Tanh::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return tanh(x); });
}

Tensor LeakyReLU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return leaky_relu(x, negative_slope_); });
}

Tensor PReLU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return prelu(x, weight); });
}

Tensor ELU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return elu(x, alpha_); });
}

Tensor GELU::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return gelu(x, options_); });
}

Tensor Softplus::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return softplus(x, options_); });
}

Tensor Softmax::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return softmax(x, dim_); });
}

Tensor LogSoftmax::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return log_softmax(x, dim_); });
}

}  // namespace tenon::nn
