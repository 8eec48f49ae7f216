// The plugin's kernels. Each returns a plan, or declines by throwing Unsupported.
#pragma once

#include "runtime/libraries.hpp"

namespace tenon::cudnn {

/// `matmul` and `matmul_bias`.
std::unique_ptr<Plan> prepare_matmul(const Problem& problem);

std::unique_ptr<Plan> prepare_convolution(const Problem& problem);
std::unique_ptr<Plan> prepare_convolution_backward_data(const Problem& problem);
std::unique_ptr<Plan> prepare_convolution_backward_weight(const Problem& problem);

struct Fusion;

std::unique_ptr<Plan> prepare_fused_matmul(const Fusion& fusion);
std::unique_ptr<Plan> prepare_fused_convolution(const Fusion& fusion);

/// A matmul or a convolution with a map that is one of the library's epilogues.
std::unique_ptr<Plan> prepare_region(const Problem& problem);

std::unique_ptr<Plan> prepare_avg_pool(const Problem& problem);
std::unique_ptr<Plan> prepare_avg_pool_backward(const Problem& problem);

std::unique_ptr<Plan> prepare_recurrent(const Problem& problem);
std::unique_ptr<Plan> prepare_recurrent_backward(const Problem& problem);

/// `attention` and `attention_backward`. It is built only where cudnn-frontend is found.
std::unique_ptr<Plan> prepare_attention(const Problem& problem);

}  // namespace tenon::cudnn
