// Adaptive average pooling, which is linear: it and its adjoint are each other's gradient. Only windows of unequal size
// need the composites here, whose decompositions pool one axis after another.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <numeric>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "ops/linear_op.hpp"
#include "ops/window.hpp"
#include "resizing.hpp"
#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// The `count` windows along an axis of `size` pixels. Each is read at the longest one's length, along a new axis that
/// follows, and what lies beyond its end is masked.
class Windows {
public:
    /// `model` has the other axes' sizes.
    Windows(const Tensor& model, std::int64_t axis, std::int64_t size, std::int64_t count)
        : axis_(axis), image_(model.shape()), split_(model.shape()) {
        const std::int64_t longest = (size - std::gcd(size, count) + 2 * count - 1) / count;
        const TensorOptions here{.device = model.device()};
        const Arrays taps = map_elements(
            DType::i64,
            {arange(count, here).unsqueeze(1), arange(longest, here), Array::immediate(size), Array::immediate(count)},
            [](Value window, Value offset, Value pixels, Value windows) {
                const Value start = window * pixels / windows;
                const Value end = ((window + 1) * pixels + windows - 1) / windows;
                return Values{minimum(start + offset, end - 1), start + offset < end};
            });
        image_[axis] = size;
        split_[axis] = longest;
        split_.insert(axis, count);
        Shape mask = along_axis(model.dim(), axis, longest);
        mask.insert(axis, count);
        index_ = slice_index(Tensor(taps[0]), image_, axis);
        is_inside_ = Tensor(taps[1]).reshape(mask);
    }

    Tensor average(const Tensor& pixels) const {
        const Tensor windows = take_along(pixels, index_, {axis_}).reshape(split_);
        return sum(where(is_inside_, windows, 0), axis_ + 1) / lengths();
    }

    Tensor spread(const Tensor& grad) const {
        const Tensor shares = where(is_inside_, (grad / lengths()).unsqueeze(axis_ + 1), 0);
        return spread_along(shares.reshape(index_.shape()), index_, image_, {axis_});
    }

private:
    Tensor lengths() const { return sum(is_inside_, axis_ + 1); }

    std::int64_t axis_;
    Shape image_;
    Shape split_;
    Tensor index_;
    Tensor is_inside_;
};

template <bool IsAdjoint>
void decompose(const Call& call) {
    resize_each_axis(widened(input(call, 0)), output(call, 0),
                     [](const Tensor& pixels, std::int64_t axis, std::int64_t size) {
                         if (IsAdjoint) return Windows(pixels, axis, size, pixels.size(axis)).spread(pixels);
                         return Windows(pixels, axis, pixels.size(axis), size).average(pixels);
                     });
}

const Op& forward_op =
    define_op({.name = "adaptive_avg_pool", .shape_rule = resize_layouts<false>, .decompose = decompose<false>});
const Op& backward_op =
    define_op({.name = "adaptive_avg_pool_backward", .shape_rule = resize_layouts<true>, .decompose = decompose<true>});

Tensor average(const Tensor& x, const Axes& counts) {
    const std::int64_t rank = x.dim() - 2;
    const Shape sizes = spatial_sizes(x.shape());
    if (counts == Axes::filled(rank, 1)) return mean(x, all_but_channels(x.dim()).part(1, rank + 1), true);
    Axes window;
    for (std::int64_t axis = 0; axis < rank && sizes[axis] % counts[axis] == 0; ++axis)
        window.push_back(sizes[axis] / counts[axis]);
    if (window.size() == rank) return (rank == 1 ? avg_pool1d : rank == 2 ? avg_pool2d : avg_pool3d)(x, window, {});
    return apply_linear(forward_op, backward_op, x, {{"shape", x.shape()}, {"size", counts}});
}

Tensor adaptive_avg_pool(const char* name, std::int64_t rank, const Tensor& input, const Axes& output_size) {
    require_floating(name, input);
    return named(name, [&] {
        return with_batch_axis(input, rank, [&](const Tensor& x) {
            Axes counts = per_axis("output_size", output_size, rank);
            for (std::int64_t axis = 0; axis < rank; ++axis) {
                if (counts[axis] == -1) counts[axis] = x.size(axis + 2);
            }
            return average(x, checked_per_axis("output_size", counts, rank, 1));
        });
    });
}

}  // namespace

Tensor adaptive_avg_pool1d(const Tensor& input, const Axes& output_size) {
    return adaptive_avg_pool("adaptive_avg_pool1d", 1, input, output_size);
}

Tensor adaptive_avg_pool2d(const Tensor& input, const Axes& output_size) {
    return adaptive_avg_pool("adaptive_avg_pool2d", 2, input, output_size);
}

Tensor adaptive_avg_pool3d(const Tensor& input, const Axes& output_size) {
    return adaptive_avg_pool("adaptive_avg_pool3d", 3, input, output_size);
}

}  // namespace tenon
