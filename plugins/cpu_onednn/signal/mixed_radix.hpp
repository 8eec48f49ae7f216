// A transform of signals in lanes. KissFFT takes the length's factors up to 5. Its butterflies for larger primes are
// slow and cannot be shared between threads, so those are done here.
#pragma once

#include <kissfft/kissfft.hh>

#include <cstdint>
#include <numbers>

#include "lanes.hpp"

namespace tenon::onednn {

/// The point that lies `step` of `steps` round the unit circle, clockwise.
template <class T>
std::complex<T> root_of_unity(std::int64_t step, std::int64_t steps) {
    return std::complex<T>(
        std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps)));
}

/// Without the standard operator's search for infinities.
template <class Value, class T>
std::complex<Value> times(std::complex<Value> a, std::complex<T> b) {
    const Value real = b.real(), imag = b.imag();
    return {a.real() * real - a.imag() * imag, a.real() * imag + a.imag() * real};
}

inline std::int64_t without_factors_up_to(std::int64_t largest, std::int64_t size) {
    for (std::int64_t factor = 2; factor <= largest; ++factor) {
        while (size % factor == 0) size /= factor;
    }
    return size;
}

/// A butterfly's time for each element grows with its prime.
inline constexpr std::int64_t largest_radix = 61;

template <class T, class Value>
class MixedRadix {
public:
    using Complex = std::complex<Value>;

    /// `size` has no prime factor above `largest_radix`.
    explicit MixedRadix(std::int64_t size) : smooth_(size / without_factors_up_to(5, size)), library_(smooth_, false) {
        for (std::int64_t prime = 7; size > smooth_; prime += 2) {
            for (; size / smooth_ % prime == 0; size /= prime) stages_.emplace_back(prime, size / prime);
        }
    }

    /// Reads every `step`th element of `from`.
    void operator()(const Complex* from, Complex* to, std::size_t level = 0, std::int64_t step = 1) const {
        if (level == stages_.size()) {
            if (smooth_ == 1) return static_cast<void>(*to = *from);
            return library_.transform(from, to, 0, 1, step);
        }
        const Stage& stage = stages_[level];
        for (std::int64_t part = 0; part < stage.prime; ++part)
            (*this)(from + part * step, to + part * stage.length, level + 1, step * stage.prime);
        for (std::int64_t at = 0; at < stage.length; ++at) stage.join(to + at, at);
    }

private:
    /// Makes one transform of `prime` others, each of `length`.
    struct Stage {
        Stage(std::int64_t prime, std::int64_t length) : prime(prime), length(length) {
            for (std::int64_t at = 0; at < length * prime; ++at)
                twiddles.push_back(root_of_unity<T>(at / prime * (at % prime), length * prime));
            for (std::int64_t row = 1; 2 * row < prime; ++row) {
                for (std::int64_t column = 1; 2 * column < prime; ++column) {
                    const std::complex<T> root = root_of_unity<T>(row * column % prime, prime);
                    roots.emplace_back(root.real(), root.imag());
                }
            }
        }

        /// Mirrored inputs meet conjugate roots, and so do mirrored outputs, which leaves a quarter of the products.
        void join(Complex* x, std::int64_t frequency) const {
            const std::int64_t half = prime / 2;
            const std::complex<T>* turns = twiddles.data() + frequency * prime;
            struct {
                Value sum_real, sum_imag, gap_real, gap_imag;
            } pairs[largest_radix / 2];
            const Complex first = x[0];
            Complex total = first;
            for (std::int64_t at = 1; at <= half; ++at) {
                const Complex a = times(x[at * length], turns[at]),
                              b = times(x[(prime - at) * length], turns[prime - at]);
                pairs[at - 1] = {a.real() + b.real(), a.imag() + b.imag(), a.real() - b.real(), a.imag() - b.imag()};
                total += a + b;
            }
            x[0] = total;
            const std::complex<Lanes<T>>* root = roots.data();
            for (std::int64_t at = 1; at <= half; ++at) {
                Value even_real = first.real(), even_imag = first.imag(), odd_real = 0, odd_imag = 0;
                for (std::int64_t other = 0; other < half; ++other, ++root) {
                    const Value cosine = root->real().parts[0], sine = root->imag().parts[0];
                    even_real += pairs[other].sum_real * cosine;
                    even_imag += pairs[other].sum_imag * cosine;
                    odd_real -= pairs[other].gap_imag * sine;
                    odd_imag += pairs[other].gap_real * sine;
                }
                x[at * length] = {even_real + odd_real, even_imag + odd_imag};
                x[(prime - at) * length] = {even_real - odd_real, even_imag - odd_imag};
            }
        }

        std::int64_t prime;
        std::int64_t length;
        std::vector<std::complex<T>> twiddles;
        std::vector<std::complex<Lanes<T>>> roots;
    };

    std::int64_t smooth_;
    kissfft<Value> library_;
    std::vector<Stage> stages_;
};

}  // namespace tenon::onednn
