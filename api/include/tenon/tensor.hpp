// The tensor. Most operations on it are free functions, under ops/.
#pragma once

#include <tenon/core/error.hpp>
#include <tenon/core/op.hpp>
#include <tenon/hook.hpp>
#include <tenon/scalar.hpp>

#include <iosfwd>
#include <optional>
#include <span>

#pragma GCC visibility push(default)
namespace tenon {

class Generator;
class Index;
class Indexed;
class Operand;
class Tensor;
struct ValuesAndIndices;
struct VarianceOptions;

using GradientHook = Hook<Tensor, Tensor>;

namespace internal {
/// The part of a tensor's state that inline functions read.
struct TensorData {
    Array array;
};
}  // namespace internal

/// Options of `Tensor::backward`.
struct BackwardOptions {
    /// Keeps the saved tensors, so that backward can run through this graph again. Implied by `create_graph`.
    bool retain_graph = false;
    /// Records the backward pass, so that the gradients can be differentiated in turn.
    bool create_graph = false;
};

/// A shared handle to an n-dimensional array and its place in the autograd graph. Copying a Tensor copies no elements,
/// and `const` protects the handle alone. Methods that end in `_` write in place.
class Tensor {
public:
    /// An undefined tensor, which also stands for an optional argument that is left out.
    Tensor() = default;
    explicit Tensor(Array array);

    // Assignment rebinds the handle, so assigning to a temporary would do nothing, and does not compile.
    Tensor(const Tensor&) = default;
    Tensor(Tensor&&) noexcept = default;
    Tensor& operator=(const Tensor&) & = default;
    Tensor& operator=(Tensor&&) & noexcept = default;
    ~Tensor() = default;

    bool defined() const { return data_ != nullptr; }

    /// Whether both handles refer to one tensor.
    bool is_same(const Tensor& other) const { return data_ == other.data_; }

    /// The elements without autograd. Like most functions, it throws on an undefined tensor.
    const Array& array() const {
        if (!data_)
            fail("this tensor is undefined: it is default-constructed, or a gradient that backward has not made");
        return data_->array;
    }

    /// So that tensors can be passed to `apply`.
    operator ArrayRef() const { return data_ ? ArrayRef(data_->array) : ArrayRef(); }

    DType dtype() const { return array().dtype(); }
    Device device() const { return array().device(); }
    const Shape& shape() const { return array().shape(); }
    const Strides& strides() const { return array().strides(); }
    std::int64_t dim() const { return array().layout().rank(); }
    std::int64_t numel() const { return array().numel(); }
    bool is_contiguous() const { return array().layout().is_contiguous(); }

    /// The length of one axis. Here and everywhere, a negative axis counts from the last.
    std::int64_t size(std::int64_t axis) const;

    // Reading and writing elements from the host. Reading waits for the device.

    /// The only element.
    template <Element T = double>
    T item() const {
        return scalar_item().as<T>();
    }

    /// One element: `x.get<float>({row, column})`.
    template <Element T = double>
    T get(const Shape& position) const {
        return element(position).item<T>();
    }

    void set(const Shape& position, Scalar value) const;

    /// All elements in row-major order, converted to T.
    template <Element T>
    std::vector<T> to_vector() const {
        const Tensor host = host_copy(dtype_of<T>());
        return visit_dtype(host.dtype(), [&]<class Stored>(Stored) {
            const auto* elements = static_cast<const Stored*>(host.array().own_address());
            if constexpr (std::is_convertible_v<Stored, T>) return std::vector<T>(elements, elements + host.numel());
            return std::vector<T>();  // never reached: `host` has T's dtype
        });
    }

    /// The elements themselves. Throws unless the tensor is on the CPU, contiguous and of T's dtype. Unless T is const,
    /// taking the span counts as an in-place write.
    template <class T>
        requires StoredElement<std::remove_const_t<T>>
    std::span<T> span() const {
        const bool is_u64 = std::is_unsigned_v<T> && sizeof(T) == 8 && dtype() == DType::u64;
        void* elements = host_address(is_u64 ? DType::u64 : dtype_of<std::remove_const_t<T>>(), !std::is_const_v<T>);
        return {static_cast<T*>(elements), static_cast<std::size_t>(numel())};
    }

    // Conversions and copies. All but `clone` and `detach` return this very tensor if there is nothing to do.

    Tensor to(DType dtype) const;

