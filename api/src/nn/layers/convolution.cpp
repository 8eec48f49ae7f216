#include <tenon/nn/convolution.hpp>

#include "nn/initial_values.hpp"
#include "ops/window.hpp"

namespace tenon::nn {
namespace {

using internal::checked_per_axis;
using internal::initial_values;

void check_channels(std::int64_t inputs, std::int64_t outputs, std::int64_t groups) {
    if (inputs < 0 || outputs < 0 || groups < 1 || inputs % groups != 0 || outputs % groups != 0)
        fail(inputs, " input and ", outputs, " output channels cannot form groups=", groups);
}

/// PyTorch counts all axes but the first, for a transposed convolution too.
std::int64_t fan_in(const Shape& weight) {
    return weight.part(1, weight.size()).numel();
}

Parameter initial_filters(Shape shape, const Axes& kernel_size, int rank) {
    shape.append(checked_per_axis("kernel_size", kernel_size, rank, 1));
    return Parameter(initial_values(shape, fan_in(shape)).channels_last());
}

/// A convolution's padding as `pad` takes it, the last axis first.
Shape both_ends(const ConvFuncOptions& options, const Shape& weight) {
    const std::int64_t rank = std::ssize(weight) - 2;
    const Axes amounts = checked_per_axis("padding", options.padding.amounts(), rank, 0);
    const Axes dilation = checked_per_axis("dilation", options.dilation, rank, 1);
    if (options.padding.is_same() && options.stride.numel() != 1)
        fail("padding \"same\" needs a stride of 1, but that is ", options.stride);
    Shape ends;
    for (std::int64_t axis = rank; axis-- > 0;) {
        const std::int64_t total =
            options.padding.is_same() ? dilation[axis] * (weight[axis + 2] - 1) : 2 * amounts[axis];
        ends.append(Shape(total / 2, total - total / 2));
    }
    return ends;
}

Axes output_padding_for(const Shape& input, const Shape& output, const Shape& weight,
                        const ConvTransposeFuncOptions& options) {
    const std::int64_t rank = std::ssize(weight) - 2;
    if (std::ssize(input) <= rank || (std::ssize(output) != rank && output.size() != input.size()))
        fail("output_size ", output, " does not fit the input ", input);
    const Axes stride = checked_per_axis("stride", options.stride, rank, 1);
    const Axes padding = checked_per_axis("padding", options.padding, rank, 0);
    const Axes dilation = checked_per_axis("dilation", options.dilation, rank, 1);
    Axes extra;
    for (std::int64_t axis = 0; axis < rank; ++axis) {
        const std::int64_t least =
            (input[axis - rank] - 1) * stride[axis] - 2 * padding[axis] + dilation[axis] * (weight[axis + 2] - 1) + 1;
        extra.push_back(output[axis - rank] - least);
        if (extra.back() < 0 || extra.back() >= stride[axis])
            fail("output_size ", output, " cannot be had from the input ", input, ", which gives ", least, " to ",
                 least + stride[axis] - 1, " along spatial axis ", axis);
    }
    return extra;
}

constexpr decltype(&conv_transpose1d) transposed_by_rank[] = {conv_transpose1d, conv_transpose2d, conv_transpose3d};

}  // namespace

template <int Rank>
Conv<Rank>::Conv(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size,
                 const ConvOptions& options)
    : options_{options.stride, options.padding, options.dilation, options.groups}, padding_mode_(options.padding_mode) {
    named(text_of("Conv", Rank, "d"), [&] {
        const InitScope scope({options.dtype, options.device});
        check_channels(in_channels, out_channels, options.groups);
        weight = initial_filters({out_channels, in_channels / options.groups}, kernel_size, Rank);
        if (options.bias) bias = Parameter(initial_values(out_channels, fan_in(weight.shape())));
    });
}

template <int Rank>
Tensor Conv<Rank>::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return with_weight(x, weight); });
}

template <int Rank>
Tensor Conv<Rank>::with_weight(const Tensor& input, const Tensor& other_weight) const {
    constexpr decltype(&conv1d) by_rank[] = {conv1d, conv2d, conv3d};
    if (padding_mode_ == PadMode::constant) return by_rank[Rank - 1](input, other_weight, bias, options_);
    const Tensor padded = pad(input, both_ends(options_, other_weight.shape()), {.mode = padding_mode_});
    return by_rank[Rank - 1](padded, other_weight, bias, {options_.stride, 0, options_.dilation, options_.groups});
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size,
                                   const ConvTransposeOptions& options)
    : options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {
    named(text_of("ConvTranspose", Rank, "d"), [&] {
        const InitScope scope({options.dtype, options.device});
        check_channels(in_channels, out_channels, options.groups);
        weight = initial_filters({in_channels, out_channels / options.groups}, kernel_size, Rank);
        if (options.bias) bias = Parameter(initial_values(out_channels, fan_in(weight.shape())));
    });
}

template <int Rank>
Tensor ConvTranspose<Rank>::operator()(const Tensor& input) const {
    return call(input, [&](const Tensor& x) { return with_weight(x, weight); });
}

template <int Rank>
Tensor ConvTranspose<Rank>::with_weight(const Tensor& input, const Tensor& other_weight) const {
    return transposed_by_rank[Rank - 1](input, other_weight, bias, options_);
}

template <int Rank>
Tensor ConvTranspose<Rank>::operator()(const Tensor& input, const Shape& output_size) const {
    return call(input, [&](const Tensor& x) {
        ConvTransposeFuncOptions options = options_;
        options.output_padding = output_padding_for(x.shape(), output_size, weight.shape(), options);
        return transposed_by_rank[Rank - 1](x, weight, bias, options);
    });
}

template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

LocalShareConv2d::LocalShareConv2d(std::int64_t in_channels, std::int64_t out_channels, const Axes& kernel_size,
                                   const Axes& grid, const LocalShareConvOptions& options)
    : options_{options.stride, options.padding} {
    named("LocalShareConv2d", [&] {
        const InitScope scope({options.dtype, options.device});
        check_channels(in_channels, out_channels, options.groups);
        Shape filter = in_channels / options.groups;
        filter.append(checked_per_axis("kernel_size", kernel_size, 2, 1));
        Shape shape = checked_per_axis("grid", grid, 2, 1);
        if (options.groups > 1) shape.insert(0, options.groups);
        shape.append(filter);
        shape.push_back(out_channels / options.groups);
        weight = Parameter(initial_values(shape, filter.numel()));
        if (options.bias) bias = Parameter(initial_values(out_channels, filter.numel()));
    });
}

}  // namespace tenon::nn
