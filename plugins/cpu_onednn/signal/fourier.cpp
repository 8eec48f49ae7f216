// `fft`, bound by its butterflies. Neighbouring lines are copied into the lanes of a vector and transformed
// together, unless they are few or long. A real signal of even length counts as a complex one of half that.
#include <list>
#include <mutex>
#include <utility>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"
#include "transforms.hpp"

namespace tenon::onednn {
namespace {

/// From this working size on, a line in each lane no longer fits the second-level cache.
constexpr std::int64_t long_line = 1 << 14;

/// A short line costs less than the calls around it, so several vectors of them go at once if there are many.
constexpr std::int64_t short_line = 16;
constexpr std::int64_t many_lines = 8;

/// What the transforms of one length need.
template <class T, class Value>
struct Tables {
    Tables(std::int64_t size, bool is_packed) : transform(size) {
        for (std::int64_t at = 0; is_packed && 2 * at <= size; ++at)
            unpacking.push_back(root_of_unity<T>(size + 2 * at, 4 * size));
    }

    /// The most recently used are kept here and not in plans, of which there can be thousands.
    static std::shared_ptr<const Tables> of(std::int64_t size, bool is_packed) {
        constexpr std::size_t capacity = 8;
        static auto* const mutex = new std::mutex;
        static auto* const recent = new std::list<std::shared_ptr<const Tables>>;
        const std::lock_guard lock(*mutex);
        auto found = std::find_if(recent->begin(), recent->end(), [&](const auto& each) {
            return each->transform.size() == size && each->unpacking.empty() != is_packed;
        });
        if (found == recent->end()) found = recent->insert(found, std::make_shared<Tables>(size, is_packed));
        recent->splice(recent->begin(), *recent, found);
        if (recent->size() > capacity) recent->pop_back();
        return recent->front();
    }

    ComplexTransform<T, Value> transform;
    /// What takes the difference of two mirrored frequencies of a packed signal to the share of its odd samples.
    std::vector<std::complex<T>> unpacking;
};

/// One operand's lines.
struct Side {
    Side(const TensorInfo& tensor, std::int64_t axis, bool is_complex)
        : length(tensor.shape[axis]),
          along(tensor.strides[axis]),
          parts(is_complex ? 2 : 1),
          between(tensor.strides.back()) {}

    std::int64_t length;
    std::int64_t along;
    /// The numbers in an element, and their distance.
    std::int64_t parts;
    std::int64_t between;
    /// From one line to its neighbour.
    std::int64_t across = 0;
};

/// A problem, whatever its dtype.
struct Lines {
    explicit Lines(const Problem& problem)
        : is_real(problem.integer("real") != 0),
          is_inverse(problem.integer("inverse") != 0),
          size(problem.integer("size")),
          is_packed(is_real && size % 2 == 0),
          complex_size(is_packed ? size / 2 : size),
          scale(problem.real("scale")),
          input(problem.input(0), problem.integer("axis"), !is_real || is_inverse),
          output(problem.output(0), problem.integer("axis"), !is_real || !is_inverse) {
        const TensorInfo from = problem.input(0), to = problem.output(0);
        Dims axes(std::max(from.rank(), to.rank()) - 1);
        std::iota(axes.begin(), axes.end(), 0);
        others = Loop{from.shape, {from.strides, to.strides}}.over(axes).without({problem.integer("axis")}).coalesced();
        // Lanes go along the innermost axis, unless that would leave many of them empty.
        if (const auto longest = std::ranges::max_element(others.shape); others.shape.back() < many_lines) {
            Dims order(others.rank());
            std::iota(order.begin(), order.end(), 0);
            std::swap(order[longest - others.shape.begin()], order.back());
            others = others.over(order);
        }
        input.across = others.strides[0].back();
        output.across = others.strides[1].back();
    }

    bool is_real;
    bool is_inverse;
    std::int64_t size;
    bool is_packed;
    std::int64_t complex_size;
    double scale;
    Side input;
    Side output;
    /// Over the input and the output.
    Loop others;
};

template <class T, class Value>
class FourierPlan : public Plan {
public:
    FourierPlan(const Lines& lines, int available_threads)
        : lines_(lines), groups_(lines.others), room_(round_up(working_size(lines.complex_size) + 1, 8)) {
        tile_axis(groups_, groups_.rank() - 1, width);
        const double bytes = 16.0 * sizeof(Complex) * static_cast<double>(room_ * groups_.count());
        threads_ = groups_.count() > 1 ? threads_for(bytes, available_threads) : 1;
    }

    std::size_t workspace_size() const override { return busy_threads() * 2 * room_ * sizeof(Complex); }

    void run(const Launch& launch) const override {
        const auto shared = Tables<T, Value>::of(lines_.complex_size, lines_.is_packed);
        parallel(threads_, [&](int part) {
            if (part >= busy_threads()) return;
            Complex* const buffer = launch.workspace<Complex>() + 2 * room_ * part;
            const Range range = share(groups_.count(), part, busy_threads());
            Cursor<2> cursor(groups_, range.begin);
            for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
                const std::int64_t count =
                    std::min(width, lines_.others.shape.back() - cursor.inner_coordinate(0) * width);
                if (count < width || (lines_.is_real && !lines_.is_packed)) std::fill_n(buffer, room_, Complex(0, 0));
                const T* from = launch.input<T>(0) + cursor.offset(0);
                for_each_block(lines_.input, buffer,
                               [&](T* block, Steps steps, std::int64_t offset, Steps own_steps, std::int64_t rows) {
                                   copy_(block, steps, from + offset, own_steps, rows, count);
                               });
                Complex* const result = transform(*shared, buffer, buffer + room_);
                T* to = launch.output<T>(0) + cursor.offset(1);
                for_each_block(lines_.output, result,
                               [&](T* block, Steps steps, std::int64_t offset, Steps own_steps, std::int64_t rows) {
                                   copy_(to + offset, own_steps, block, steps, rows, count);
                               });
            }
        });
    }

private:
    using Complex = std::complex<Value>;
    static constexpr std::int64_t width = sizeof(Complex) / (2 * sizeof(T));