    /// Memory that is borrowed, as by `from_blob`, is always copied, so that a program means the same on any device.
    Tensor to(Device device) const;
    Tensor to(Device device, DType dtype) const { return to(device).to(dtype); }
    Tensor cpu() const { return device().is_cpu() ? *this : to(Device::cpu()); }
    Tensor contiguous() const;
    /// With axis 1 innermost in memory, which is how convolution and pooling keep images.
    Tensor channels_last() const;
    Tensor type_as(const Tensor& other) const { return to(other.dtype()); }
    Tensor clone() const;
    /// The same elements, outside the autograd graph.
    Tensor detach() const;

    // Autograd.

    bool requires_grad() const;
    /// Makes a floating tensor with no history a leaf that collects its gradient, or stops it being one.
    const Tensor& requires_grad_(bool required = true) const;
    bool is_leaf() const;
    /// A leaf's gradient; undefined before the first backward pass. It can be changed in place or assigned.
    Tensor& grad() const;
    /// Adds the gradient of this one-element tensor to every leaf that it was computed from.
    void backward(BackwardOptions options = {}) const;
    /// The same for a tensor of any shape, given the gradient with respect to it.
    void backward(const Tensor& gradient, BackwardOptions options = {}) const;
    /// Calls `hook` with this tensor's whole gradient in each backward pass, before that goes any further.
    HookHandle register_hook(GradientHook hook) const;
    /// Makes a tensor that is no leaf collect its `grad()` too.
    void retain_grad() const;
    /// Gives a leaf other elements, of any dtype or device, and keeps its identity.
    void set_data(const Tensor& data) const;

    // In-place writes. They are differentiable, through views too. A leaf that requires a gradient takes them only
    // under NoGrad.

    /// `copy_` broadcasts and converts `source`, which may be on another device or overlap this tensor.
    const Tensor& copy_(const Tensor& source) const;
    const Tensor& fill_(Scalar value) const;
    const Tensor& zero_() const { return fill_(0); }
    const Tensor& add_(const Operand& other) const;
    const Tensor& sub_(const Operand& other) const;
    const Tensor& mul_(const Operand& other) const;
    const Tensor& div_(const Operand& other) const;
    const Tensor& operator+=(const Operand& other) const { return add_(other); }
    const Tensor& operator-=(const Operand& other) const { return sub_(other); }
    const Tensor& operator*=(const Operand& other) const { return mul_(other); }
    const Tensor& operator/=(const Operand& other) const { return div_(other); }
    const Tensor& clamp_(const Operand& min, const Operand& max) const;
    const Tensor& masked_fill_(const Tensor& mask, const Operand& value) const;
    const Tensor& uniform_(double low = 0, double high = 1, Generator* generator = nullptr) const;
    const Tensor& normal_(double mean = 0, double deviation = 1, Generator* generator = nullptr) const;

    /// NumPy's indexing, for reading or assigning: `x[0]`, `x[mask] = 0`, `x[{Slice(), Slice(1, -1)}] += y`.
    Indexed operator[](const Index& index) const;
    Indexed operator[](std::initializer_list<Index> indices) const;

    // The free functions of the same names, for chaining. Those have the options that are left out here.

    Tensor reshape(const Shape& shape) const;
    Tensor view(const Shape& shape) const;
    Tensor flatten(std::int64_t start_dim = 0, std::int64_t end_dim = -1) const;
    Tensor transpose(std::int64_t dim0, std::int64_t dim1) const;
    /// The transpose of a matrix.
    Tensor t() const;
    Tensor permute(const Axes& dims) const;
    Tensor squeeze(const Axes& dims = {}) const;
    Tensor unsqueeze(std::int64_t dim) const;
    Tensor expand(const Shape& shape) const;
    Tensor expand_as(const Tensor& other) const { return expand(other.shape()); }
    Tensor view_as(const Tensor& other) const { return view(other.shape()); }
    Tensor repeat(const Shape& repeats) const;
    Tensor select(std::int64_t dim, std::int64_t index) const;
    Tensor slice(std::int64_t dim, std::optional<std::int64_t> start, std::optional<std::int64_t> end = {},
                 std::int64_t step = 1) const;
    Tensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const;
    std::vector<Tensor> chunk(std::int64_t chunks, std::int64_t dim = 0) const;
    std::vector<Tensor> split(std::int64_t size, std::int64_t dim = 0) const;
    std::vector<Tensor> split(const Shape& sizes, std::int64_t dim = 0) const;
    std::vector<Tensor> split(std::initializer_list<std::int64_t> sizes, std::int64_t dim = 0) const;
    std::vector<Tensor> unbind(std::int64_t dim = 0) const;
    Tensor movedim(const Axes& source, const Axes& destination) const;
    Tensor flip(const Axes& dims) const;
    Tensor roll(const Shape& shifts, const Axes& dims = {}) const;
    Tensor rot90(std::int64_t k = 1, const Axes& dims = {0, 1}) const;
    Tensor tile(const Shape& repeats) const;
    Tensor repeat_interleave(std::int64_t repeats, std::optional<std::int64_t> dim = {}) const;
    Tensor repeat_interleave(const Tensor& repeats, std::optional<std::int64_t> dim = {}) const;
    Tensor tril(std::int64_t diagonal = 0) const;
    Tensor triu(std::int64_t diagonal = 0) const;
    Tensor diag(std::int64_t diagonal = 0) const;

