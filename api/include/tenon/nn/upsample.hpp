// Resizing as a layer.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/interpolate.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// `interpolate` as a layer: `Upsample up{{.scale_factor = 2}};`.
class Upsample : public Hookable {
public:
    explicit Upsample(InterpolateOptions options) : options_(std::move(options)) {}
    Tensor operator()(const Tensor& input) const {
        return call(input, [&](const Tensor& x) { return interpolate(x, options_); });
    }

private:
    InterpolateOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
