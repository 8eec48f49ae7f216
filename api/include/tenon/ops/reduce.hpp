// Reductions. `dims` may be one axis or several; left out, it means all. `keepdim` leaves them in with size 1.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Integers and bools are added and multiplied as i64.
Tensor sum(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);
Tensor prod(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);

/// Sums over the axes along which `shape` was broadcast to the input's.
Tensor sum_to(const Tensor& input, const Shape& shape);

Tensor mean(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);

/// Options of `var` and `stddev`.
struct VarianceOptions {
    /// The divisor is the count minus this: 1 is the unbiased estimate, 0 the population's.
    double correction = 1;
    bool keepdim = false;
};

Tensor var(const Tensor& input, const Axes& dims = {}, const VarianceOptions& options = {});

/// PyTorch's `std`, a name that C++ has taken.
Tensor stddev(const Tensor& input, const Axes& dims = {}, const VarianceOptions& options = {});

/// The extremes; NaN wins. Tied elements share the gradient evenly.
Tensor amax(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);
Tensor amin(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);
Tensor max(const Tensor& input);
Tensor min(const Tensor& input);

/// The position of the first extreme, counted row-major within `dims`.
Tensor argmax(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);
Tensor argmin(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);

/// Elements, with their positions along an axis: `auto [values, indices] = max(x, 1);`.
struct ValuesAndIndices {
    Tensor values;
    Tensor indices;
};

/// The first extreme along one axis, which gets the whole gradient.
ValuesAndIndices max(const Tensor& input, Axis dim, Flag keepdim = false);
ValuesAndIndices min(const Tensor& input, Axis dim, Flag keepdim = false);

/// Whether any element, or every element, is nonzero. The result is bool.
Tensor any(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);
Tensor all(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);

/// `sum(|input|^p)^(1/p)`. An infinite `p` gives the largest or smallest magnitude, and 0 counts what is not zero.
Tensor norm(const Tensor& input, double p = 2, const Axes& dims = {}, Flag keepdim = false);

/// When `cdist` takes Euclidean distances from a matrix product, which is fast but loses the digits of close points.
/// By default it does if either side has more than 25.
enum class CdistMode { use_mm_for_euclid_dist_if_necessary, use_mm_for_euclid_dist, donot_use_mm_for_euclid_dist };

/// The `p`-norm of the difference between each row of `[..., P, M]` and each of `[..., R, M]`, as `[..., P, R]`.
Tensor cdist(const Tensor& x1, const Tensor& x2, double p = 2,
             CdistMode compute_mode = CdistMode::use_mm_for_euclid_dist_if_necessary);

/// `log(sum(exp(input)))`, without overflow.
Tensor logsumexp(const Tensor& input, const Axes& dims = {}, Flag keepdim = false);

/// The running sum and product along an axis. Integers and bools give i64.
Tensor cumsum(const Tensor& input, Axis dim);
Tensor cumprod(const Tensor& input, Axis dim);

/// The running extreme along an axis, with the last position that held it; NaN wins.
ValuesAndIndices cummax(const Tensor& input, Axis dim);
ValuesAndIndices cummin(const Tensor& input, Axis dim);

/// `log(cumsum(exp(input), dim))`, without overflow.
Tensor logcumsumexp(const Tensor& input, Axis dim);

/// A stable sort, in which NaN is the largest value.
ValuesAndIndices sort(const Tensor& input, Axis dim = -1, Flag descending = false);
Tensor argsort(const Tensor& input, Axis dim = -1, Flag descending = false);

/// The `k` largest or smallest elements along an axis, the most extreme first.
ValuesAndIndices topk(const Tensor& input, std::int64_t k, Axis dim = -1, Flag largest = true);

}  // namespace tenon
#pragma GCC visibility pop
