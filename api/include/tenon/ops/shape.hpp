// Views, and the ops that rearrange elements. A view shares its input's memory.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// A view where the strides allow one, else a copy. One size may be -1.
Tensor reshape(const Tensor& input, const Shape& shape);

/// As `reshape`, for a result that is meant to share its elements. Where the channels-last order of images forces a
/// copy, using either tensor after a write to the other is an error.
Tensor view(const Tensor& input, const Shape& shape);

/// Merges the axes from `start_dim` to `end_dim`, as `reshape` would.
Tensor flatten(const Tensor& input, std::int64_t start_dim = 0, std::int64_t end_dim = -1);

/// A view with two axes swapped.
Tensor transpose(const Tensor& input, std::int64_t dim0, std::int64_t dim1);

/// A view whose axis `i` is the input's axis `dims[i]`.
Tensor permute(const Tensor& input, const Axes& dims);

/// A view without those of `dims` (by default, of all axes) that have size 1.
Tensor squeeze(const Tensor& input, const Axes& dims = {});

/// A view with a new axis of size 1.
Tensor unsqueeze(const Tensor& input, std::int64_t dim);

/// A view that repeats axes of size 1 and new leading ones. A size of -1 keeps the input's.
Tensor expand(const Tensor& input, const Shape& shape);

/// A view of one position along an axis, without that axis.
Tensor select(const Tensor& input, std::int64_t dim, std::int64_t index);

/// A view of Python's `start:end:step` along an axis. The step must be positive.
Tensor slice(const Tensor& input, std::int64_t dim, std::optional<std::int64_t> start,
             std::optional<std::int64_t> end = {}, std::int64_t step = 1);

/// A view of exactly `length` positions along an axis.
Tensor narrow(const Tensor& input, std::int64_t dim, std::int64_t start, std::int64_t length);

/// Views of `size` positions each; the last may be shorter.
Tensors split(const Tensor& input, std::int64_t size, std::int64_t dim = 0);

/// Views of the given lengths, which must add up to the axis.
Tensors split(const Tensor& input, const Shape& sizes, std::int64_t dim = 0);
Tensors split(const Tensor& input, std::initializer_list<std::int64_t> sizes, std::int64_t dim = 0);

/// At most `chunks` views of equal length; the last may be shorter.
Tensors chunk(const Tensor& input, std::int64_t chunks, std::int64_t dim = 0);

/// A view of each position along an axis.
Tensors unbind(const Tensor& input, std::int64_t dim = 0);

/// Joins tensors along an existing axis, in their promoted dtype.
Tensor cat(const Tensors& tensors, std::int64_t dim = 0);

/// Joins tensors of one shape along a new axis.
Tensor stack(const Tensors& tensors, std::int64_t dim = 0);

/// Tiles the input `repeats[i]` times along each axis.
Tensor repeat(const Tensor& input, const Shape& repeats);

/// What fills the padding: a value, the mirror image, the element at the edge, or those of the other end.
enum class PadMode { constant, reflect, replicate, circular };

/// Options of `pad`.
struct PadOptions {
    PadMode mode = PadMode::constant;
    Scalar value = 0;
};

/// `padding` is (before, after) for the last axis, then for the one before it, and so on. A negative amount crops.
Tensor pad(const Tensor& input, const Shape& padding, const PadOptions& options = {});

/// A copy that is reversed along `dims`.
Tensor flip(const Tensor& input, const Axes& dims);

/// Copies of the last two axes with zeros above (`tril`) or below (`triu`) a diagonal.
Tensor tril(const Tensor& input, std::int64_t diagonal = 0);
Tensor triu(const Tensor& input, std::int64_t diagonal = 0);

/// A view in which the axes `source` are at `destination`, and the others in their order.
Tensor movedim(const Tensor& input, const Axes& source, const Axes& destination);

/// A copy in which each element has moved on by `shifts` along `dims`, and those that leave come in again at the start.
/// Without `dims`, the elements count as one row.
Tensor roll(const Tensor& input, const Shape& shifts, const Axes& dims = {});

/// A copy that is turned by `k` quarters, from the first of `dims` towards the second.
Tensor rot90(const Tensor& input, std::int64_t k = 1, const Axes& dims = {0, 1});

/// As `repeat`, but `repeats` may leave out leading axes.
Tensor tile(const Tensor& input, const Shape& repeats);

/// Repeats each position along an axis where it stands. Without `dim`, the elements count as one row.
Tensor repeat_interleave(const Tensor& input, std::int64_t repeats, std::optional<std::int64_t> dim = {});

/// The same with a count for each position. It waits for the device.
Tensor repeat_interleave(const Tensor& input, const Tensor& repeats, std::optional<std::int64_t> dim = {});

/// Whether a grid's first two axes go with its first two vectors, or are swapped.
enum class GridIndexing { ij, xy };

/// Views that spread each vector over the grid of them all.
Tensors meshgrid(const Tensors& vectors, GridIndexing indexing = GridIndexing::ij);

/// The matrix with a vector on that diagonal, or a copy of that diagonal of a matrix.
Tensor diag(const Tensor& input, std::int64_t diagonal = 0);

/// Turns `[..., c * factor^2, h, w]` into `[..., c, h * factor, w * factor]`, and back.
Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor);

}  // namespace tenon
#pragma GCC visibility pop
