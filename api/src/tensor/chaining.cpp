// The methods of Tensor that only call the free function of their name.
#include <tenon/ops/activation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/matmul.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/ops/shape.hpp>

namespace tenon {

Tensor Tensor::t() const {
    if (dim() > 2) fail("t: shape ", shape(), " has more than 2 axes; use transpose");
    return transpose(0, -1);
}

// clang-format off
Tensor Tensor::reshape(const Shape& sizes) const { return tenon::reshape(*this, sizes); }
Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim) const { return tenon::flatten(*this, start_dim, end_dim); }
Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1) const { return tenon::transpose(*this, dim0, dim1); }
Tensor Tensor::permute(const Axes& dims) const { return tenon::permute(*this, dims); }
Tensor Tensor::squeeze(const Axes& dims) const { return tenon::squeeze(*this, dims); }
Tensor Tensor::unsqueeze(std::int64_t axis) const { return tenon::unsqueeze(*this, axis); }
Tensor Tensor::expand(const Shape& sizes) const { return tenon::expand(*this, sizes); }
Tensor Tensor::repeat(const Shape& repeats) const { return tenon::repeat(*this, repeats); }
Tensor Tensor::select(std::int64_t axis, std::int64_t index) const { return tenon::select(*this, axis, index); }
Tensor Tensor::view(const Shape& sizes) const { return tenon::view(*this, sizes); }
Tensor Tensor::narrow(std::int64_t axis, std::int64_t start, std::int64_t length) const { return tenon::narrow(*this, axis, start, length); }
Tensors Tensor::chunk(std::int64_t chunks, std::int64_t axis) const { return tenon::chunk(*this, chunks, axis); }

Tensor Tensor::sum(const Axes& dims, Flag keepdim) const { return tenon::sum(*this, dims, keepdim); }
Tensor Tensor::mean(const Axes& dims, Flag keepdim) const { return tenon::mean(*this, dims, keepdim); }
Tensor Tensor::argmax(const Axes& dims, Flag keepdim) const { return tenon::argmax(*this, dims, keepdim); }
Tensor Tensor::argmin(const Axes& dims, Flag keepdim) const { return tenon::argmin(*this, dims, keepdim); }
Tensor Tensor::any(const Axes& dims, Flag keepdim) const { return tenon::any(*this, dims, keepdim); }
Tensor Tensor::all(const Axes& dims, Flag keepdim) const { return tenon::all(*this, dims, keepdim); }
Tensor Tensor::max() const { return tenon::max(*this); }
Tensor Tensor::min() const { return tenon::min(*this); }
ValuesAndIndices Tensor::max(Axis axis, Flag keepdim) const { return tenon::max(*this, axis, keepdim); }
ValuesAndIndices Tensor::min(Axis axis, Flag keepdim) const { return tenon::min(*this, axis, keepdim); }

Tensor Tensor::abs() const { return tenon::abs(*this); }
Tensor Tensor::sqrt() const { return tenon::sqrt(*this); }
Tensor Tensor::exp() const { return tenon::exp(*this); }
Tensor Tensor::log() const { return tenon::log(*this); }
Tensor Tensor::tanh() const { return tenon::tanh(*this); }
Tensor Tensor::sigmoid() const { return tenon::sigmoid(*this); }
Tensor Tensor::relu() const { return tenon::relu(*this); }
Tensor Tensor::pow(const Operand& exponent) const { return tenon::pow(*this, exponent); }
Tensor Tensor::clamp(const Operand& low, const Operand& high) const { return tenon::clamp(*this, low, high); }
Tensor Tensor::masked_fill(const Tensor& mask, const Operand& value) const { return tenon::masked_fill(*this, mask, value); }
Tensor Tensor::softmax(std::int64_t axis) const { return tenon::softmax(*this, axis); }
Tensor Tensor::log_softmax(std::int64_t axis) const { return tenon::log_softmax(*this, axis); }
Tensor Tensor::matmul(const Tensor& other) const { return tenon::matmul(*this, other); }
// clang-format on

Tensor Tensor::slice(std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> end,
                     std::int64_t step) const {
    return tenon::slice(*this, axis, start, end, step);
}

}  // namespace tenon
