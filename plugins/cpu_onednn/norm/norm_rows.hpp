// The passes of layer, RMS and group norm over dense f32 rows.
#pragma once

#include <cstdint>

#include "channel_passes.hpp"

namespace tenon::onednn {

/// One row of a layer norm, or if it is not centred of an RMS norm.
struct NormRow {
    const float* x;
    const float* weight;
    std::int64_t length;
    bool is_centred;
};

/// The mean is 0 for a row that is not centred.
struct RowStatistics {
    float mean;
    float rstd;
};

struct NormRows {
    RowStatistics (*normalize)(const NormRow& row, const float* bias, double eps, float* y);
    /// Writes x's gradient. Unless `sums` is null, it adds the row's part of the weight's gradient there, and the
    /// bias's after that.
    void (*differentiate)(const NormRow& row, RowStatistics statistics, const float* grad, float* result, float* sums);
    /// `result = (grad * weight - offset - (x - mean) * derivative) * rstd`, with the constants of each column.
    void (*group_gradient)(Rows rows, const float* grad, const float* x, const float* weight, const float* mean,
                           const float* offset, const float* derivative, const float* rstd, float* result);
};

NormRows norm_rows();

}  // namespace tenon::onednn
