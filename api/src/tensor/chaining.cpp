// The methods of Tensor that only call the free function of their name.
#include <tenon/ops.hpp>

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
Tensors Tensor::split(std::int64_t size, std::int64_t axis) const { return tenon::split(*this, size, axis); }
Tensors Tensor::split(const Shape& sizes, std::int64_t axis) const { return tenon::split(*this, sizes, axis); }
Tensors Tensor::split(std::initializer_list<std::int64_t> sizes, std::int64_t axis) const { return tenon::split(*this, sizes, axis); }
Tensors Tensor::unbind(std::int64_t axis) const { return tenon::unbind(*this, axis); }
Tensor Tensor::movedim(const Axes& source, const Axes& destination) const { return tenon::movedim(*this, source, destination); }
Tensor Tensor::flip(const Axes& dims) const { return tenon::flip(*this, dims); }
Tensor Tensor::roll(const Shape& shifts, const Axes& dims) const { return tenon::roll(*this, shifts, dims); }
Tensor Tensor::rot90(std::int64_t k, const Axes& dims) const { return tenon::rot90(*this, k, dims); }
Tensor Tensor::tile(const Shape& repeats) const { return tenon::tile(*this, repeats); }
Tensor Tensor::repeat_interleave(std::int64_t repeats, std::optional<std::int64_t> axis) const { return tenon::repeat_interleave(*this, repeats, axis); }
Tensor Tensor::repeat_interleave(const Tensor& repeats, std::optional<std::int64_t> axis) const { return tenon::repeat_interleave(*this, repeats, axis); }
Tensor Tensor::tril(std::int64_t diagonal) const { return tenon::tril(*this, diagonal); }
Tensor Tensor::triu(std::int64_t diagonal) const { return tenon::triu(*this, diagonal); }
Tensor Tensor::diag(std::int64_t diagonal) const { return tenon::diag(*this, diagonal); }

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
Tensor Tensor::amax(const Axes& dims, Flag keepdim) const { return tenon::amax(*this, dims, keepdim); }
Tensor Tensor::amin(const Axes& dims, Flag keepdim) const { return tenon::amin(*this, dims, keepdim); }
Tensor Tensor::prod(const Axes& dims, Flag keepdim) const { return tenon::prod(*this, dims, keepdim); }
Tensor Tensor::var(const Axes& dims) const { return tenon::var(*this, dims); }
Tensor Tensor::var(const Axes& dims, const VarianceOptions& options) const { return tenon::var(*this, dims, options); }
Tensor Tensor::std(const Axes& dims) const { return tenon::stddev(*this, dims); }
Tensor Tensor::std(const Axes& dims, const VarianceOptions& options) const { return tenon::stddev(*this, dims, options); }
Tensor Tensor::norm(double p, const Axes& dims, Flag keepdim) const { return tenon::norm(*this, p, dims, keepdim); }
Tensor Tensor::logsumexp(const Axes& dims, Flag keepdim) const { return tenon::logsumexp(*this, dims, keepdim); }
Tensor Tensor::count_nonzero(const Axes& dims) const { return tenon::count_nonzero(*this, dims); }
Tensor Tensor::cumsum(Axis axis) const { return tenon::cumsum(*this, axis); }
Tensor Tensor::cumprod(Axis axis) const { return tenon::cumprod(*this, axis); }
ValuesAndIndices Tensor::cummax(Axis axis) const { return tenon::cummax(*this, axis); }
ValuesAndIndices Tensor::cummin(Axis axis) const { return tenon::cummin(*this, axis); }
Tensor Tensor::logcumsumexp(Axis axis) const { return tenon::logcumsumexp(*this, axis); }
ValuesAndIndices Tensor::sort(Axis axis, Flag descending) const { return tenon::sort(*this, axis, descending); }
Tensor Tensor::argsort(Axis axis, Flag descending) const { return tenon::argsort(*this, axis, descending); }
ValuesAndIndices Tensor::topk(std::int64_t k, Axis axis, Flag largest) const { return tenon::topk(*this, k, axis, largest); }
ValuesAndIndices Tensor::kthvalue(std::int64_t k, Axis axis, Flag keepdim) const { return tenon::kthvalue(*this, k, axis, keepdim); }
Tensor Tensor::median() const { return tenon::median(*this); }
ValuesAndIndices Tensor::median(Axis axis, Flag keepdim) const { return tenon::median(*this, axis, keepdim); }