    Tensor sum(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor mean(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor argmax(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor argmin(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor any(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor all(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor max() const;
    Tensor min() const;
    ValuesAndIndices max(Axis dim, Flag keepdim = false) const;
    ValuesAndIndices min(Axis dim, Flag keepdim = false) const;
    Tensor amax(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor amin(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor prod(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor var(const Axes& dims = {}) const;
    Tensor var(const Axes& dims, const VarianceOptions& options) const;
    /// `stddev`.
    Tensor std(const Axes& dims = {}) const;
    Tensor std(const Axes& dims, const VarianceOptions& options) const;
    Tensor norm(double p = 2, const Axes& dims = {}, Flag keepdim = false) const;
    Tensor logsumexp(const Axes& dims = {}, Flag keepdim = false) const;
    Tensor count_nonzero(const Axes& dims = {}) const;
    Tensor cumsum(Axis dim) const;
    Tensor cumprod(Axis dim) const;
    ValuesAndIndices cummax(Axis dim) const;
    ValuesAndIndices cummin(Axis dim) const;
    Tensor logcumsumexp(Axis dim) const;
    ValuesAndIndices sort(Axis dim = -1, Flag descending = false) const;
    Tensor argsort(Axis dim = -1, Flag descending = false) const;
    ValuesAndIndices topk(std::int64_t k, Axis dim = -1, Flag largest = true) const;
    ValuesAndIndices kthvalue(std::int64_t k, Axis dim = -1, Flag keepdim = false) const;
    Tensor median() const;
    ValuesAndIndices median(Axis dim, Flag keepdim = false) const;

    Tensor abs() const;
    Tensor sqrt() const;
    Tensor exp() const;
    Tensor log() const;
    Tensor tanh() const;
    Tensor sigmoid() const;
    Tensor relu() const;
    Tensor neg() const;
    Tensor sign() const;
    Tensor rsqrt() const;
    Tensor exp2() const;
    Tensor expm1() const;
    Tensor log2() const;
    Tensor log10() const;
    Tensor log1p() const;
    Tensor sin() const;
    Tensor cos() const;
    Tensor tan() const;
    Tensor asin() const;
    Tensor acos() const;
    Tensor atan() const;
    Tensor sinh() const;
    Tensor cosh() const;
    Tensor asinh() const;
    Tensor acosh() const;
    Tensor atanh() const;
    Tensor erf() const;
    Tensor erfinv() const;
    Tensor lgamma() const;
    Tensor digamma() const;
    Tensor floor() const;
    Tensor ceil() const;
    Tensor round() const;
    Tensor isnan() const;
    Tensor isinf() const;
    Tensor isfinite() const;
    Tensor logical_not() const;
    Tensor logical_and(const Tensor& other) const;
    Tensor logical_or(const Tensor& other) const;
    Tensor logical_xor(const Tensor& other) const;
    Tensor bitwise_not() const;
    Tensor bitwise_and(const Operand& other) const;
    Tensor bitwise_or(const Operand& other) const;
    Tensor bitwise_xor(const Operand& other) const;
    Tensor minimum(const Operand& other) const;
    Tensor maximum(const Operand& other) const;
    Tensor remainder(const Operand& other) const;
    Tensor fmod(const Operand& other) const;
    Tensor floor_divide(const Operand& other) const;
    Tensor atan2(const Operand& other) const;
    Tensor lerp(const Operand& end, const Operand& weight) const;
    Tensor nan_to_num() const;
    bool equal(const Tensor& other) const;
    bool allclose(const Tensor& other) const;
    Tensor pow(const Operand& exponent) const;
    Tensor clamp(const Operand& min, const Operand& max) const;
    Tensor masked_fill(const Tensor& mask, const Operand& value) const;
    Tensor masked_scatter(const Tensor& mask, const Tensor& source) const;
    Tensor gather(std::int64_t dim, const Tensor& index) const;
    Tensor scatter(std::int64_t dim, const Tensor& index, const Operand& src) const;
    Tensor scatter_add(std::int64_t dim, const Tensor& index, const Tensor& src) const;
    Tensor index_select(std::int64_t dim, const Tensor& index) const;
    Tensor index_add(std::int64_t dim, const Tensor& index, const Tensor& source) const;
    Tensor index_copy(std::int64_t dim, const Tensor& index, const Tensor& source) const;
    Tensor index_fill(std::int64_t dim, const Tensor& index, const Operand& value) const;
    Tensor take_along_dim(const Tensor& indices, std::optional<std::int64_t> dim = {}) const;
    Tensor nonzero() const;
    Tensor softmax(std::int64_t dim) const;
    Tensor log_softmax(std::int64_t dim) const;
    Tensor matmul(const Tensor& other) const;
    Tensor mm(const Tensor& other) const;
    Tensor bmm(const Tensor& other) const;
    Tensor dot(const Tensor& other) const;
    Tensor outer(const Tensor& other) const;
    Tensor isclose(const Tensor& other) const;
    Tensor hypot(const Operand& other) const;
    Tensor logaddexp(const Operand& other) const;
    Tensor logit() const;
    Tensor bitwise_left_shift(const Operand& count) const;
    Tensor bitwise_right_shift(const Operand& count) const;
    Tensor addmm(const Tensor& a, const Tensor& b) const;
    Tensor baddbmm(const Tensor& a, const Tensor& b) const;
    Tensor kron(const Tensor& other) const;
    Tensor cross(const Tensor& other, Axis dim = -1) const;
    Tensor bernoulli() const;
    Tensor multinomial(std::int64_t num_samples) const;
    Tensor bincount() const;
    Tensor histc(std::int64_t bins = 100, double min = 0, double max = 0) const;
    Tensor unique() const;
    Tensor unique_consecutive() const;
    Tensor quantile(double q) const;

    /// For Tenon's own use.
    const std::shared_ptr<internal::TensorData>& internal_state() const { return data_; }

private:
    Scalar scalar_item() const;
    Tensor element(const Shape& position) const;
    Tensor host_copy(DType dtype) const;
    void* host_address(DType dtype, bool writes) const;

    std::shared_ptr<internal::TensorData> data_;
};

using Tensors = std::vector<Tensor>;

/// An argument that may be a tensor or a plain number. `{}` leaves it out where that is allowed.
class Operand {
public:
    Operand() = default;
    Operand(const Tensor& tensor) : tensor_(tensor) {}
    Operand(Scalar number);

    template <Element T>
    Operand(T number) : Operand(Scalar(number)) {}

    bool defined() const { return tensor_.defined(); }

    /// For a number, a 0-d tensor that only elementwise ops accept.
    const Tensor& tensor() const { return tensor_; }

private:
    Tensor tensor_;
};

/// Refers to a tensor in an argument list without copying the handle. `{}` is an undefined tensor.
class TensorRef {
public:
    TensorRef();
    TensorRef(const Tensor& tensor) : tensor_(&tensor) {}
    TensorRef(const Operand& operand) : tensor_(&operand.tensor()) {}

    const Tensor& operator*() const { return *tensor_; }
    const Tensor* operator->() const { return tensor_; }

private:
    const Tensor* tensor_;
};

/// Where a new tensor lives and what it holds. What is left out follows the values, and the current backend.
struct TensorOptions {
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
    bool requires_grad = false;
};

/// How tensors are printed.
struct PrintOptions {
    int precision = 4;
    /// A tensor with more elements than this shows only `edge_items` at each end of each axis.
    std::int64_t threshold = 1000;
    std::int64_t edge_items = 3;
    int line_width = 80;
};

/// The elements as NumPy lays them out.
std::string to_string(const Tensor& tensor, const PrintOptions& options = {});
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Shape& shape);
std::ostream& operator<<(std::ostream& stream, const Device& device);
std::ostream& operator<<(std::ostream& stream, DType dtype);

}  // namespace tenon
#pragma GCC visibility pop
