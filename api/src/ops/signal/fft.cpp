#include <tenon/ops.hpp>
#include <tenon/ops/fft.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon::fft {
namespace {

/// One transform along an axis. If it is real, so is its input, or the output of an inverse one.
struct Transform {
    bool is_real;
    bool is_inverse;
    std::int64_t axis = 0;
    std::int64_t size = 0;
    double scale = 1;

    bool takes_complex() const { return !is_real || is_inverse; }
    std::int64_t input_size() const { return is_real && is_inverse ? size / 2 + 1 : size; }
};

/// Without the axis of a complex number's parts.
Shape complex_shape(const Shape& shape) {
    if (shape.empty() || shape.back() != 2)
        fail("a complex tensor has a last axis of size 2, but the shape is ", shape, "; fft::complex makes one");
    return shape.part(0, shape.size() - 1);
}

Layouts fft_shape_rule(const Signature& signature) {
    const Layout& x = signature.input(0);
    const Attributes& given = signature.attributes;
    const Transform t{given.integer("real") != 0, given.integer("inverse") != 0, given.integer("axis"),
                      given.integer("size"), given.real("scale")};
    if (x.dtype() != DType::f32 && x.dtype() != DType::f64) fail("the input must be f32 or f64, but is ", x);
    Shape shape = t.takes_complex() ? complex_shape(x.shape()) : x.shape();
    if (t.size < 1 || t.axis < 0 || t.axis >= std::ssize(shape) || shape[t.axis] != t.input_size())
        fail("axis ", t.axis, " of ", x, " does not fit a signal of length ", t.size);
    shape[t.axis] = t.takes_complex() ? t.size : t.size / 2 + 1;
    if (!t.is_real || !t.is_inverse) shape.push_back(2);
    return {Layout::contiguous(x.dtype(), shape)};
}

const Op& fft_op = define_op({.name = "fft", .shape_rule = fft_shape_rule});

/// How many frequencies of the whole spectrum each one of its first `half` stands for.
Tensor multiplicities(const Tensor& half, const Transform& t) {
    const Tensor frequencies = arange(half.size(t.axis), {.device = half.device()});
    const Tensor counts = where((frequencies == 0) | (2 * frequencies == t.size), 1, 2);
    return counts.to(half.dtype()).reshape(internal::along_axis(half.dim(), t.axis, half.size(t.axis)));
}

Tensor run(const Tensor& x, const Transform& t) {
    const Attributes attributes{
        {"real", t.is_real}, {"inverse", t.is_inverse}, {"axis", t.axis}, {"size", t.size}, {"scale", t.scale}};
    Transform adjoint = t;
    adjoint.is_inverse = !t.is_inverse;
    return record(internal::run(fft_op, {x}, attributes), {.name = "fft", .inputs = {x}},
                  [adjoint](const Saved&, const Tensor& grad) {
                      if (!adjoint.is_real) return Grads{run(grad, adjoint)};
                      if (adjoint.is_inverse) return Grads{run(grad / multiplicities(grad, adjoint), adjoint)};
                      const Tensor half = run(grad, adjoint);
                      return Grads{half * multiplicities(half, adjoint)};
                  });
}

/// Cut, or padded with zeros, at the end of an axis.
Tensor resized(const Tensor& x, std::int64_t axis, std::int64_t size) {
    if (size <= x.size(axis)) return size == x.size(axis) ? x : x.slice(axis, 0, size);
    Shape padding = Shape::filled(2 * (x.dim() - axis), 0);
    padding.back() = size - x.size(axis);
    return pad(x, padding);
}

/// The transforms in the order of their axes, of which only the last can be real. `usual_count` is the number of axes
/// if none are given, or 0 for all.
std::vector<Transform> steps_of(const Shape& shape, const Transform& kind, const AxesOptions& options,
                                std::int64_t usual_count) {
    if (usual_count == 0) usual_count = std::ssize(options.s.empty() ? shape : options.s);
    Axes dims = options.dim;
    for (std::int64_t dim = -usual_count; dim < 0 && options.dim.empty(); ++dim) dims.push_back(dim);
    if (shape.empty()) fail("a single number has no axis to transform");
    if (!options.s.empty() && options.s.size() != dims.size()) fail("there are sizes ", options.s, " for axes ", dims);

    std::vector<Transform> steps;
    for (std::size_t at = 0; at < dims.size(); ++at) {
        const std::int64_t rank = std::ssize(shape), axis = dims[at] < 0 ? dims[at] + rank : dims[at];
        const bool is_repeated = std::ranges::count(steps, axis, &Transform::axis) > 0;
        if (axis < 0 || axis >= rank || is_repeated) fail(dims, " are not distinct axes of a signal of shape ", shape);
        Transform t{kind.is_real && at + 1 == dims.size(), kind.is_inverse, axis};
        const bool is_given = !options.s.empty() && options.s[at] != -1;
        t.size = is_given ? options.s[at] : t.is_real && t.is_inverse ? 2 * (shape[axis] - 1) : shape[axis];
        if (t.size < 1) fail("the length is ", t.size, " along axis ", dims[at], " of a signal of shape ", shape);
        if (options.norm == Norm::ortho) t.scale = 1 / std::sqrt(t.size);
        if (options.norm == (t.is_inverse ? Norm::backward : Norm::forward)) t.scale = 1 / static_cast<double>(t.size);
        steps.push_back(t);
    }
    return steps;
}

Tensor transform(const char* name, const Tensor& input, const Transform& kind, const AxesOptions& options,
                 std::int64_t usual_count) {
    return named(name, [&] {
        Tensor x = input.to(internal::autocast_up(floating_result_type({input})));
        std::vector<Transform> steps =
            steps_of(kind.takes_complex() ? complex_shape(x.shape()) : x.shape(), kind, options, usual_count);
        if (!kind.is_inverse) std::ranges::reverse(steps);
        // What a later step would cut off need not be transformed.
        for (const Transform& t : steps) x = resized(x, t.axis, std::min(t.input_size(), x.size(t.axis)));
        for (const Transform& t : steps) x = run(resized(x, t.axis, t.input_size()), t);
        return x;
    });
}

Tensor transform(const char* name, const Tensor& input, const Transform& kind, const Options& options) {
    if (options.n && *options.n < 1) fail(name, ": n must be positive, but is ", *options.n);
    return transform(name, input, kind, {options.n.value_or(-1), options.dim, options.norm}, 1);
}

constexpr Transform complex_forward{.is_real = false, .is_inverse = false};
constexpr Transform complex_inverse{.is_real = false, .is_inverse = true};
constexpr Transform real_forward{.is_real = true, .is_inverse = false};
constexpr Transform real_inverse{.is_real = true, .is_inverse = true};

Tensor shift_by_half(const char* name, const Tensor& input, const Axes& dims, std::int64_t direction) {
    if (dims.empty() || input.dim() == 0) fail(name, ": ", dims, " names no axis of shape ", input.shape());
    Shape shifts;
    for (const std::int64_t dim : dims)
        shifts.push_back(direction * (input.size(internal::wrap_axis(name, dim, input.shape())) / 2));
    return roll(input, shifts, dims);
}

/// The first `count` frequencies, of which those from `first_negative` on are negative.
Tensor frequencies(const char* name, std::int64_t n, double d, std::int64_t count, std::int64_t first_negative,
                   const TensorOptions& options) {
    const DType dtype = options.dtype.value_or(DType::f32);
    if (n < 0 || !is_floating(dtype)) fail(name, ": there are no frequencies of ", n, " samples in ", dtype);
    const Tensor steps = arange(count, {.device = options.device});
    const Tensor cycles = where(steps < first_negative, steps, steps - n).to(compute_type(dtype));
    return (cycles / (static_cast<double>(n) * d)).to(dtype).requires_grad_(options.requires_grad);
}

Layouts product_layouts(const Signature& signature) {
    const Layout &a = signature.input(0), &b = signature.input(1);
    if (a.dtype() != b.dtype()) fail(a, " and ", b, " differ in dtype");
    Shape shape = broadcast_shapes(complex_shape(a.shape()), complex_shape(b.shape()));
    shape.push_back(2);
    return {Layout::contiguous(a.dtype(), shape)};
}

void decompose_product(const Call& call) {
    const Tensors x = unbind(internal::input(call, 0), -1), y = unbind(internal::input(call, 1), -1),
                  z = unbind(internal::output(call, 0), -1);
    const Array sign = Array::immediate(std::int64_t{call.attributes.integer("conjugate") != 0 ? -1 : 1});
    map_elements(z[0].dtype(), {x[0], x[1], y[0], y[1], sign},
                 [](Value p, Value q, Value r, Value s, Value turn) {
                     return Values{p * r - q * (turn * s), p * (turn * s) + q * r};
                 },
                 {z[0], z[1]});
}

const Op& product_op =
    define_op({.name = "complex_product", .shape_rule = product_layouts, .decompose = decompose_product});

/// `a` times `b` or its conjugate.
Tensor complex_product(const Tensor& a, const Tensor& b, bool conjugates) {
    const DType dtype = result_type({a, b});
    return record(internal::run(product_op, {a.detach().to(dtype), b.detach().to(dtype)}, {{"conjugate", conjugates}}),
                  {.name = "fft::multiply", .inputs = {a, b}, .saved = {a, b}},
                  [conjugates](const Saved& saved, const Tensor& grad) {
                      const auto [first, second] = conjugates ? std::pair(saved[0], grad) : std::pair(grad, saved[0]);
                      return Grads{saved.needs(0) ? complex_product(grad, saved[1], !conjugates) : Tensor(),
                                   saved.needs(1) ? complex_product(first, second, true) : Tensor()};
                  });
}

}  // namespace

