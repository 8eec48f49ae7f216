// How parameters start, in this thread's InitScope.
#pragma once

#include <tenon/nn/init_scope.hpp>

namespace tenon::internal {

bool skips_init();

/// On the scope's device, and in its dtype if it is floating.
Tensor placed(const Tensor& tensor);

/// Standard normal, and uniform within `bound`. They are drawn in f32, so that one seed gives one model in any dtype.
Tensor initial_normal(const Shape& shape);
Tensor initial_uniform(const Shape& shape, double bound);

/// PyTorch's default for weights and biases alike: uniform within 1 / sqrt(fan_in).
Tensor initial_values(const Shape& shape, std::int64_t fan_in);

}  // namespace tenon::internal
