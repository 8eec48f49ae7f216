// Softmax and cross-entropy on one contiguous row of f32.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// log(sum(exp(x))) in two parts, as adding them would lose the second when the first is large.
struct LogSum {
    float row_max;
    float log_sum;
};

struct SoftmaxRows {
    void (*softmax)(const float* x, float* y, std::int64_t count);
    void (*log_softmax)(const float* x, float* y, std::int64_t count);
    void (*softmax_backward)(const float* grad, const float* y, float* result, std::int64_t count);
    void (*log_softmax_backward)(const float* grad, const float* y, float* result, std::int64_t count);
    LogSum (*log_sum)(const float* x, std::int64_t count);
    /// `y = exp(x - row_max - log_sum) * scale`.
    void (*scaled_probabilities)(const float* x, LogSum total, float scale, float* y, std::int64_t count);
};

SoftmaxRows softmax_rows();

}  // namespace tenon::onednn