Tensor fft(const Tensor& input, const Options& options) {
    return transform("fft::fft", input, complex_forward, options);
}

Tensor ifft(const Tensor& input, const Options& options) {
    return transform("fft::ifft", input, complex_inverse, options);
}

Tensor rfft(const Tensor& input, const Options& options) {
    return transform("fft::rfft", input, real_forward, options);
}

Tensor irfft(const Tensor& input, const Options& options) {
    return transform("fft::irfft", input, real_inverse, options);
}

Tensor fft2(const Tensor& input, const AxesOptions& options) {
    return transform("fft::fft2", input, complex_forward, options, 2);
}

Tensor ifft2(const Tensor& input, const AxesOptions& options) {
    return transform("fft::ifft2", input, complex_inverse, options, 2);
}

Tensor rfft2(const Tensor& input, const AxesOptions& options) {
    return transform("fft::rfft2", input, real_forward, options, 2);
}

Tensor irfft2(const Tensor& input, const AxesOptions& options) {
    return transform("fft::irfft2", input, real_inverse, options, 2);
}

Tensor fftn(const Tensor& input, const AxesOptions& options) {
    return transform("fft::fftn", input, complex_forward, options, 0);
}

Tensor ifftn(const Tensor& input, const AxesOptions& options) {
    return transform("fft::ifftn", input, complex_inverse, options, 0);
}

