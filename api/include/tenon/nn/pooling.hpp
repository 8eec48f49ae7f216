// The pooling functions as layers, over `Rank` spatial axes.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/pooling.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// `max_pool1d`, `max_pool2d` or `max_pool3d`.
template <int Rank>
class MaxPool : public Hookable {
public:
    explicit MaxPool(Axes kernel_size, MaxPoolOptions options = {})
        : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

    Tensor operator()(const Tensor& input) const {
        static constexpr decltype(&max_pool1d) by_rank[] = {max_pool1d, max_pool2d, max_pool3d};
        return call(input, [&](const Tensor& x) { return by_rank[Rank - 1](x, kernel_size_, options_); });
    }

private:
    Axes kernel_size_;
    MaxPoolOptions options_;
};

using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;

/// `avg_pool1d`, `avg_pool2d` or `avg_pool3d`.
template <int Rank>
class AvgPool : public Hookable {
public:
    explicit AvgPool(Axes kernel_size, AvgPoolOptions options = {})
        : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

    Tensor operator()(const Tensor& input) const {
        static constexpr decltype(&avg_pool1d) by_rank[] = {avg_pool1d, avg_pool2d, avg_pool3d};
        return call(input, [&](const Tensor& x) { return by_rank[Rank - 1](x, kernel_size_, options_); });
    }

private:
    Axes kernel_size_;
    AvgPoolOptions options_;
};

using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;

/// `adaptive_avg_pool1d`, `adaptive_avg_pool2d` or `adaptive_avg_pool3d`.
template <int Rank>
class AdaptiveAvgPool : public Hookable {
public:
    explicit AdaptiveAvgPool(Axes output_size) : output_size_(std::move(output_size)) {}

    Tensor operator()(const Tensor& input) const {
        static constexpr decltype(&adaptive_avg_pool1d) by_rank[] = {adaptive_avg_pool1d, adaptive_avg_pool2d,
                                                                     adaptive_avg_pool3d};
        return call(input, [&](const Tensor& x) { return by_rank[Rank - 1](x, output_size_); });
    }

private:
    Axes output_size_;
};

using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

}  // namespace tenon::nn
#pragma GCC visibility pop
