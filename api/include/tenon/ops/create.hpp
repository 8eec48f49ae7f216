// Making tensors.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A number, or braced lists of numbers nested to any depth.
class NestedList {
public:
    template <Element T>
    NestedList(T number) : values_{Scalar(number)} {}

    /// Throws if the rows differ in shape.
    NestedList(std::initializer_list<NestedList> rows);

    const Shape& shape() const { return shape_; }
    const std::vector<Scalar>& values() const { return values_; }

private:
    Shape shape_;
    std::vector<Scalar> values_;
};

/// `tensor({{1, 2}, {3, 4.5}})`. The default dtype is f32 if any number is real, else i64, or bool if all are.
Tensor tensor(const NestedList& values, const TensorOptions& options = {});

/// A copy of row-major elements in host memory. The default dtype is `stored`.
Tensor from_host(const void* elements, DType stored, const Shape& shape, const TensorOptions& options = {});

/// A 1-d copy of a vector, array or span of numbers. The default dtype is that of its elements.
template <class Range>
    requires Element<typename Range::value_type>
Tensor tensor(const Range& values, const TensorOptions& options = {}) {
    using T = typename Range::value_type;
    if constexpr (StoredElement<T> && std::contiguous_iterator<decltype(values.begin())>) {
        return from_host(std::to_address(values.begin()), dtype_of<T>(), values.size(), options);
    } else {
        std::vector<std::byte> elements;
        for (const T value : values) {
            elements.resize(elements.size() + size_of(dtype_of<T>()));
            store_element(dtype_of<T>(), std::to_address(elements.end()), -1, value);
        }
        return from_host(elements.data(), dtype_of<T>(), elements.size() / size_of(dtype_of<T>()), options);
    }
}

/// Options of `from_blob`.
struct BlobOptions {
    /// In elements; row-major if left out.
    Strides strides = {};
    /// Where the memory is; the CPU if left out.
    std::optional<Device> device = {};
    /// Released when the last view of the memory is gone.
    std::shared_ptr<void> owner = {};
};

/// A tensor over the caller's own memory, which must outlive it and be aligned to its elements. Nothing is copied.
Tensor from_blob(void* elements, DType dtype, const Shape& shape, const BlobOptions& options = {});

template <StoredElement T>
Tensor from_blob(T* elements, const Shape& shape, const BlobOptions& options = {}) {
    return from_blob(elements, dtype_of<T>(), shape, options);
}

/// A tensor of arbitrary content, of zeros or of ones. Here and below, the default dtype is f32.
Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});

/// The default dtype follows `value`: f32, i64 or bool.
Tensor full(const Shape& shape, Scalar value, const TensorOptions& options = {});

/// The `_like` forms take shape, dtype, device and the axes' order in memory from `model`.
Tensor empty_like(const Tensor& model, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& model, const TensorOptions& options = {});
Tensor ones_like(const Tensor& model, const TensorOptions& options = {});
Tensor full_like(const Tensor& model, Scalar value, const TensorOptions& options = {});

/// From `start` up to but not including `end`. The default dtype is i64 if all the numbers are integers.
Tensor arange(Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, const TensorOptions& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options = {});

/// `steps` evenly spaced values, with both ends included.
Tensor linspace(double start, double end, std::int64_t steps, const TensorOptions& options = {});

/// The identity matrix.
Tensor eye(std::int64_t n, const TensorOptions& options = {});
Tensor eye(std::int64_t n, std::int64_t m, const TensorOptions& options = {});

/// An i64 tensor with one more axis. Without `num_classes`, the largest index is read from the device.
Tensor one_hot(const Tensor& indices, std::int64_t num_classes = -1);

}  // namespace tenon
#pragma GCC visibility pop
