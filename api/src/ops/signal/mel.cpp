// Mel filters and spectrograms, as torchaudio defines them.
#include <tenon/autocast.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/signal.hpp>

#include <cmath>

#include "tensor/promotion.hpp"

namespace tenon {
namespace {

// Slaney's scale is linear up to its knee, and from there takes 27 mels for a factor of 6.4.
constexpr double knee_hertz = 1000;
constexpr double knee_mels = 15;

double to_mels(double hertz, MelScale scale) {
    if (scale == MelScale::htk) return 2595 * std::log10(1 + hertz / 700);
    if (hertz < knee_hertz) return hertz / knee_hertz * knee_mels;
    return knee_mels + 27 * std::log(hertz / knee_hertz) / std::log(6.4);
}

double to_hertz(double mels, MelScale scale) {
    if (scale == MelScale::htk) return 700 * (std::pow(10, mels / 2595) - 1);
    return knee_hertz * (mels < knee_mels ? mels / knee_mels : std::pow(6.4, (mels - knee_mels) / 27));
}

}  // namespace

Tensor melscale_fbanks(std::int64_t n_freqs, double f_min, double f_max, std::int64_t n_mels, std::int64_t sample_rate,
                       const MelFilterOptions& options) {
    return named("melscale_fbanks", [&] {
        if (n_freqs < 1 || n_mels < 1 || sample_rate < 1)
            fail("n_freqs, n_mels and sample_rate must be positive, but are ", Shape(n_freqs, n_mels, sample_rate));
        if (!(0 <= f_min && f_min < f_max)) fail("f_min and f_max must ascend from 0, but are ", f_min, " and ", f_max);
        if (!is_floating(options.dtype)) fail("the dtype must be floating, but is ", options.dtype);

        // On the host in f64, because the filters' sides are small differences of large frequencies.
        const double low = to_mels(f_min, options.mel_scale), high = to_mels(f_max, options.mel_scale);
        const auto corner = [&](std::int64_t at) {
            return to_hertz(std::lerp(low, high, static_cast<double>(at) / (n_mels + 1)), options.mel_scale);
        };
        const double spacing = std::floor(sample_rate / 2.0) / std::max<std::int64_t>(n_freqs - 1, 1);
        std::vector<std::byte> filters(Layout::contiguous(options.dtype, {n_freqs, n_mels})->extent_bytes());
        for (std::int64_t mel = 0; mel < n_mels; ++mel) {
            const double start = corner(mel), peak = corner(mel + 1), end = corner(mel + 2);
            const double height = options.norm == MelNorm::slaney ? 2 / (end - start) : 1;
            for (std::int64_t at = 0; at < n_freqs && at * spacing < end; ++at) {
                if (at * spacing <= start) continue;
                const double share =
                    std::min((at * spacing - start) / (peak - start), (end - at * spacing) / (end - peak));
                store_element(options.dtype, filters.data(), at * n_mels + mel, height * share);
            }
        }
        return from_host(filters.data(), options.dtype, {n_freqs, n_mels}, {.device = options.device});
    });
}

Tensor mel_spectrogram(const Tensor& waveform, const MelSpectrogramOptions& options) {
    return named("mel_spectrogram", [&] {
        if (!is_floating(waveform.dtype())) fail("the waveform must be floating, but is ", waveform.array().layout());
        if (!(options.power > 0)) fail("power must be positive, but is ", options.power);
        const Tensor signal = internal::autocast_up(waveform);
        // Powers span more than 16 bits can hold.
        const Autocast as_given(std::nullopt);
        const std::int64_t width = options.win_length.value_or(options.n_fft);
        const Tensor window = options.window.defined()
                                  ? options.window
                                  : hann_window(width, true, {.dtype = signal.dtype(), .device = signal.device()});
        const Tensor spectra = stft(options.pad > 0 ? pad(signal, {options.pad, options.pad}) : signal, options.n_fft,
                                    {.hop_length = options.hop_length.value_or(width / 2),
                                     .win_length = width,
                                     .window = options.normalized ? window / norm(window) : window,
                                     .center = options.center,
                                     .pad_mode = options.pad_mode})
                                   .transpose(-2, -3);
        const Tensor powers =
            options.power == 2 ? sum(spectra * spectra, -1) : pow(norm(spectra, 2, -1), options.power);
        const Tensor filters = melscale_fbanks(
            powers.size(-1), options.f_min, options.f_max.value_or(std::floor(options.sample_rate / 2.0)),
            options.n_mels, options.sample_rate, {options.norm, options.mel_scale, powers.dtype(), powers.device()});
        return matmul(powers, filters).transpose(-1, -2);
    });
}

}  // namespace tenon
