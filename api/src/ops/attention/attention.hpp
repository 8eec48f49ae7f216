// The op behind `scaled_dot_product_attention`.
#pragma once

#include <tenon/ops/attention.hpp>

namespace tenon::internal {

inline Tensor with_dense_rows(const Tensor& tensor) {
    return tensor.strides().back() == 1 ? tensor : tensor.contiguous();
}

/// For operands of four axes with dense rows. Of the options, it reads `dropout_p`, `is_causal` and `scale`.
Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
              const AttentionOptions& options);

}  // namespace tenon::internal
