// `fft`, in f64: by halving for a power of two, and else as a convolution of such a length (Bluestein's method).
#include <bit>
#include <complex>
#include <numbers>

#include "kernels.hpp"

namespace tenon::reference {
namespace {

using Complex = std::complex<double>;
using Signal = std::vector<Complex>;

/// The point that lies `step` of `steps` round the unit circle, clockwise.
Complex root_of_unity(std::size_t step, std::size_t steps) {
    return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps));
}

Signal transform_by_halving(Signal x) {
    const std::size_t half = x.size() / 2;
    Signal next(x.size());
    // x holds `count` interleaved transforms, each of which joins two of the round before.
    for (std::size_t count = half; count > 0; count /= 2, x.swap(next)) {
        for (std::size_t start = 0; start < half; start += count) {
            const Complex twiddle = root_of_unity(start, x.size());
            for (std::size_t at = start; at < start + count; ++at) {
                const Complex even = x[start + at], odd = x[start + at + count] * twiddle;
                next[at] = even + odd;
                next[at + half] = even - odd;
            }
        }
    }
    return x;
}

Signal transform(Signal x) {
    const std::size_t n = x.size(), padded = std::bit_ceil(2 * n);
    if (std::has_single_bit(n)) return transform_by_halving(std::move(x));
    Signal chirp(n), filter(padded);
    for (std::size_t at = 0; at < n; ++at) {
        chirp[at] = root_of_unity(at * at % (2 * n), 2 * n);
        filter[at] = filter[(padded - at) % padded] = std::conj(chirp[at]);
        x[at] *= chirp[at];
    }
    x.resize(padded);
    x = transform_by_halving(x);
    filter = transform_by_halving(filter);
    for (std::size_t at = 0; at < padded; ++at) x[at] = std::conj(x[at] * filter[at]);
    x = transform_by_halving(x);
    x.resize(n);
    for (std::size_t at = 0; at < n; ++at) x[at] = std::conj(x[at]) * chirp[at] / static_cast<double>(padded);
    return x;
}

class FourierPlan : public Plan {
public:
    explicit FourierPlan(const Problem& problem)
        : input_(problem.input(0)),
          output_(problem.output(0)),
          axis_(problem.integer("axis")),
          size_(problem.integer("size")),
          scale_(problem.real("scale")),
          is_inverse_(problem.integer("inverse") != 0) {
        Dims axes(std::max(input_.rank(), output_.rank()) - 1);
        std::iota(axes.begin(), axes.end(), 0);
        lines_ = Loop{input_.shape, {input_.strides, output_.strides}}.over(axes).without({axis_});
    }

    void run(const Launch& launch) const override {
        for (std::int64_t line = 0; line < lines_.count(); ++line) {
            Signal x = read_line(launch.input(0), lines_.offset(0, line));
            // The inverse transform is the forward one, read backwards.
            x = transform(std::move(x));
            if (is_inverse_) std::reverse(x.begin() + 1, x.end());
            write_line(x, launch.output(0), lines_.offset(1, line));
        }
    }

private:
    Signal read_line(const std::byte* data, std::int64_t start) const {
        Signal x(size_);
        const bool is_half = output_.rank() < input_.rank();
        for (std::int64_t at = 0; at < input_.shape[axis_]; ++at) {
            const std::int64_t offset = start + at * input_.strides[axis_];
            x[at] = load_element<double>(input_.dtype, data, offset);
            if (input_.rank() < output_.rank() || (is_half && 2 * at % size_ == 0)) continue;
            x[at].imag(load_element<double>(input_.dtype, data, offset + input_.strides.back()));
            if (is_half) x[size_ - at] = std::conj(x[at]);
        }
        return x;
    }

    void write_line(const Signal& x, std::byte* data, std::int64_t start) const {
        for (std::int64_t at = 0; at < output_.shape[axis_]; ++at) {
            const std::int64_t offset = start + at * output_.strides[axis_];
            store_element(output_.dtype, data, offset, x[at].real() * scale_);
            if (output_.rank() < input_.rank()) continue;
            const bool is_real = input_.rank() < output_.rank() && 2 * at % size_ == 0;
            store_element(output_.dtype, data, offset + output_.strides.back(), is_real ? 0 : x[at].imag() * scale_);
        }
    }

    TensorInfo input_;
    TensorInfo output_;
    std::int64_t axis_;
    std::int64_t size_;
    double scale_;
    bool is_inverse_;
    Loop lines_;
};

}  // namespace

std::unique_ptr<Plan> prepare_fourier(const Problem& problem) {
    return prepare_as<FourierPlan>(problem);
}

}  // namespace tenon::reference
