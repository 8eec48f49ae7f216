// Fourier transforms and their windows. A signal's last axis has its real part, and perhaps its imaginary one.
#include <tenon/ops/fft.hpp>

#include <numbers>

#include "operators.hpp"

namespace tenon::onnx {
namespace {

Tensor transformed(const Tensor& signal, const fft::Options& options, bool is_inverse, bool is_one_sided) {
    const Tensor x = widened(signal);
    if (is_one_sided && !is_inverse && x.size(-1) != 1) fail("a one-sided transform needs a real signal");
    if (is_one_sided && !is_inverse) return fft::rfft(x.select(-1, 0), options).to(signal.dtype());
    const Tensor complex = x.size(-1) == 1 ? fft::complex(x.select(-1, 0)) : x;
    if (is_one_sided) return fft::irfft(complex, options).unsqueeze(-1).to(signal.dtype());
    return (is_inverse ? fft::ifft : fft::fft)(complex, options).to(signal.dtype());
}

Results discrete(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int axis = wrapped(node.version() < 20 ? node.integer("axis", 1) : node.integer_of(2, -2), x.dim());
    return transformed(x, {node.has_input(1) ? std::optional(node.integer_of(1)) : std::nullopt, axis},
                       node.integer("inverse", 0) != 0, node.integer("onesided", 0) != 0);
}

Results short_time(const OnnxNode& node) {
    const Tensor x = node.input(0).dim() == 2 ? node.input(0).unsqueeze(2) : node.input(0),
                 window = node.optional_input(2);
    const Int step = checked(node.integer_of(1), 1, "the step");
    const Int length = checked(node.integer_of(3, window.defined() ? window.numel() : x.size(1)), 1, "the length");
    const Tensor starts = arange(0, x.size(1) - length + 1, step, {.device = x.device()});
    const Tensor frames = x[{Slice(), starts.unsqueeze(1) + positions(length, x)}];
    return transformed(window.defined() ? frames * window.unsqueeze(1) : frames, {.dim = 2}, false,
                       node.integer("onesided", 1) != 0);
}

/// `first - second cos(x) + third cos(2 x)`.
Tensor cosine_window(const OnnxNode& node, double first, double second, double third) {
    const Int size = node.integer_of(0), period = node.integer("periodic", 1) != 0 ? size : size - 1;
    const Tensor angles =
        arange(size, {DType::f64, node.device()}) * (2 * std::numbers::pi / static_cast<double>(period));
    return (first - second * cos(angles) + third * cos(2 * angles)).to(dtype_in(node, "output_datatype", DType::f32));
}

Results hamming(const OnnxNode& node) {
    if (node.version() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(node, node.real("alpha", 0.54), node.real("beta", 0.46), 0);
}

constexpr Operator rows[] = {
    {"BlackmanWindow", 17, [](N n) -> Results { return cosine_window(n, 0.42, 0.5, 0.08); }},
    {"DFT", 17, discrete},
    {"HammingWindow", 17, hamming},
    {"HannWindow", 17, [](N n) -> Results { return cosine_window(n, 0.5, 0.5, 0); }},
    {"STFT", 17, short_time, {.settings = {2}}},
};

}  // namespace

const Family signal_operators = rows;

}  // namespace tenon::onnx
