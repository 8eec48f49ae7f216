// Forward transforms of complex signals of any length. A `Value` is some Lanes of T, for a signal in each lane, or T
// itself, for one signal that is spread over the lanes.
#pragma once

#include "mixed_radix.hpp"

namespace tenon::onednn {

/// The length of the MixedRadix transforms that one of `size` takes. With a large prime factor it becomes a convolution
/// (Bluestein's method).
inline std::int64_t working_size(std::int64_t size) {
    if (without_factors_up_to(largest_radix, size) == 1) return size;
    std::int64_t quarter = (size + 1) / 2;
    while (without_factors_up_to(5, quarter) != 1) ++quarter;
    return 4 * quarter;
}

template <class T, class Value>
class ComplexTransform {
public:
    using Complex = std::complex<Value>;

    /// The lanes that each signal takes up. They must divide the working size.
    static constexpr int spread = std::is_same_v<T, Value> ? Lanes<T>::count : 1;

    explicit ComplexTransform(std::int64_t size)
        : size_(size), working_(working_size(size)), radix_(working_ / spread) {
        for (std::int64_t at = 0; spread > 1 && at < working_ / spread; ++at) {
            Lanes<T> real, imag;
            for (int lane = 0; lane < spread; ++lane) {
                const std::complex<T> root = root_of_unity<T>(lane * at, working_);
                real.parts[0][lane] = root.real();
                imag.parts[0][lane] = root.imag();
            }
            joining_.emplace_back(real, imag);
        }
        if (working_ != size_) prepare_convolution();
    }

    std::int64_t size() const { return size_; }

    /// Both arrays have room for the working size, and `from` is overwritten.
    void operator()(Complex* from, Complex* to) const {
        if (working_ == size_) return transform(from, to);
        for (std::int64_t at = 0; at < size_; ++at) to[at] = times(from[at], chirp_[at]);
        std::fill(to + size_, to + working_, Complex(0, 0));
        transform(to, from);
        for (std::int64_t at = 0; at < working_; ++at) from[at] = std::conj(times(from[at], filter_[at]));
        transform(from, to);
        for (std::int64_t at = 0; at < size_; ++at) to[at] = times(std::conj(to[at]), chirp_[at]);
    }

private:
    using Wide = std::complex<Lanes<T>>;

    void prepare_convolution() {
        std::vector<Complex> filter(working_, Complex(0, 0)), spectrum(working_);
        for (std::int64_t at = 0; at < size_; ++at) {
            chirp_.push_back(root_of_unity<T>(at * at % (2 * size_), 2 * size_));
            filter[at] = filter[(working_ - at) % working_] = Complex(chirp_[at].real(), -chirp_[at].imag());
        }
        transform(filter.data(), spectrum.data());
        const auto scaled = [&](double part) { return static_cast<T>(part / static_cast<double>(working_)); };
        for (const Complex& each : spectrum) filter_.emplace_back(scaled(each.real()), scaled(each.imag()));
    }

    void transform(Complex* from, Complex* to) const {
        if constexpr (spread == 1) {
            radix_(from, to);
        } else {
            // Lane l takes the samples l, l + spread and so on, and one more butterfly joins the lanes' transforms.
            Wide *dealt = reinterpret_cast<Wide*>(to), *parts = reinterpret_cast<Wide*>(from);
            const std::int64_t length = working_ / spread;
            for (std::int64_t at = 0; at < length; ++at) dealt[at] = deal(from + at * spread);
            radix_(dealt, parts);
            for (std::int64_t at = 0; at < length; ++at) join(parts[at] * joining_[at], to + at, length);
        }
    }

    static Wide deal(const std::complex<T>* x) {
        using Vector = typename Lanes<T>::Vector;
        if constexpr (Lanes<T>::count == 2) {
            return {Vector{x[0].real(), x[1].real()}, Vector{x[0].imag(), x[1].imag()}};
        } else {
            return {Vector{x[0].real(), x[1].real(), x[2].real(), x[3].real()},
                    Vector{x[0].imag(), x[1].imag(), x[2].imag(), x[3].imag()}};
        }
    }

    static void join(Wide parts, std::complex<T>* to, std::int64_t step) {
        const auto lane = [&](int at) { return std::complex<T>(parts.real().parts[0][at], parts.imag().parts[0][at]); };
        if constexpr (Lanes<T>::count == 2) {
            to[0] = lane(0) + lane(1);
            to[step] = lane(0) - lane(1);
        } else {
            const std::complex<T> even = lane(0) + lane(2), odd = lane(1) + lane(3);
            const std::complex<T> near = lane(0) - lane(2), far = lane(1) - lane(3), turned(far.imag(), -far.real());
            to[0] = even + odd;
            to[step] = near + turned;
            to[2 * step] = even - odd;
            to[3 * step] = near - turned;
        }
    }

    std::int64_t size_;
    std::int64_t working_;
    MixedRadix<T, std::conditional_t<spread == 1, Value, Lanes<T>>> radix_;
    std::vector<Wide> joining_;
    std::vector<std::complex<T>> chirp_;
    std::vector<std::complex<T>> filter_;
};

}  // namespace tenon::onednn
