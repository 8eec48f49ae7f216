// The dropout layers, which do nothing in evaluation.
#pragma once

#include <tenon/nn/hooks.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// `dropout` as a layer.
class Dropout : public Hookable {
public:
    explicit Dropout(double p = 0.5);
    Tensor operator()(const Tensor& input) const;

private:
    double p_;
};

/// `dropout1d`, `dropout2d` or `dropout3d` as a layer.
template <int Rank>
class ChannelDropout : public Hookable {
public:
    explicit ChannelDropout(double p = 0.5);
    Tensor operator()(const Tensor& input) const;

private:
    double p_;
};

using Dropout1d = ChannelDropout<1>;
using Dropout2d = ChannelDropout<2>;
using Dropout3d = ChannelDropout<3>;

}  // namespace tenon::nn
#pragma GCC visibility pop