Tensor Tensor::abs() const { return tenon::abs(*this); }
Tensor Tensor::sqrt() const { return tenon::sqrt(*this); }
Tensor Tensor::exp() const { return tenon::exp(*this); }
Tensor Tensor::log() const { return tenon::log(*this); }
Tensor Tensor::tanh() const { return tenon::tanh(*this); }
Tensor Tensor::sigmoid() const { return tenon::sigmoid(*this); }
Tensor Tensor::relu() const { return tenon::relu(*this); }
Tensor Tensor::neg() const { return tenon::neg(*this); }
Tensor Tensor::sign() const { return tenon::sign(*this); }
Tensor Tensor::rsqrt() const { return tenon::rsqrt(*this); }
Tensor Tensor::exp2() const { return tenon::exp2(*this); }
Tensor Tensor::expm1() const { return tenon::expm1(*this); }
Tensor Tensor::log2() const { return tenon::log2(*this); }
Tensor Tensor::log10() const { return tenon::log10(*this); }
Tensor Tensor::log1p() const { return tenon::log1p(*this); }
Tensor Tensor::sin() const { return tenon::sin(*this); }
Tensor Tensor::cos() const { return tenon::cos(*this); }
Tensor Tensor::tan() const { return tenon::tan(*this); }
Tensor Tensor::asin() const { return tenon::asin(*this); }
Tensor Tensor::acos() const { return tenon::acos(*this); }
Tensor Tensor::atan() const { return tenon::atan(*this); }
Tensor Tensor::sinh() const { return tenon::sinh(*this); }
Tensor Tensor::cosh() const { return tenon::cosh(*this); }
Tensor Tensor::asinh() const { return tenon::asinh(*this); }
Tensor Tensor::acosh() const { return tenon::acosh(*this); }
Tensor Tensor::atanh() const { return tenon::atanh(*this); }
Tensor Tensor::erf() const { return tenon::erf(*this); }
Tensor Tensor::erfinv() const { return tenon::erfinv(*this); }
Tensor Tensor::lgamma() const { return tenon::lgamma(*this); }
Tensor Tensor::digamma() const { return tenon::digamma(*this); }
Tensor Tensor::floor() const { return tenon::floor(*this); }
Tensor Tensor::ceil() const { return tenon::ceil(*this); }
Tensor Tensor::round() const { return tenon::round(*this); }
Tensor Tensor::isnan() const { return tenon::isnan(*this); }
Tensor Tensor::isinf() const { return tenon::isinf(*this); }
Tensor Tensor::isfinite() const { return tenon::isfinite(*this); }
Tensor Tensor::logical_not() const { return tenon::logical_not(*this); }
Tensor Tensor::logical_and(const Tensor& other) const { return tenon::logical_and(*this, other); }
Tensor Tensor::logical_or(const Tensor& other) const { return tenon::logical_or(*this, other); }
Tensor Tensor::logical_xor(const Tensor& other) const { return tenon::logical_xor(*this, other); }
Tensor Tensor::bitwise_not() const { return tenon::bitwise_not(*this); }
Tensor Tensor::bitwise_and(const Operand& other) const { return tenon::bitwise_and(*this, other); }
Tensor Tensor::bitwise_or(const Operand& other) const { return tenon::bitwise_or(*this, other); }
Tensor Tensor::bitwise_xor(const Operand& other) const { return tenon::bitwise_xor(*this, other); }
Tensor Tensor::minimum(const Operand& other) const { return tenon::minimum(*this, other); }
Tensor Tensor::maximum(const Operand& other) const { return tenon::maximum(*this, other); }
Tensor Tensor::remainder(const Operand& other) const { return tenon::remainder(*this, other); }
Tensor Tensor::fmod(const Operand& other) const { return tenon::fmod(*this, other); }
Tensor Tensor::floor_divide(const Operand& other) const { return tenon::floor_divide(*this, other); }
Tensor Tensor::atan2(const Operand& other) const { return tenon::atan2(*this, other); }
Tensor Tensor::lerp(const Operand& end, const Operand& weight) const { return tenon::lerp(*this, end, weight); }
Tensor Tensor::nan_to_num() const { return tenon::nan_to_num(*this); }
bool Tensor::equal(const Tensor& other) const { return tenon::equal(*this, other); }
bool Tensor::allclose(const Tensor& other) const { return tenon::allclose(*this, other); }
Tensor Tensor::pow(const Operand& exponent) const { return tenon::pow(*this, exponent); }
Tensor Tensor::clamp(const Operand& low, const Operand& high) const { return tenon::clamp(*this, low, high); }
Tensor Tensor::masked_fill(const Tensor& mask, const Operand& value) const { return tenon::masked_fill(*this, mask, value); }
Tensor Tensor::masked_scatter(const Tensor& mask, const Tensor& source) const { return tenon::masked_scatter(*this, mask, source); }
Tensor Tensor::gather(std::int64_t axis, const Tensor& index) const { return tenon::gather(*this, axis, index); }
Tensor Tensor::scatter(std::int64_t axis, const Tensor& index, const Operand& src) const { return tenon::scatter(*this, axis, index, src); }
Tensor Tensor::scatter_add(std::int64_t axis, const Tensor& index, const Tensor& src) const { return tenon::scatter_add(*this, axis, index, src); }
Tensor Tensor::index_select(std::int64_t axis, const Tensor& index) const { return tenon::index_select(*this, axis, index); }
Tensor Tensor::index_add(std::int64_t axis, const Tensor& index, const Tensor& source) const { return tenon::index_add(*this, axis, index, source); }
Tensor Tensor::index_copy(std::int64_t axis, const Tensor& index, const Tensor& source) const { return tenon::index_copy(*this, axis, index, source); }
Tensor Tensor::index_fill(std::int64_t axis, const Tensor& index, const Operand& value) const { return tenon::index_fill(*this, axis, index, value); }
Tensor Tensor::take_along_dim(const Tensor& indices, std::optional<std::int64_t> axis) const { return tenon::take_along_dim(*this, indices, axis); }
Tensor Tensor::nonzero() const { return tenon::nonzero(*this); }
Tensor Tensor::softmax(std::int64_t axis) const { return tenon::softmax(*this, axis); }
Tensor Tensor::log_softmax(std::int64_t axis) const { return tenon::log_softmax(*this, axis); }
Tensor Tensor::matmul(const Tensor& other) const { return tenon::matmul(*this, other); }
Tensor Tensor::mm(const Tensor& other) const { return tenon::mm(*this, other); }
Tensor Tensor::bmm(const Tensor& other) const { return tenon::bmm(*this, other); }
Tensor Tensor::dot(const Tensor& other) const { return tenon::dot(*this, other); }
Tensor Tensor::outer(const Tensor& other) const { return tenon::outer(*this, other); }
Tensor Tensor::isclose(const Tensor& other) const { return tenon::isclose(*this, other); }
Tensor Tensor::hypot(const Operand& other) const { return tenon::hypot(*this, other); }
Tensor Tensor::logaddexp(const Operand& other) const { return tenon::logaddexp(*this, other); }
Tensor Tensor::logit() const { return tenon::logit(*this); }
Tensor Tensor::bitwise_left_shift(const Operand& count) const { return tenon::bitwise_left_shift(*this, count); }
Tensor Tensor::bitwise_right_shift(const Operand& count) const { return tenon::bitwise_right_shift(*this, count); }
Tensor Tensor::addmm(const Tensor& a, const Tensor& b) const { return tenon::addmm(*this, a, b); }
Tensor Tensor::baddbmm(const Tensor& a, const Tensor& b) const { return tenon::baddbmm(*this, a, b); }
Tensor Tensor::kron(const Tensor& other) const { return tenon::kron(*this, other); }
Tensor Tensor::cross(const Tensor& other, Axis axis) const { return tenon::cross(*this, other, axis); }
Tensor Tensor::bernoulli() const { return tenon::bernoulli(*this); }
Tensor Tensor::multinomial(std::int64_t num_samples) const { return tenon::multinomial(*this, num_samples); }
Tensor Tensor::bincount() const { return tenon::bincount(*this); }
Tensor Tensor::histc(std::int64_t bins, double low, double high) const { return tenon::histc(*this, bins, low, high); }
Tensor Tensor::unique() const { return tenon::unique(*this); }
Tensor Tensor::unique_consecutive() const { return tenon::unique_consecutive(*this); }
Tensor Tensor::quantile(double q) const { return tenon::quantile(*this, q); }
// clang-format on

Tensor Tensor::slice(std::int64_t axis, std::optional<std::int64_t> start, std::optional<std::int64_t> end,
                     std::int64_t step) const {
    return tenon::slice(*this, axis, start, end, step);
}

}  // namespace tenon
