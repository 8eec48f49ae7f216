#include "image_order.hpp"

#include <tenon/core/op.hpp>

#include "autograd/graph.hpp"

namespace tenon::internal {
namespace {

thread_local int own_order_depth = 0;

}  // namespace

OwnImageOrder::OwnImageOrder() {
    ++own_order_depth;
}

OwnImageOrder::~OwnImageOrder() {
    --own_order_depth;
}

Tensor regrouped(const Tensor& tensor, const Shape& shape) {
    const OwnImageOrder as_it_lies;
    return tensor.reshape(shape);
}

std::optional<Layout> layout_if_row_major(const Tensor& tensor) {
    const Tensor& base = impl_of(tensor).base;
    const Layout& image = (base.defined() ? base : tensor).array().layout();
    if (image.rank() < 3 || image.is_contiguous() || !image.is_channels_last()) return std::nullopt;
    if (own_order_depth > 0 || is_decomposing()) return std::nullopt;

    const std::int64_t channels = image.shape()[1], sample = image.numel() / image.shape()[0];
    Strides strides = tensor.strides();
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
        std::int64_t& stride = strides[axis];
        if (stride >= sample) continue;
        // An axis that runs on from the channels into the positions, or from those into the batch, has no one stride.
        if (stride * (tensor.shape()[axis] - 1) >= (stride < channels ? channels : sample)) return std::nullopt;
        stride = stride < channels ? stride * (sample / channels) : stride / channels;
    }
    return Layout(tensor.dtype(), tensor.shape(), std::move(strides));
}

}  // namespace tenon::internal
