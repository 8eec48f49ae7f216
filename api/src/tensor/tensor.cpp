// The handle itself: element access, conversions and copies.
#include <tenon/core/base_ops.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/ops/shape.hpp>

#include "array/recorder.hpp"
#include "autograd/graph.hpp"
#include "axes.hpp"
#include "image_order.hpp"

namespace tenon {
namespace {

/// The engine converts a gradient to its input's dtype and device, so every kind of copy has this rule.
Tensor record_copy(const char* name, Array copy, const Tensor& input) {
    return record(Tensor(std::move(copy)), {.name = name, .inputs = {input}},
                  [](const Saved&, const Tensor& grad) { return Grads{grad}; });
}

Tensor copy_as(const char* name, const Tensor& input, LayoutPtr layout) {
    return record_copy(name, named(name, [&] { return base::copy_as(input.array(), std::move(layout)); }), input);
}

Device home_of_bools() {
    const internal::Recorder* recorder = internal::Recorder::active();
    return recorder != nullptr ? recorder->device().value_or(Device::cpu()) : Device::cpu();
}

}  // namespace

Tensor::Tensor(Array array) {
    if (!array.defined()) return;
    data_ = std::make_shared<internal::TensorImpl>();
    data_->array = std::move(array);
}

TensorRef::TensorRef() {
    static const auto* const undefined = new Tensor;
    tensor_ = undefined;
}

// An immediate has no bool, and a 0-d tensor promotes as a bool number should. On the CPU it can meet any device's.
Operand::Operand(Scalar number)
    : tensor_(number.dtype() == DType::boolean ? tenon::tensor(number.as<bool>(), {.device = home_of_bools()})
                                               : Tensor(number.immediate())) {}

std::string to_string(const Scalar& scalar) {
    return scalar.dtype() == DType::f64 ? format_number(scalar.as<double>())
                                        : std::to_string(scalar.as<std::int64_t>());
}

std::int64_t Tensor::size(std::int64_t axis) const {
    if (dim() == 0) fail("size: a 0-d tensor has no axis ", axis);
    return shape()[internal::wrap_axis("size", axis, shape())];
}

Scalar Tensor::scalar_item() const {
    if (numel() != 1) fail("item: a tensor of shape ", shape(), " has ", numel(), " elements, not one");
    std::uint64_t bytes = 0;
    if (array().is_immediate()) {
        std::memcpy(&bytes, array().own_address(), sizeof bytes);
    } else {
        array().storage()->read(array().offset(), &bytes, size_of(dtype()));
    }
    if (is_floating(dtype())) return load_element<double>(dtype(), &bytes);
    if (dtype() == DType::u64) return bytes;
    return load_element<std::int64_t>(dtype(), &bytes);
}

Tensor Tensor::element(const Shape& position) const {
    if (position.size() != shape().size()) fail("position ", position, " does not have the rank of shape ", shape());
    Tensor result = *this;
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
        if (position[axis] < -shape()[axis] || position[axis] >= shape()[axis])
            fail("position ", position, " is outside shape ", shape());
        result = result.select(0, position[axis]);
    }
    return result;
}

void Tensor::set(const Shape& position, Scalar value) const {
    element(position).fill_(value);
}

Tensor Tensor::host_copy(DType dtype) const {
    return detach().to(dtype).contiguous().cpu();
}

void* Tensor::host_address(DType wanted, bool writes) const {
    if (!device().is_cpu()) fail("span: the tensor is on ", device(), "; use to(\"cpu\") first");
    if (dtype() != wanted) fail("span: the tensor holds ", dtype(), ", not ", wanted);
    if (!is_contiguous()) fail("span: shape ", shape(), " with strides ", strides(), " is not contiguous");
    void* address = writes ? array().address() : array().own_address();
    if (const std::shared_ptr<Storage>& storage = array().storage())
        writes ? storage->mark_written() : storage->expose_to(Storage::Access::read);
    return address;
}

Tensor Tensor::to(DType wanted) const {
    if (wanted == dtype()) return *this;
    return copy_as("to", *this, Layout::ordered_like(wanted, shape(), array().layout()));
}

Tensor Tensor::to(Device wanted) const {
    if (wanted == device()) return array().storage() && array().storage()->is_borrowed() ? clone() : *this;
    return record_copy("to", transfer(array(), wanted), *this);
}

Tensor Tensor::contiguous() const {
    const std::optional<Layout> row_major = is_contiguous() ? internal::layout_if_row_major(*this) : std::nullopt;
    const bool is_shared = row_major ? row_major->is_contiguous() : is_contiguous();
    return is_shared ? *this : copy_as("contiguous", *this, Layout::contiguous(dtype(), shape()));
}

Tensor Tensor::channels_last() const {
    if (array().layout().is_channels_last()) return *this;
    return copy_as("channels_last", *this, Layout::channels_last(dtype(), shape()));
}

Tensor Tensor::clone() const {
    return copy_as("clone", *this, Layout::ordered_like(dtype(), shape(), array().layout()));
}

Tensor Tensor::detach() const {
    return Tensor(array());
}

}  // namespace tenon
