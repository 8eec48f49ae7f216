// The layers of convolution and its kin.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/convolution.hpp>
#include <tenon/ops/shape.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// Options of Conv: those of `conv2d`, and whether there is a bias.
struct ConvOptions {
    Axes stride = 1;
    Padding padding = 0;
    Axes dilation = 1;
    std::int64_t groups = 1;
    bool bias = true;
    /// `constant` is PyTorch's "zeros".
    PadMode padding_mode = PadMode::constant;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// A convolution over `Rank` spatial axes. Its weight is channels-last in memory.
template <int Rank>
class Conv : public Hookable {
public:
    Conv(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size, const ConvOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)

private:
    ConvFuncOptions options_;
    PadMode padding_mode_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

/// Options of ConvTranspose: those of `conv_transpose2d`, and whether there is a bias.
struct ConvTransposeOptions {
    Axes stride = 1;
    Axes padding = 0;
    Axes output_padding = 0;
    std::int64_t groups = 1;
    bool bias = true;
    Axes dilation = 1;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// A transposed convolution over `Rank` spatial axes. Its weight is channels-last in memory.
template <int Rank>
class ConvTranspose : public Hookable {
public:
    /// Its weight has the outputs along axis 1.
    static constexpr bool is_transposed = true;

    ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size,
                  const ConvTransposeOptions& options = {});
    Tensor operator()(const Tensor& input) const;

    /// Chooses the `output_padding` that gives these spatial sizes. A whole shape may be given.
    Tensor operator()(const Tensor& input, const Shape& output_size) const;

    /// The same with another weight, and without the hooks.
    Tensor with_weight(const Tensor& input, const Tensor& other_weight) const;

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)

private:
    ConvTransposeFuncOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

/// Options of LocalShareConv2d. The weight has an axis for the groups only if there are several.
struct LocalShareConvOptions {
    Axes stride = 1;
    Axes padding = 0;
    std::int64_t groups = 1;
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// `local_share_conv2d` as a layer, with `grid` rows and columns of cells. Each one's filters start as Conv2d's do.
class LocalShareConv2d : public Hookable {
public:
    LocalShareConv2d(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size, const Axes& grid,
                     const LocalShareConvOptions& options = {});
    Tensor operator()(const Tensor& input) const {
        return call(input, [&](const Tensor& x) { return local_share_conv2d(x, weight, bias, options_); });
    }

    Parameter weight;
    Parameter bias;
    TENON_MEMBERS(weight, bias)

private:
    LocalShareConvFuncOptions options_;
};

/// `unfold` as a layer.
class Unfold : public Hookable {
public:
    explicit Unfold(Axes kernel_size, UnfoldOptions options = {})
        : kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

    Tensor operator()(const Tensor& input) const {
        return call(input, [&](const Tensor& x) { return unfold(x, kernel_size_, options_); });
    }

private:
    Axes kernel_size_;
    UnfoldOptions options_;
};

/// `fold` as a layer.
class Fold : public Hookable {
public:
    Fold(Axes output_size, Axes kernel_size, UnfoldOptions options = {})
        : output_size_(std::move(output_size)), kernel_size_(std::move(kernel_size)), options_(std::move(options)) {}

    Tensor operator()(const Tensor& input) const {
        return call(input, [&](const Tensor& x) { return fold(x, output_size_, kernel_size_, options_); });
    }

private:
    Axes output_size_;
    Axes kernel_size_;
    UnfoldOptions options_;
};

}  // namespace tenon::nn
#pragma GCC visibility pop
