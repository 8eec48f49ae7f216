// Windows and spectrograms. A complex tensor has a last axis of size 2, as in <tenon/ops/fft.hpp>.
#pragma once

#include <tenon/ops/shape.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Raised cosines. A periodic window is the symmetric one of one more sample, without its last.
Tensor hann_window(std::int64_t length, Flag periodic = true, const TensorOptions& options = {});
Tensor hamming_window(std::int64_t length, Flag periodic = true, const TensorOptions& options = {});

/// Options of `stft`.
struct StftOptions {
    /// By default a quarter of `n_fft`.
    std::optional<std::int64_t> hop_length = {};
    /// By default `n_fft`. A shorter window is centred in the frame.
    std::optional<std::int64_t> win_length = {};
    /// `[win_length]`; ones if left out.
    Tensor window = {};
    /// Pads both ends by `n_fft / 2`, so that frame t is centred on sample `t * hop_length`.
    bool center = true;
    PadMode pad_mode = PadMode::reflect;
    /// Divides by the root of `n_fft`.
    bool normalized = false;
    /// Leaves out the frequencies above `n_fft / 2`, which mirror the others.
    bool onesided = true;
};

/// The short-time Fourier transform of real signals: from `[..., samples]` to `[..., frequencies, frames, 2]`.
Tensor stft(const Tensor& input, std::int64_t n_fft, const StftOptions& options = {});

/// Options of `istft`, as in `StftOptions`.
struct IstftOptions {
    std::optional<std::int64_t> hop_length = {};
    std::optional<std::int64_t> win_length = {};
    Tensor window = {};
    bool center = true;
    bool normalized = false;
    /// By default, whether the input has fewer than `n_fft` frequencies.
    std::optional<bool> onesided = {};
    /// The samples to which the result is cut, or padded with zeros.
    std::optional<std::int64_t> length = {};
};

/// The real signal whose `stft` is nearest to the input. It reads a value, to throw if the windows leave a sample out.
Tensor istft(const Tensor& input, std::int64_t n_fft, const IstftOptions& options = {});

/// HTK's scale is logarithmic throughout, and Slaney's is linear below 1 kHz.
enum class MelScale { htk, slaney };

/// With `slaney`, each filter has an area of 1 in place of a peak of 1.
enum class MelNorm { none, slaney };

/// Options of `melscale_fbanks`.
struct MelFilterOptions {
    MelNorm norm = MelNorm::none;
    MelScale mel_scale = MelScale::htk;
    DType dtype = DType::f32;
    std::optional<Device> device = {};
};

/// torchaudio's triangular filters, `[n_freqs, n_mels]`, for frequencies from 0 to half of the sample rate.
Tensor melscale_fbanks(std::int64_t n_freqs, double f_min, double f_max, std::int64_t n_mels, std::int64_t sample_rate,
                       const MelFilterOptions& options = {});

/// Options of `mel_spectrogram`, which are those of torchaudio's `MelSpectrogram`.
struct MelSpectrogramOptions {
    std::int64_t sample_rate = 16000;
    std::int64_t n_fft = 400;
    /// By default `n_fft`.
    std::optional<std::int64_t> win_length = {};
    /// By default half of `win_length`.
    std::optional<std::int64_t> hop_length = {};
    double f_min = 0;
    /// By default half of the sample rate.
    std::optional<double> f_max = {};
    /// Zeros at both ends of the signal.
    std::int64_t pad = 0;
    std::int64_t n_mels = 128;
    /// `[win_length]`; a periodic Hann window if left out.
    Tensor window = {};
    /// The exponent of the magnitudes.
    double power = 2;
    /// Divides the magnitudes by the window's norm.
    bool normalized = false;
    bool center = true;
    PadMode pad_mode = PadMode::reflect;
    MelNorm norm = MelNorm::none;
    MelScale mel_scale = MelScale::htk;
};

/// From `[..., samples]` to `[..., n_mels, frames]`.
Tensor mel_spectrogram(const Tensor& waveform, const MelSpectrogramOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
