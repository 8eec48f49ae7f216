#include "gradients.hpp"

#include <tenon/ops.hpp>

#include <cmath>
#include <list>
#include <unordered_set>

namespace tenon::internal {
namespace {

/// The most elements that are gathered for one reduction, unless one tensor has more.
constexpr std::int64_t packed_elements = std::int64_t{1} << 23;

/// The sum of the powers of all magnitudes, or the largest. One launch writes them side by side, and one reduces them.
Tensor reduce_together(List<Tensor> gradients, std::int64_t count, DType dtype, double power) {
    const Tensor packed = empty(count, {.dtype = dtype, .device = gradients[0].device()});
    const Array exponent = Array::immediate(power);
    std::list<Array> places;
    std::int64_t start = 0;
    MapBatch maps;
    for (const Tensor& gradient : gradients) {
        const Strides strides = Layout::ordered_like(dtype, gradient.shape(), gradient.array().layout())->strides();
        const Array& place = places.emplace_back(packed.array().view(gradient.shape(), strides, start));
        start += gradient.numel();
        if (power == 2) {
            maps.add(dtype, {gradient}, [](Value x) { return x * x; }, {place});
        } else if (power == 1 || std::isinf(power)) {
            maps.add(dtype, {gradient}, [](Value x) { return abs(x); }, {place});
        } else {
            maps.add(dtype, {gradient, exponent}, [](Value x, Value p) { return pow(abs(x), p); }, {place});
        }
    }
    maps.run();
    return std::isinf(power) ? amax(packed) : sum(packed);
}

}  // namespace

Tensors gradients_of(const Tensors& parameters) {
    Tensors gradients;
    std::unordered_set<const void*> seen;
    for (const Tensor& parameter : parameters) {
        const Tensor& grad = parameter.grad();
        if (grad.defined() && grad.numel() > 0 && seen.insert(grad.internal_state().get()).second)
            gradients.push_back(grad);
    }
    return gradients;
}

Tensor joint_norm(const Tensors& gradients, double power) {
    if (gradients.empty()) return zeros({});
    const auto is_f64 = [](const Tensor& gradient) { return gradient.dtype() == DType::f64; };
    const DType dtype = std::any_of(gradients.begin(), gradients.end(), is_f64) ? DType::f64 : DType::f32;
    Tensor total;
    for (std::size_t first = 0, last = 0; first < gradients.size(); first = last) {
        std::int64_t count = 0;
        do {
            count += gradients[last++].numel();
        } while (last < gradients.size() && gradients[last].device() == gradients[first].device() &&
                 count + gradients[last].numel() <= packed_elements);
        const Tensor part =
            reduce_together({&gradients[first], last - first}, count, dtype, power).to(gradients[0].device());
        total = !total.defined() ? part : std::isinf(power) ? maximum(total, part) : total + part;
    }
    if (power == 2) return sqrt(total);
    return std::isinf(power) ? total : pow(total, 1 / power);
}

void update_gradients(const Tensors& gradients, const Array& operand, const expression::Formula& formula) {
    std::list<Array> copies{operand};
    MapBatch maps;
    for (const Tensor& gradient : gradients) {
        const auto is_usable = [&](const Array& copy) {
            return copy.is_immediate() || copy.device() == gradient.device();
        };
        auto local = std::find_if(copies.begin(), copies.end(), is_usable);
        if (local == copies.end()) local = copies.insert(local, transfer(operand, gradient.device()));
        maps.add(formula.program(gradient.dtype()), {gradient, *local}, {gradient});
    }
    maps.run();
}

}  // namespace tenon::internal
