// Discrete Fourier transforms of any length, in f32 and f64. Integers are taken as f32.
//
// A complex tensor has a last axis of size 2, as from PyTorch's `view_as_real`. A transform's `dim` does not count it.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::fft {

/// The direction that divides by the length. With `ortho`, both divide by its root.
enum class Norm { backward, forward, ortho };

/// Options of the transforms along one axis.
struct Options {
    /// The signal's length, to which the input is cut, or padded with zeros.
    std::optional<std::int64_t> n = {};
    std::int64_t dim = -1;
    Norm norm = Norm::backward;
};

/// From complex to complex.
Tensor fft(const Tensor& input, const Options& options = {});
Tensor ifft(const Tensor& input, const Options& options = {});

/// From a real signal to the first `n / 2 + 1` frequencies, which the others mirror.
Tensor rfft(const Tensor& input, const Options& options = {});

/// The inverse of `rfft`. An odd length has to be given as `n`.
Tensor irfft(const Tensor& input, const Options& options = {});

/// Options of the transforms along several axes.
struct AxesOptions {
    /// The signal's length along each of `dim`. -1 leaves one as it is.
    Shape s = {};
    /// By default the last two axes in the forms with 2, and else as many last ones as `s` has, or all.
    Axes dim = {};
    Norm norm = Norm::backward;
};

/// The same along several axes. The real forms halve the last of `dim`.
Tensor fft2(const Tensor& input, const AxesOptions& options = {});
Tensor ifft2(const Tensor& input, const AxesOptions& options = {});
Tensor rfft2(const Tensor& input, const AxesOptions& options = {});
Tensor irfft2(const Tensor& input, const AxesOptions& options = {});
Tensor fftn(const Tensor& input, const AxesOptions& options = {});
Tensor ifftn(const Tensor& input, const AxesOptions& options = {});
Tensor rfftn(const Tensor& input, const AxesOptions& options = {});
Tensor irfftn(const Tensor& input, const AxesOptions& options = {});

/// Moves frequency 0 to the middle of `dims`, and back. They take any tensor, so here a complex one's last axis counts.
Tensor fftshift(const Tensor& input, const Axes& dims);
Tensor ifftshift(const Tensor& input, const Axes& dims);

/// The frequencies of `fft` and of `rfft`, for `n` samples that are `d` apart.
Tensor fftfreq(std::int64_t n, double d = 1, const TensorOptions& options = {});
Tensor rfftfreq(std::int64_t n, double d = 1, const TensorOptions& options = {});

/// The complex tensor with these parts, which broadcast.
Tensor complex(const Tensor& real, const Operand& imag = 0);

/// The elementwise product of complex tensors, which broadcast.
Tensor multiply(const Tensor& a, const Tensor& b);

}  // namespace tenon::fft
#pragma GCC visibility pop
