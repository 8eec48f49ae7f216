// How boxes overlap, and choosing among those that do.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "tensor/axes.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

Tensor area_of(const Tensors& box) {
    return (box[2] - box[0]) * (box[3] - box[1]);
}

/// Which of the boxes, the best first, are kept. The arithmetic is in their own dtype, which decides a close call.
template <class T>
std::vector<std::int64_t> survivors(const Tensor& boxes, double threshold) {
    const Tensor on_host = boxes.cpu();
    const std::span<const T> numbers = on_host.span<const T>();
    const auto overlap = [](const T* a, const T* b) {
        return std::max<T>(std::min(a[2], b[2]) - std::max(a[0], b[0]), 0) *
               std::max<T>(std::min(a[3], b[3]) - std::max(a[1], b[1]), 0);
    };
    const auto area = [](const T* box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    std::vector<std::int64_t> kept;
    for (std::int64_t at = 0; at < boxes.size(0); ++at) {
        const T* box = &numbers[4 * at];
        const auto suppresses = [&](std::int64_t better) {
            const T* other = &numbers[4 * better];
            const T shared = overlap(other, box);
            return shared / (area(other) + area(box) - shared) > threshold;
        };
        if (std::ranges::none_of(kept, suppresses)) kept.push_back(at);
    }
    return kept;
}

}  // namespace

Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2) {
    return named("box_iou", [&] {
        if (boxes1.dim() < 2 || boxes2.dim() < 2 || boxes1.size(-1) != 4 || boxes2.size(-1) != 4)
            fail("the boxes must be [..., N, 4] and [..., M, 4], not ", boxes1.shape(), " and ", boxes2.shape());
        const DType dtype = compute_type(floating_result_type({boxes1, boxes2}));
        Tensors a = unbind(boxes1.to(dtype), -1), b = unbind(boxes2.to(dtype), -1);
        for (Tensor& coordinate : a) coordinate = coordinate.unsqueeze(-1).contiguous();
        for (Tensor& coordinate : b) coordinate = coordinate.unsqueeze(-2).contiguous();
        const auto side = [&](int low) { return clamp(minimum(a[low + 2], b[low + 2]) - maximum(a[low], b[low]), 0); };
        const Tensor shared = side(0) * side(1);
        return shared / (area_of(a) + area_of(b) - shared);
    });
}

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
    internal::require_floating("nms", boxes, "boxes");
    return named("nms", [&] {
        if (scores.dim() != 1 || boxes.shape() != Shape(scores.size(0), 4))
            fail("the boxes must be [N, 4] and the scores [N], not ", boxes.shape(), " and ", scores.shape());
        const Tensor order = argsort(scores, 0, true);
        const Tensor ranked = internal::widened(index_select(boxes.detach(), 0, order)).contiguous();
        const std::vector<std::int64_t> kept = ranked.dtype() == DType::f64 ? survivors<double>(ranked, iou_threshold)
                                                                            : survivors<float>(ranked, iou_threshold);
        return index_select(order, 0, tensor(kept, {.device = order.device()}));
    });
}

}  // namespace tenon
