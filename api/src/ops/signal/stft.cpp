// Windows, and the short-time Fourier transform with its inverse.
#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/fft.hpp>
#include <tenon/ops/signal.hpp>

#include <numbers>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

/// `edge` at both ends and 1 in the middle. As a squared sine, it keeps its digits where it is small.
Tensor raised_cosine(const char* name, std::int64_t length, bool periodic, double edge, const TensorOptions& options) {
    const DType dtype = options.dtype.value_or(DType::f32);
    if (length < 0 || !is_floating(dtype)) fail(name, ": there is no window of ", length, " samples in ", dtype);
    if (length <= 1) return ones(length, options);
    const std::int64_t period = periodic ? length : length - 1;
    const Tensor steps = arange(length, {.dtype = compute_type(dtype), .device = options.device});
    const Tensor wave = sin(minimum(steps, period - steps) * (std::numbers::pi / static_cast<double>(period)));
    return (edge + (1 - edge) * wave * wave).to(dtype).requires_grad_(options.requires_grad);
}

Tensor add_frames(const Tensor& frames, std::int64_t hop, std::int64_t samples);

/// `[..., samples]` as `[..., frames, size]`, whose rows start `hop` apart. Unless it is recorded, it is a view.
Tensor cut_frames(const Tensor& signal, std::int64_t size, std::int64_t hop) {
    const std::int64_t samples = signal.size(-1);
    Shape shape = signal.shape();
    shape.back() = (samples - size) / hop + 1;
    shape.push_back(size);
    Strides strides = signal.strides();
    strides.insert(strides.size() - 1, strides.back() * std::min(hop, samples));
    return record(Tensor(signal.array().view(shape, strides)), {.name = "stft", .inputs = {signal}},
                  [hop, samples](const Saved&, const Tensor& grad) { return Grads{add_frames(grad, hop, samples)}; });
}

/// The adjoint of `cut_frames`. Each step adds a piece of every frame, or if that takes fewer steps one whole frame.
Tensor add_frames(const Tensor& frames, std::int64_t hop, std::int64_t samples) {
    const std::int64_t count = frames.size(-2), size = frames.size(-1);
    Shape shape = frames.shape().part(0, frames.dim() - 1);
    shape.back() = samples;
    const Tensor signal = zeros(shape, {.dtype = frames.dtype(), .device = frames.device()});
    const Tensor places = cut_frames(signal, size, hop), values = frames.detach();
    const std::int64_t pieces = (size - 1) / hop + 1, axis = pieces <= count ? -1 : -2, width = axis == -1 ? hop : 1;
    for (std::int64_t step = 0; step < std::min(pieces, count); ++step)
        places.slice(axis, step * width, (step + 1) * width) += values.slice(axis, step * width, (step + 1) * width);
    return record(signal, {.name = "istft", .inputs = {frames}},
                  [size, hop](const Saved&, const Tensor& grad) { return Grads{cut_frames(grad, size, hop)}; });
}

/// The settings that both directions share, checked.
struct Framing {
    template <class Options>
    Framing(const Tensor& input, std::int64_t n_fft, const Options& options)
        : hop(options.hop_length.value_or(n_fft / 4)),
          width(options.win_length.value_or(n_fft)),
          margin(options.center ? n_fft / 2 : 0),
          norm(options.normalized ? fft::Norm::ortho : fft::Norm::backward),
          window(options.window) {
        settle(input, n_fft);
    }

    void settle(const Tensor& input, std::int64_t n_fft) {
        if (!is_floating(input.dtype())) fail("the input must be floating, but is ", input.array().layout());
        if (n_fft < 1 || hop < 1) fail("n_fft and hop_length must be positive, but are ", n_fft, " and ", hop);
        if (width < 1 || width > n_fft) fail("win_length must be from 1 to n_fft, ", n_fft, ", but is ", width);
        if (!window.defined()) window = ones(width, {.dtype = input.dtype(), .device = input.device()});
        if (window.shape() != Shape(width))
            fail("the window has shape ", window.shape(), ", but win_length is ", width);
        window = internal::autocast_up(window);
        if (width < n_fft) window = pad(window, {(n_fft - width) / 2, (n_fft - width + 1) / 2});
    }

    std::int64_t hop;
    std::int64_t width;
    std::int64_t margin;
    fft::Norm norm;
    /// Of `n_fft` samples.
    Tensor window;
};

}  // namespace

Tensor hann_window(std::int64_t length, Flag periodic, const TensorOptions& options) {
    return raised_cosine("hann_window", length, periodic, 0, options);
}

Tensor hamming_window(std::int64_t length, Flag periodic, const TensorOptions& options) {
    return raised_cosine("hamming_window", length, periodic, 0.08, options);
}

Tensor stft(const Tensor& input, std::int64_t n_fft, const StftOptions& options) {
    return named("stft", [&] {
        const Framing framing(input, n_fft, options);
        if (input.dim() == 0 || input.size(-1) + 2 * framing.margin < n_fft)
            fail("the signals of shape ", input.shape(), " are shorter than n_fft, which is ", n_fft);
        Tensor signal = internal::autocast_up(input);
        if (options.center) signal = pad(signal, {framing.margin, framing.margin}, {.mode = options.pad_mode});
        const Tensor frames = cut_frames(signal, n_fft, framing.hop) * framing.window;
        const fft::Options scaled{.norm = framing.norm};
        return (options.onesided ? fft::rfft(frames, scaled) : fft::fft(fft::complex(frames), scaled))
            .transpose(-2, -3);
    });
}

Tensor istft(const Tensor& input, std::int64_t n_fft, const IstftOptions& options) {
    return named("istft", [&] {
        const Framing framing(input, n_fft, options);
        if (input.dim() < 3 || input.size(-1) != 2 || input.size(-2) == 0)
            fail("shape ", input.shape(), " is not [..., frequencies, frames, 2] with at least one frame");
        const std::int64_t frequencies = options.onesided.value_or(input.size(-3) != n_fft) ? n_fft / 2 + 1 : n_fft;
        if (input.size(-3) != frequencies)
            fail("n_fft = ", n_fft, " needs ", frequencies, " frequencies, but the shape is ", input.shape());
        if (framing.hop > framing.width) fail("hop_length ", framing.hop, " is more than win_length ", framing.width);

        const std::int64_t count = input.size(-2), samples = n_fft + framing.hop * (count - 1);
        const std::int64_t length = options.length.value_or(samples - 2 * framing.margin);
        if (length < 1) fail("the result of shape ", input.shape(), " would have ", length, " samples");
        const auto overlapped = [&](const Tensor& frames) {
            return add_frames(frames, framing.hop, samples).slice(-1, framing.margin, framing.margin + length);
        };
        const Tensor envelope = overlapped((framing.window * framing.window).expand({count, n_fft}));
        if (min(envelope.detach()).item() < 1e-11)
            fail("the windows are 0 at some sample, which is then lost; overlap them more, or use `center`");
        const Tensor frames = fft::irfft(input.transpose(-2, -3), {.n = n_fft, .norm = framing.norm});
        const Tensor signal = overlapped(frames * framing.window) / envelope;
        return signal.size(-1) < length ? pad(signal, {0, length - signal.size(-1)}) : signal;
    });
}

}  // namespace tenon
