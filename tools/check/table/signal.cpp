// Fourier transforms, windows and spectrograms.
#include <tenon/ops/fft.hpp>
#include <tenon/ops/signal.hpp>

#include "../table.hpp"

namespace tenon::check {
namespace {

/// One number that is not finite would leave a whole line open.
constexpr Fill finite{.specials = Specials::none};

DType wide_dtype(Sampler& s) {
    return s.floating() == DType::f64 ? DType::f64 : DType::f32;
}

fft::Norm norm_of(Arguments& a) {
    return static_cast<fft::Norm>(a.choice("norm", {"backward", "forward", "ortho"}));
}

template <Tensor (*Function)(const Tensor&, const fft::Options&)>
Outputs along_one(Arguments& a) {
    return Function(a.input(), {a.optional_integer("n"), a.integer("dim", -1), norm_of(a)});
}

template <Tensor (*Function)(const Tensor&, const fft::AxesOptions&)>
Outputs along_several(Arguments& a) {
    return Function(a.input(), {a.integers("s", {}), a.integers("dim", {}), norm_of(a)});
}

Shape with_parts(Shape shape) {
    shape.push_back(2);
    return shape;
}

/// Returns the signal's shape, whose sides `irfft` can all take.
Shape add_signal(Sampler& s, bool is_complex, std::int64_t least_rank) {
    Shape shape = s.sizes(s.between(least_rank, 3), s.between(s.by_size(1, 100, 5000), s.by_size(30, 1000, 20'000)));
    for (std::int64_t& size : shape) size = std::max<std::int64_t>(size, 2);
    s.input("input", wide_dtype(s), is_complex ? with_parts(shape) : shape, finite);
    s.maybe("norm", s.pick({"forward", "ortho"}));
    return shape;
}

template <bool is_complex>
void sample_along_one(Sampler& s) {
    const Shape shape = add_signal(s, is_complex, 1);
    const std::int64_t axis = s.axis(shape);
    s.set("dim", s.spell(axis, shape));
    s.maybe("n", s.between(1, 2 * shape[axis]));
}

template <bool is_complex, std::int64_t least_rank>
void sample_along_several(Sampler& s) {
    const Shape shape = add_signal(s, is_complex, least_rank);
    const Axes axes = s.axes(shape);
    if (!s.maybe("dim", axes)) return;
    Shape sizes;
    for (const std::int64_t axis : axes) sizes.push_back(s.between(1, shape[axis] + 3));
    s.maybe("s", sizes);
}

void sample_shift(Sampler& s) {
    const Shape shape = s.shape(1);
    s.input("input", s.any_dtype(), shape);
    s.set("dim", s.axes(shape));
}

template <Tensor (*Function)(std::int64_t, double, const TensorOptions&)>
Outputs frequencies(Arguments& a) {
    return Function(a.integer("n"), a.real("d", 1), {.dtype = a.dtype()});
}

void sample_frequencies(Sampler& s) {
    s.set("n", s.between(1, 40));
    s.maybe("d", s.real(0.1, 3));
    s.maybe("dtype", to_string(s.floating()));
}

template <Tensor (*Function)(std::int64_t, Flag, const TensorOptions&)>
Outputs window(Arguments& a) {
    return Function(a.integer("window_length"), a.flag("periodic", true), {.dtype = a.dtype()});
}

void sample_window(Sampler& s) {
    s.set("window_length", s.between(0, s.by_size(9, 500, 5000)));
    s.maybe("periodic", false);
    s.maybe("dtype", to_string(s.floating()));
}

PadMode pad_mode(Arguments& a) {
    return a.choice("pad_mode", {"reflect", "constant"}) == 0 ? PadMode::reflect : PadMode::constant;
}

/// Frames that leave no sample out, if they are centred. Returns `n_fft`.
std::int64_t add_framing(Sampler& s) {
    const std::int64_t n_fft = s.between(4, s.by_size(9, 64, 400));
    const std::int64_t width = s.chance(0.5) ? n_fft : s.between(n_fft / 2 + 2, n_fft);
    s.set("n_fft", n_fft);
    s.set("win_length", width);
    s.maybe("hop_length", s.between(n_fft / 8 + 1, width / 2));
    if (s.chance(0.7)) s.input("window", wide_dtype(s), width, {.low = 0.5, .high = 1.5, .specials = Specials::none});
    s.maybe("normalized", true);
    return n_fft;
}

void add_waveform(Sampler& s) {
    const std::int64_t n_fft = add_framing(s);
    Shape shape = s.sizes(s.between(0, 1), s.between(1, 3));
    shape.push_back(s.between(n_fft, 3 * n_fft));
    s.input("input", wide_dtype(s), shape, finite);
    s.maybe("center", false);
    s.maybe("pad_mode", "constant");
}

Outputs call_stft(Arguments& a) {
    return stft(a.input(), a.integer("n_fft"),
                {a.optional_integer("hop_length"), a.optional_integer("win_length"), a.optional_tensor("window"),
                 a.flag("center", true), pad_mode(a), a.flag("normalized"), a.flag("onesided", true)});
}

Outputs call_istft(Arguments& a) {
    return istft(a.input(), a.integer("n_fft"),
                 {a.optional_integer("hop_length"), a.optional_integer("win_length"), a.optional_tensor("window"),
                  a.flag("center", true), a.flag("normalized"),
                  a.has("onesided") ? std::optional(a.flag("onesided")) : std::nullopt, a.optional_integer("length")});
}

void sample_istft(Sampler& s) {
    const std::int64_t n_fft = add_framing(s);
    Shape shape = s.sizes(s.between(0, 1), s.between(1, 3));
    shape.append(Shape(s.chance(0.7) ? n_fft / 2 + 1 : n_fft, s.between(2, 9), 2));
    s.input("input", wide_dtype(s), shape, finite);
    s.maybe("length", s.between(1, 3));
}

MelNorm mel_norm(Arguments& a) {
    return static_cast<MelNorm>(a.choice("norm", {"none", "slaney"}));
}

MelScale mel_scale(Arguments& a) {
    return static_cast<MelScale>(a.choice("mel_scale", {"htk", "slaney"}));
}

void add_mel_options(Sampler& s) {
    s.set("n_mels", s.between(1, 6));
    s.set("sample_rate", s.between(8000, 22050));
    s.set("f_min", s.real(0, 1500));
    s.maybe("norm", "slaney");
    s.maybe("mel_scale", "slaney");
}

Outputs call_melscale_fbanks(Arguments& a) {
    return melscale_fbanks(a.integer("n_freqs"), a.real("f_min"), a.real("f_max"), a.integer("n_mels"),
                           a.integer("sample_rate"), {mel_norm(a), mel_scale(a), a.dtype().value_or(DType::f32)});
}

Outputs call_mel_spectrogram(Arguments& a) {
    return mel_spectrogram(
        a.input(), {a.integer("sample_rate", 16000), a.integer("n_fft", 400), a.optional_integer("win_length"),
                    a.optional_integer("hop_length"), a.real("f_min", 0),
                    a.has("f_max") ? std::optional(a.real("f_max")) : std::nullopt, a.integer("pad", 0),
                    a.integer("n_mels", 128), a.optional_tensor("window"), a.real("power", 2), a.flag("normalized"),
                    a.flag("center", true), pad_mode(a), mel_norm(a), mel_scale(a)});
}

void sample_complex(Sampler& s) {
    const Shape shape = s.shape();
    s.input("real", s.floating(), shape);
    s.input("imag", s.floating(), s.broadcastable(shape));
}

void sample_multiply(Sampler& s) {
    const Shape shape = s.shape(0, 3);
    s.input("input", s.floating(), with_parts(shape));
    s.input("other", s.floating(), with_parts(s.broadcastable(shape)));
}

constexpr Row rows[] = {
    {"fft.fft", along_one<fft::fft>, sample_along_one<true>, heavy},
    {"fft.ifft", along_one<fft::ifft>, sample_along_one<true>},
    {"fft.rfft", along_one<fft::rfft>, sample_along_one<false>, heavy},
    {"fft.irfft", along_one<fft::irfft>, sample_along_one<true>},
    {"fft.fft2", along_several<fft::fft2>, sample_along_several<true, 2>},
    {"fft.ifft2", along_several<fft::ifft2>, sample_along_several<true, 2>},
    {"fft.rfft2", along_several<fft::rfft2>, sample_along_several<false, 2>},
    {"fft.irfft2", along_several<fft::irfft2>, sample_along_several<true, 2>},
    {"fft.fftn", along_several<fft::fftn>, sample_along_several<true, 1>},
    {"fft.ifftn", along_several<fft::ifftn>, sample_along_several<true, 1>},
    {"fft.rfftn", along_several<fft::rfftn>, sample_along_several<false, 1>},
    {"fft.irfftn", along_several<fft::irfftn>, sample_along_several<true, 1>},
    {"fft.fftshift", [](Arguments& a) -> Outputs { return fft::fftshift(a.input(), a.integers("dim")); }, sample_shift},
    {"fft.ifftshift", [](Arguments& a) -> Outputs { return fft::ifftshift(a.input(), a.integers("dim")); },
     sample_shift},
    {"fft.fftfreq", frequencies<fft::fftfreq>, sample_frequencies},
    {"fft.rfftfreq", frequencies<fft::rfftfreq>, sample_frequencies},
    {"complex", [](Arguments& a) -> Outputs { return fft::complex(a.tensor("real"), a.operand("imag")); },
     sample_complex},
    {"fft.multiply", [](Arguments& a) -> Outputs { return fft::multiply(a.input(), a.tensor("other")); },
     sample_multiply},
    {"hann_window", window<hann_window>, sample_window},
    {"hamming_window", window<hamming_window>, sample_window},
    {"stft", call_stft,
     [](Sampler& s) {
         add_waveform(s);
         s.maybe("onesided", false);
     }},
    {"istft", call_istft, sample_istft, checks_values},
    {"melscale_fbanks", call_melscale_fbanks,
     [](Sampler& s) {
         add_mel_options(s);
         s.set("n_freqs", s.between(1, 40));
         s.set("f_max", s.real(2000, 4000));
     }},
    {"mel_spectrogram", call_mel_spectrogram,
     [](Sampler& s) {
         add_waveform(s);
         add_mel_options(s);
         s.maybe("pad", s.between(1, 3));
         s.maybe("power", 3);
     }},
};

}  // namespace

List<Row> signal_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
