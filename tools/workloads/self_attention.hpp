// Attention as the workloads use it, with heads of 64.
#pragma once

#include "task.hpp"

namespace tenon::tools {

inline constexpr Int head_width = 64;

/// From `[N, T, width]` to `[N, heads, T, 64]`, and back.
inline Tensor to_heads(const Tensor& x) {
    return x.view({x.size(0), x.size(1), -1, head_width}).transpose(1, 2);
}

inline Tensor from_heads(const Tensor& x) {
    return x.transpose(1, 2).flatten(2);
}

struct SelfAttention : nn::Module {
    nn::Linear project_in, project_out;
    TENON_MEMBERS(project_in, project_out)

    explicit SelfAttention(Int width) : project_in(width, 3 * width), project_out(width, width) {}

    Tensor operator()(const Tensor& x, const AttentionOptions& options = {}) const {
        const Tensors parts = project_in(x).chunk(3, -1);
        return project_out(from_heads(
            scaled_dot_product_attention(to_heads(parts[0]), to_heads(parts[1]), to_heads(parts[2]), options)));
    }
};

}  // namespace tenon::tools
