// What attention does to one query's row of scores between its products.
#pragma once

#include <cmath>
#include <cstdint>

namespace tenon::onednn {

/// Rows are read and written in whole vectors, so their memory must reach to a multiple of this.
inline constexpr std::int64_t score_padding = 16;

/// The products of one query with `count` keys, and what turns them into scores.
struct ScoreRow {
    float* values = nullptr;
    std::int64_t count = 0;
    /// The keys from this one on are in the query's future.
    std::int64_t visible = 0;
    float scale = 1;
    /// At most one of the two masks is given.
    const std::uint8_t* allowed = nullptr;
    const float* bias = nullptr;
};

/// A softmax over the scores so far: the largest, and the sum of `exp(score - largest)`.
struct RunningSoftmax {
    float largest;
    float total;
};

/// The factor that makes up for the rounding of the logsumexp.
inline float correction_of(const RunningSoftmax& softmax, float logsumexp) {
    return softmax.total == 0 ? 1 : std::exp(logsumexp - softmax.largest) / softmax.total;
}

struct ScoreRows {
    /// Takes the row into `softmax`, and replaces it with `exp(score - largest)`. Returns the factor by which the
    /// earlier terms shrink.
    float (*exponentiate)(const ScoreRow& row, RunningSoftmax& softmax);
    float (*dot)(const float* a, const float* b, std::int64_t count);
    void (*scale)(float* values, std::int64_t count, float factor);
};

ScoreRows score_rows();

}  // namespace tenon::onednn
