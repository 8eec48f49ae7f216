// Softmax and cross-entropy on one contiguous row of f32, or on several short ones at once.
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

/// Short rows would leave most of a vector idle. So they are transposed into a block, as its columns.
struct ShortRows {
    static constexpr std::int64_t width = 16;
    static constexpr std::int64_t longest = 32;

    alignas(64) float elements[longest][width];
};

/// Each function works in place on its first block, whose columns are `length` long.
struct SoftmaxColumns {
    void (*forward)(ShortRows& x, std::int64_t length, bool is_log);
    void (*backward)(ShortRows& grad, const ShortRows& y, std::int64_t length, bool is_log);
    /// Leaves `row_max` and `log_sum` as the first two elements of each column.
    void (*log_sum)(ShortRows& x, std::int64_t length);
};

SoftmaxColumns softmax_columns();

}  // namespace tenon::onednn
