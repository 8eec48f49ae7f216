// Searching, counting and order statistics.
#pragma once

#include <tenon/ops/reduce.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// With `right`, a value goes after those that equal it, and not before them.
struct SearchOptions {
    bool right = false;
};

/// Where each of `values` would go in the ascending vector `sorted`, as i64. If that has more axes, each of its rows
/// serves the same row of `values`. NaN is the largest value.
Tensor searchsorted(const Tensor& sorted, const Tensor& values, const SearchOptions& options = {});
Tensor bucketize(const Tensor& input, const Tensor& boundaries, const SearchOptions& options = {});

Tensor count_nonzero(const Tensor& input, const Axes& dims = {});

/// Options of `bincount`.
struct BincountOptions {
    /// What each element adds in place of 1. The result is then f32 if these are, and else f64.
    Tensor weights = {};
    std::int64_t minlength = 0;
};

/// How often each of 0, 1, 2... occurs in a vector of integers. It waits for the device.
Tensor bincount(const Tensor& input, const BincountOptions& options = {});

/// How many elements fall in each of `bins` equal parts of [min, max], in the input's dtype. If the ends are equal,
/// those of the elements are taken, which waits for the device.
Tensor histc(const Tensor& input, std::int64_t bins = 100, double min = 0, double max = 0);

/// What else `unique` is to find.
struct UniqueOptions {
    bool return_inverse = false;
    bool return_counts = false;
};

/// What was not asked for is undefined.
struct UniqueValues {
    Tensor values;
    /// For each element of the input, its position in `values`.
    Tensor inverse_indices;
    Tensor counts;
};

/// The distinct elements, ascending, of which each NaN is one. These have no gradient, and wait for the device.
Tensor unique(const Tensor& input);
UniqueValues unique(const Tensor& input, const UniqueOptions& options);

/// The same for the first of each run of equal elements, in row-major order.
Tensor unique_consecutive(const Tensor& input);
UniqueValues unique_consecutive(const Tensor& input, const UniqueOptions& options);

/// The `k`th smallest element along an axis, counting from 1.
ValuesAndIndices kthvalue(const Tensor& input, std::int64_t k, Axis dim = -1, Flag keepdim = false);

/// The middle element, or the lower of the two in the middle; NaN wins. Among equal ones, one gets the whole gradient.
Tensor median(const Tensor& input);
ValuesAndIndices median(const Tensor& input, Axis dim, Flag keepdim = false);

/// What a quantile between two elements is.
enum class Interpolation { linear, lower, higher, nearest, midpoint };

/// Options of `quantile`. Without `dim`, the elements count as one row.
struct QuantileOptions {
    std::optional<Axis> dim = {};
    bool keepdim = false;
    Interpolation interpolation = Interpolation::linear;
};

/// The value that a share `q` of the elements lie below; NaN wins. A vector of shares gives a new first axis, and
/// waits for the device. Shares have no gradient.
Tensor quantile(const Tensor& input, double q, const QuantileOptions& options = {});
Tensor quantile(const Tensor& input, const Tensor& q, const QuantileOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
