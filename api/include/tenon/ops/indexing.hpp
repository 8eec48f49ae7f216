// Reading and writing by index. On a GPU, an index out of range is reported by the next synchronisation.
#pragma once

#include <tenon/tensor.hpp>

// `x[1, 2]` would mean `x[2]`.
#ifdef __clang__
#pragma clang diagnostic error "-Wdeprecated-comma-subscript"
#else
#pragma GCC diagnostic error "-Wcomma-subscript"
#endif

#pragma GCC visibility push(default)
namespace tenon {

/// Python's `start:stop:step`. `Slice()` is a whole axis, and `Slice({}, -1)` all but its last position.
struct Slice {
    explicit Slice(std::optional<std::int64_t> start = {}, std::optional<std::int64_t> stop = {}, std::int64_t step = 1)
        : start(start), stop(stop), step(step) {}

    std::optional<std::int64_t> start;
    std::optional<std::int64_t> stop;
    std::int64_t step;
};

/// Python's `...` and `None` in an index.
enum class IndexMarker { ellipsis, new_axis };
inline constexpr IndexMarker ellipsis = IndexMarker::ellipsis;
inline constexpr IndexMarker new_axis = IndexMarker::new_axis;

/// One entry of an index: a position, a Slice, `ellipsis`, `new_axis`, a tensor of positions or a bool mask.
class Index {
public:
    enum class Kind { position, slice, ellipsis, new_axis, tensor };

    template <std::integral Integer>
        requires(!std::is_same_v<Integer, bool>)
    Index(Integer position) : kind(Kind::position), position(static_cast<std::int64_t>(position)) {}

    Index(Slice slice) : kind(Kind::slice), slice(slice) {}
    Index(IndexMarker marker) : kind(marker == IndexMarker::ellipsis ? Kind::ellipsis : Kind::new_axis) {}
    Index(const Tensor& tensor) : kind(Kind::tensor), tensor(tensor) {}

    Kind kind;
    std::int64_t position = 0;
    Slice slice;
    Tensor tensor;
};

/// `input[indices]`: a view, unless an entry is a tensor. A mask waits for the device.
Tensor index(const Tensor& input, List<Index> indices);

/// `input[indices] = values`, in place. Where positions repeat, the last wins, or with `accumulate` all are added.
/// If one is out of range, nothing is written.
void index_put_(const Tensor& input, List<Index> indices, const Operand& values, bool accumulate = false);

/// The result of `Tensor::operator[]`: a Tensor, which as a temporary can also be assigned to.
class Indexed : public Tensor {
public:
    Indexed(const Tensor& source, List<Index> indices);
    Indexed(const Indexed&) = default;
    Indexed(Indexed&&) noexcept = default;
    ~Indexed() = default;

    void operator=(const Operand& values) && { index_put_(source_, indices_, values); }
    void operator=(const Indexed& values) && { index_put_(source_, indices_, values); }
    void operator+=(const Operand& other) && { write_back(add_(other)); }
    void operator-=(const Operand& other) && { write_back(sub_(other)); }
    void operator*=(const Operand& other) && { write_back(mul_(other)); }
    void operator/=(const Operand& other) && { write_back(div_(other)); }

    // A named result behaves as any Tensor does.
    Tensor& operator=(const Tensor& other) & { return Tensor::operator=(other); }
    Tensor& operator=(const Indexed& other) & { return Tensor::operator=(other); }
    const Tensor& operator+=(const Operand& other) const& { return add_(other); }
    const Tensor& operator-=(const Operand& other) const& { return sub_(other); }
    const Tensor& operator*=(const Operand& other) const& { return mul_(other); }
    const Tensor& operator/=(const Operand& other) const& { return div_(other); }

private:
    void write_back(const Tensor& changed) const;

    Tensor source_;
    std::vector<Index> indices_;
};

/// The positions `index` (0-d or 1-d) along one axis.
Tensor index_select(const Tensor& input, std::int64_t dim, const Tensor& index);

/// `out[i][j] = input[index[i][j]][j]` for `dim` 0, and likewise for any other axis.
Tensor gather(const Tensor& input, std::int64_t dim, const Tensor& index);

/// A copy of `input` with `out[index[i][j]][j] = src[i][j]` for `dim` 0. Where positions repeat, the last wins.
Tensor scatter(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& src);

/// As `scatter`, but adding.
Tensor scatter_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src);

/// How `scatter_reduce` combines the elements that meet. A mean of integers is rounded down.
enum class ScatterReduction { sum, prod, mean, amax, amin };

/// Without `include_self`, an element of the input counts only where none of the source arrives.
struct ScatterReduceOptions {
    bool include_self = true;
};

/// As `scatter`, but combining. NaN wins an extreme, and tied elements share its gradient evenly.
Tensor scatter_reduce(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& src,
                      ScatterReduction reduce, const ScatterReduceOptions& options = {});

/// A copy of `input` with `value` wherever the bool `mask` is true.
Tensor masked_fill(const Tensor& input, const Tensor& mask, const Operand& value);

/// A copy of `input` with the first elements of `source`, in row-major order, wherever the bool `mask` is true.
Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);

/// Copies of `input` in which the slices at the positions `index` along an axis have had those of `source` added, have
/// been replaced by them, or have been filled.
Tensor index_add(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_copy(const Tensor& input, std::int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_fill(const Tensor& input, std::int64_t dim, const Tensor& index, const Operand& value);

/// As `gather`, but the other axes broadcast. Without `dim`, the elements of each count as one row.
Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<std::int64_t> dim = {});

/// The positions of the nonzero elements, `[count, input.dim()]`, in row-major order. It waits for the device.
Tensor nonzero(const Tensor& input);

}  // namespace tenon
#pragma GCC visibility pop
