#include "traced_gradients.hpp"

namespace tenon::internal {

void TracedGradients::restore() const {
    for (const auto& [weak, gradient] : found_) {
        if (const std::shared_ptr<TensorData> owner = weak.lock()) static_cast<TensorImpl&>(*owner).grad = gradient;
    }
}

void TracedGradients::require_as_found() const {
    for (const auto& [weak, gradient] : found_) {
        const std::shared_ptr<TensorData> owner = weak.lock();
        if (!owner || static_cast<TensorImpl&>(*owner).grad.internal_state() == gradient.internal_state()) continue;
        fail(
            "a traced function uses a tensor's grad(), which backward() or zero_grad() has since made or dropped. "
            "Trace the whole step, from backward() to zero_grad(), while there are no gradients; or use compile()");
    }
}

}  // namespace tenon::internal
