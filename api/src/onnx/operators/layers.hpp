// The operators that stand for patterns. Each gives no results for operands that its layer cannot take.
#pragma once

#include "../operator.hpp"

namespace tenon::onnx {

/// Of query, transposed key, value, mask, a divisor and three factors, with the attributes of its softmax.
extern const Operator attention_layer;

/// Of x, weight, bias and eps.
extern const Operator layer_norm_layer;

extern const Operator gelu_layer;
extern const Operator silu_layer;

/// Of x, a weight `[in, out]` and a bias.
extern const Operator linear_layer;

}  // namespace tenon::onnx
