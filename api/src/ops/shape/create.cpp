#include <tenon/ops/create.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "array/lineage.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using expression::position;

Device device_of(const TensorOptions& options) {
    return options.device ? *options.device : current_device();
}

/// Allocates a tensor, lets `fill` write it, and only then makes it a leaf.
template <class Fill>
Tensor create(const char* name, const Shape& shape, DType otherwise, const TensorOptions& options, Fill&& fill) {
    return named(name, [&] {
        Tensor result(Array::empty(Layout::contiguous(options.dtype.value_or(otherwise), shape), device_of(options)));
        fill(result);
        return result.requires_grad_(options.requires_grad);
    });
}

Tensor filled(const char* name, const Shape& shape, Scalar value, DType otherwise, const TensorOptions& options) {
    return create(name, shape, otherwise, options, [&](const Tensor& result) { result.fill_(value); });
}

std::int64_t range_length(Scalar start, Scalar end, Scalar step, bool is_integral) {
    const double length = std::ceil((end.as<double>() - start.as<double>()) / step.as<double>());
    if (!(length >= 0 && length < 0x1p62)) fail("arange: cannot go from ", start, " to ", end, " in steps of ", step);
    if (!is_integral) return static_cast<std::int64_t>(length);
    __extension__ using Wide = __int128;
    const Wide distance = Wide{end.as<std::int64_t>()} - start.as<std::int64_t>();
    const Wide stride = step.as<std::int64_t>();
    return static_cast<std::int64_t>((distance + stride + (stride > 0 ? -1 : 1)) / stride);
}

}  // namespace

NestedList::NestedList(std::initializer_list<NestedList> rows) {
    if (rows.size() > 0) shape_ = rows.begin()->shape_;
    for (const NestedList& row : rows) {
        if (row.shape_ != shape_) fail("tensor: a row of shape ", row.shape_, " follows one of shape ", shape_);
        values_.insert(values_.end(), row.values_.begin(), row.values_.end());
    }
    shape_.insert(0, static_cast<std::int64_t>(rows.size()));
}

Tensor tensor(const NestedList& values, const TensorOptions& options) {
    DType inferred = values.values().empty() ? DType::f32 : DType::boolean;
    for (const Scalar& value : values.values()) inferred = promote_types(inferred, value.default_dtype());
    const DType dtype = options.dtype.value_or(inferred);

    std::vector<std::byte> elements(values.values().size() * size_of(dtype));
    std::int64_t at = 0;
    for (const Scalar& value : values.values()) {
        if (!is_floating(dtype)) named("tensor", [&] { internal::require_representable(value, dtype); });
        value.dtype() == DType::f64 ? store_element(dtype, elements.data(), at, value.as<double>())
                                    : store_element(dtype, elements.data(), at, value.as<std::int64_t>());
        ++at;
    }
    return from_host(elements.data(), dtype, values.shape(), options);
}

Tensor from_host(const void* elements, DType stored, const Shape& shape, const TensorOptions& options) {
    const Tensor copy = create("tensor", shape, stored, {.device = options.device}, [&](const Tensor& result) {
        const Array& array = result.array();
        if (elements == nullptr && array.numel() > 0) fail("the pointer is null");
        array.upload(elements);
    });
    return copy.to(options.dtype.value_or(stored)).requires_grad_(options.requires_grad);
}

Tensor from_blob(void* elements, DType dtype, const Shape& shape, const BlobOptions& options) {
    return named("from_blob", [&] {
        LayoutPtr layout =
            options.strides.empty() ? Layout::contiguous(dtype, shape) : Layout::strided(dtype, shape, options.strides);
        if (elements == nullptr && layout->numel() > 0) fail("the pointer is null");
        if (reinterpret_cast<std::uintptr_t>(elements) % size_of(dtype) != 0)
            fail("the pointer is not aligned for ", dtype);
        auto storage = std::make_shared<Storage>(options.device.value_or(Device::cpu()), elements,
                                                 layout->extent_bytes(), options.owner);
        Array array(std::move(storage), std::move(layout));
        internal::Lineage::note_content(array, 0);
        return Tensor(std::move(array));
    });
}

Tensor empty(const Shape& shape, const TensorOptions& options) {
    return create("empty", shape, DType::f32, options, [](const Tensor&) {});
}

Tensor zeros(const Shape& shape, const TensorOptions& options) {
    return filled("zeros", shape, 0, DType::f32, options);
}

Tensor ones(const Shape& shape, const TensorOptions& options) {
    return filled("ones", shape, 1, DType::f32, options);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
    return filled("full", shape, value, value.default_dtype(), options);
}

Tensor empty_like(const Tensor& model, const TensorOptions& options) {
    LayoutPtr layout =
        Layout::ordered_like(options.dtype.value_or(model.dtype()), model.shape(), model.array().layout());
    return Tensor(Array::empty(std::move(layout), options.device.value_or(model.device())))
        .requires_grad_(options.requires_grad);
}

Tensor zeros_like(const Tensor& model, const TensorOptions& options) {
    return full_like(model, 0, options);
}

Tensor ones_like(const Tensor& model, const TensorOptions& options) {
    return full_like(model, 1, options);
}

Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options) {
    return empty_like(model, {.dtype = options.dtype, .device = options.device})
        .fill_(value)
        .requires_grad_(options.requires_grad);
}

Tensor arange(Scalar end, const TensorOptions& options) {
    return arange(0, end, 1, options);
}

Tensor arange(Scalar start, Scalar end, const TensorOptions& options) {
    return arange(start, end, 1, options);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
    const bool is_integral = start.dtype() != DType::f64 && end.dtype() != DType::f64 && step.dtype() != DType::f64;
    const std::int64_t length = range_length(start, end, step, is_integral);
    return create("arange", length, is_integral ? DType::i64 : DType::f32, options, [&](const Tensor& result) {
        map_elements(
            is_integral ? DType::i64 : DType::f64, {start.immediate(), step.immediate()},
            [](Value first, Value stride) { return first + stride * position().as(expression::working_type()); },
            {result});
    });
}

Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options) {
    const double last = static_cast<double>(std::max<std::int64_t>(steps - 1, 1));
    return create("linspace", steps, DType::f32, options, [&](const Tensor& result) {
        map_elements(DType::f64, {Array::immediate(start), Array::immediate(end), Array::immediate(last)},
                     [](Value first, Value final, Value intervals) {
                         const Value at = position().as(DType::f64);
                         const Value step = (final - first) / intervals;
                         return where(at < intervals / 2, first + step * at, final - step * (intervals - at));
                     },
                     {result});
    });
}

Tensor eye(std::int64_t n, const TensorOptions& options) {
    return eye(n, n, options);
}

Tensor eye(std::int64_t n, std::int64_t m, const TensorOptions& options) {
    return create("eye", {n, m}, DType::f32, options, [&](const Tensor& result) {
        result.zero_();
        Tensor(result.array().view(std::min(n, m), m + 1)).fill_(1);
    });
}

Tensor one_hot(const Tensor& indices, std::int64_t num_classes) {
    return named("one_hot", [&] {
        if (num_classes < -1) fail("num_classes is ", num_classes);
        if (num_classes == -1) num_classes = std::max<std::int64_t>(max(indices).item<std::int64_t>(), 0) + 1;
        Shape shape = indices.shape();
        shape.push_back(num_classes);
        return scatter(zeros({}, {.dtype = DType::i64, .device = indices.device()}).expand(shape), -1,
                       indices.unsqueeze(-1), 1);
    });
}

}  // namespace tenon
