// The manual's kernel plugin, around the reference's product.
#include "plugins/a-kernel.inc"

#include "kernels.hpp"

std::unique_ptr<Plan> prepare_matmul(const Problem& problem) {
    return tenon::reference::prepare_matmul(problem);
}
