// Layers return images channels-last, where PyTorch's are row-major. That must not change which calls share memory.
#pragma once

#include <tenon/tensor.hpp>

#include <optional>

namespace tenon::internal {

/// For a channels-last image or a view of one, the layout that it would have if the image were row-major. Nothing for
/// other tensors, nor inside decompositions and gradient rules, which write to no view by surprise.
std::optional<Layout> layout_if_row_major(const Tensor& tensor);

/// `reshape` for the library's own use: a view wherever the strides allow one, and else a plain copy.
Tensor regrouped(const Tensor& tensor, const Shape& shape);

/// While it lives, this thread's tensors are taken as they lie.
class OwnImageOrder {
public:
    OwnImageOrder();
    ~OwnImageOrder();
    OwnImageOrder(const OwnImageOrder&) = delete;
    OwnImageOrder& operator=(const OwnImageOrder&) = delete;
};

}  // namespace tenon::internal
