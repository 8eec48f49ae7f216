#include "promotion.hpp"

#include <tenon/ops/create.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

namespace tenon {

using internal::kind_of;

DType promote_types(DType a, DType b) {
    if (a == b) return a;
    if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
    if (is_unsigned(a) != is_unsigned(b)) {
        if (a == DType::u64 || b == DType::u64) fail("no dtype holds both ", a, " and ", b, "; convert one with to()");
        return integer_type(std::max(traits_of(a).digits, traits_of(b).digits), true);
    }
    if (size_of(a) == size_of(b)) return DType::f32;  // bf16 and f16
    return size_of(a) > size_of(b) ? a : b;
}

DType result_type(List<TensorRef> operands) {
    // Tensors with axes outrank 0-d tensors, which outrank numbers, but a higher kind of dtype counts before all that.
    int best_say = -1;
    DType result = DType::boolean;
    for (const TensorRef operand : operands) {
        if (!operand->defined()) continue;
        const bool is_number = operand->array().is_immediate();
        const DType dtype = is_number && operand->dtype() == DType::f64 ? DType::f32 : operand->dtype();
        const int say = 3 * kind_of(dtype) + (is_number ? 0 : operand->dim() == 0 ? 1 : 2);
        if (say >= best_say) result = say == best_say ? promote_types(result, dtype) : dtype;
        best_say = std::max(best_say, say);
    }
    if (best_say < 0) fail("this tensor is undefined");
    return result;
}

DType floating_result_type(List<TensorRef> operands) {
    const DType dtype = result_type(operands);
    return is_floating(dtype) ? dtype : DType::f32;
}

namespace internal {
namespace {

Scalar number_in(const Tensor& immediate) {
    return is_floating(immediate.dtype()) ? Scalar(immediate.item<double>()) : Scalar(immediate.item<std::int64_t>());
}

}  // namespace

void require_representable(Scalar value, DType dtype) {
    if (is_floating(dtype)) {
        std::uint64_t stored = 0;
        store_element(dtype, &stored, 0, value.as<double>());
        if (std::isfinite(value.as<double>()) && std::isinf(load_element<double>(dtype, &stored)))
            fail(value, " does not fit in ", dtype);
    }
    if (kind_of(dtype) != 1 || (size_of(dtype) == 8 && value.dtype() != DType::f64)) return;
    const double limit = std::ldexp(1.0, traits_of(dtype).digits);
    const auto number = value.as<double>();
    if (!(number < limit && number >= static_cast<double>(lowest_whole(dtype))))
        fail(value, " does not fit in ", dtype);
}

void require_numbers_fit(const char* op, List<TensorRef> operands, DType dtype) {
    for (const TensorRef operand : operands) {
        if (!operand->defined() || !operand->array().is_immediate()) continue;
        named(op, [&] { require_representable(number_in(*operand), dtype); });
    }
}

void reject_bool(const char* op, List<TensorRef> operands) {
    for (const TensorRef operand : operands) {
        if (operand->dtype() == DType::boolean) fail(op, ": it does not take bool; use the logical functions, or to()");
    }
}

Tensor scalar_like(const Operand& value, const Tensor& model) {
    const Tensor& tensor = value.tensor();
    if (!tensor.array().is_immediate()) return tensor.dim() == 0 ? tensor.to(model.device()).to(model.dtype()) : tensor;
    return full({}, number_in(tensor), {.dtype = model.dtype(), .device = model.device()});
}

}  // namespace internal
}  // namespace tenon
