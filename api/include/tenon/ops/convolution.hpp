// Convolution and its kin. The images that they return are channels-last in memory, which changes no index.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// The zeros at both ends of each spatial axis: `1`, `{1, 2}`, `"valid"` or `"same"`.
class Padding {
public:
    template <std::integral First, std::integral... Rest>
    Padding(First first, Rest... rest) : amounts_(first, rest...) {}

    Padding(Axes amounts) : amounts_(std::move(amounts)) {}

    /// "valid" is none. "same" keeps the input's size and needs a stride of 1; an odd zero goes at the end.
    Padding(const char* name);

    bool is_same() const { return is_same_; }
    const Axes& amounts() const { return amounts_; }

private:
    Axes amounts_ = 0;
    bool is_same_ = false;
};

/// Each list holds one value for all spatial axes, or one for each.
struct ConvFuncOptions {
    Axes stride = 1;
    Padding padding = 0;
    Axes dilation = 1;
    std::int64_t groups = 1;
};

/// `input` is `[N, C, spatial...]` or `[C, spatial...]`, `weight` is `[out, C / groups, window...]`, `bias` is `[out]`.
Tensor conv1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvFuncOptions& options = {});
Tensor conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvFuncOptions& options = {});
Tensor conv3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {}, const ConvFuncOptions& options = {});

/// The options of the convolution that is being transposed.
struct ConvTransposeFuncOptions {
    Axes stride = 1;
    Axes padding = 0;
    /// Lengthens the output at the end of each axis. It must be less than the stride or the dilation.
    Axes output_padding = 0;
    std::int64_t groups = 1;
    Axes dilation = 1;
};

/// The adjoint of a convolution, which enlarges its input by the stride. `weight` is `[C, out / groups, window...]`.
Tensor conv_transpose1d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFuncOptions& options = {});
Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFuncOptions& options = {});
Tensor conv_transpose3d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeFuncOptions& options = {});

/// Options of `local_share_conv2d`. The padding surrounds the whole image.
struct LocalShareConvFuncOptions {
    Axes stride = 1;
    Axes padding = 0;
};

/// A convolution whose output is cut into a grid of equal cells, each with its own filters. `weight` is
/// `[rows, columns, C, kh, kw, out]`, or `[groups, rows, columns, C / groups, kh, kw, out / groups]`.
Tensor local_share_conv2d(const Tensor& input, const Tensor& weight, const Tensor& bias = {},
                          const LocalShareConvFuncOptions& options = {});

/// Options of `unfold` and `fold`.
struct UnfoldOptions {
    Axes dilation = 1;
    Axes padding = 0;
    Axes stride = 1;
};

/// Copies each window of `[N, C, H, W]` into a column of `[N, C * kh * kw, windows]`. `N` may be left out.
Tensor unfold(const Tensor& input, const Axes& kernel_size, const UnfoldOptions& options = {});

/// The adjoint of `unfold`: adds each column to its window of an image of `output_size`.
Tensor fold(const Tensor& input, const Axes& output_size, const Axes& kernel_size, const UnfoldOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