Tensor rfftn(const Tensor& input, const AxesOptions& options) {
    return transform("fft::rfftn", input, real_forward, options, 0);
}

Tensor irfftn(const Tensor& input, const AxesOptions& options) {
    return transform("fft::irfftn", input, real_inverse, options, 0);
}

Tensor fftshift(const Tensor& input, const Axes& dims) {
    return shift_by_half("fft::fftshift", input, dims, 1);
}

Tensor ifftshift(const Tensor& input, const Axes& dims) {
    return shift_by_half("fft::ifftshift", input, dims, -1);
}

Tensor fftfreq(std::int64_t n, double d, const TensorOptions& options) {
    return frequencies("fft::fftfreq", n, d, n, (n + 1) / 2, options);
}

Tensor rfftfreq(std::int64_t n, double d, const TensorOptions& options) {
    return frequencies("fft::rfftfreq", n, d, n / 2 + 1, n + 1, options);
}

Tensor complex(const Tensor& real, const Operand& imag) {
    return named("fft::complex", [&] {
        const Tensor x = real.to(floating_result_type({real, imag})), y = internal::scalar_like(imag, x);
        Shape shape = broadcast_shapes(x.shape(), y.shape());
        shape.push_back(2);
        const Tensor result = empty(shape, {promote_types(x.dtype(), y.dtype()), x.device()});
        const Tensors parts = unbind(result, -1);
        map_elements(result.dtype(), {x, y}, [](Value a, Value b) { return Values{a, b}; }, {parts[0], parts[1]});
        return record(result, {.name = "fft::complex", .inputs = {x, y}},
                      [](const Saved&, const Tensor& grad) { return Grads{grad.select(-1, 0), grad.select(-1, 1)}; });
    });
}

Tensor multiply(const Tensor& a, const Tensor& b) {
    return named("fft::multiply", [&] { return complex_product(a, b, false); });
}

}  // namespace tenon::fft
