// The kernels for recurrent layers and attention. Each returns a plan, or declines by throwing Unsupported.
#pragma once

#include "libraries.hpp"

namespace tenon::cudnn {

std::unique_ptr<Plan> prepare_recurrent(const Problem& problem);
std::unique_ptr<Plan> prepare_recurrent_backward(const Problem& problem);

/// `attention` and `attention_backward`. It is built only where cudnn-frontend is found.
std::unique_ptr<Plan> prepare_attention(const Problem& problem);

}  // namespace tenon::cudnn