    std::int64_t busy_threads() const { return std::min<std::int64_t>(threads_, groups_.count()); }

    /// Pairs blocks of a buffer with blocks of an operand. Their rows are numbers, and their columns lines.
    template <class Visit>
    void for_each_block(const Side& side, Complex* buffer, const Visit& visit) const {
        T* numbers = reinterpret_cast<T*>(buffer);
        if (side.parts == 2 && side.along == 2 * side.between)
            return visit(numbers, {width, 1}, 0, {side.between, side.across}, 2 * side.length);
        const std::int64_t step = side.parts == 1 && lines_.is_packed ? width : 2 * width;
        for (std::int64_t part = 0; part < side.parts; ++part)
            visit(numbers + part * width, {step, 1}, part * side.between, {side.along, side.across}, side.length);
    }

    /// From `x` to the array that is returned, which is `x` or `y`. The inverse is the forward transform between two
    /// conjugations.
    Complex* transform(const Tables<T, Value>& tables, Complex* x, Complex* y) const {
        const std::int64_t n = lines_.complex_size;
        if (lines_.is_inverse && lines_.is_packed) {
            pack(tables, x, y);
            std::swap(x, y);
        } else if (lines_.is_inverse && lines_.is_real) {
            x[0].imag(0);
            for (std::int64_t at = 1; 2 * at < n; ++at) x[n - at] = std::exchange(x[at], std::conj(x[at]));
        } else if (lines_.is_inverse) {
            for (std::int64_t at = 0; at < n; ++at) x[at] = std::conj(x[at]);
        }
        tables.transform(x, y);
        if (lines_.is_packed && !lines_.is_inverse) return unpack(tables, y, x);
        if (lines_.is_real && !lines_.is_inverse) y[0].imag(0);
        if (lines_.scale == 1 && !lines_.is_inverse) return y;
        const Value real = static_cast<T>(lines_.scale), imag = lines_.is_inverse ? -real : real;
        for (std::int64_t at = 0; at < n; ++at) y[at] = {y[at].real() * real, y[at].imag() * imag};
        return y;
    }

    /// From the spectrum of the packed signal to the scaled half of the real one's.
    Complex* unpack(const Tables<T, Value>& tables, const Complex* packed, Complex* half) const {
        const std::int64_t n = lines_.complex_size;
        const Value scale = static_cast<T>(lines_.scale), halved = static_cast<T>(lines_.scale / 2);
        half[0] = {(packed[0].real() + packed[0].imag()) * scale, 0};
        half[n] = {(packed[0].real() - packed[0].imag()) * scale, 0};
        for (std::int64_t at = 1; 2 * at <= n; ++at) {
            const Complex own = packed[at] * halved, mirrored = std::conj(packed[n - at]) * halved;
            const Complex even = own + mirrored, odd = times(own - mirrored, tables.unpacking[at]);
            half[at] = even + odd;
            half[n - at] = std::conj(even - odd);
        }
        return half;
    }

    /// The other way, without scaling, and conjugated.
    void pack(const Tables<T, Value>& tables, const Complex* half, Complex* packed) const {
        const std::int64_t n = lines_.complex_size;
        packed[0] = {half[0].real() + half[n].real(), half[n].real() - half[0].real()};
        for (std::int64_t at = 1; 2 * at <= n; ++at) {
            const Complex own = std::conj(half[at]), mirrored = half[n - at];
            const Complex even = own + mirrored, odd = times(own - mirrored, tables.unpacking[at]);
            packed[at] = even + odd;
            packed[n - at] = std::conj(even - odd);
        }
    }

    Lines lines_;
    /// A group is `width` neighbouring lines.
    Loop groups_;
    /// The elements of each of a thread's two buffers.
    std::int64_t room_;
    int threads_;
    CopyBlock copy_ = block_copier(sizeof(T));
};

template <class T>
std::unique_ptr<Plan> prepare_in(const Problem& problem) {
    const Lines lines(problem);
    const std::int64_t working = working_size(lines.complex_size);
    if (working <= short_line && lines.others.shape.back() >= many_lines)
        return std::make_unique<FourierPlan<T, Lanes<T, 4>>>(lines, problem.thread_count());
    const bool is_alone = working >= long_line || lines.others.shape.back() < Lanes<T>::count;
    if (is_alone && working % Lanes<T>::count == 0)
        return std::make_unique<FourierPlan<T, T>>(lines, problem.thread_count());
    return std::make_unique<FourierPlan<T, Lanes<T>>>(lines, problem.thread_count());
}

}  // namespace

std::unique_ptr<Plan> prepare_fourier(const Problem& problem) {
    return problem.input(0).dtype == DType::f32 ? prepare_in<float>(problem) : prepare_in<double>(problem);
}

}  // namespace tenon::onednn
