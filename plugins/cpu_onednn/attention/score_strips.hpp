// What attention does to its scores between the products. They lie with a row for each key, so that a vector holds
// several queries, and no maximum or sum has to cross lanes.
#pragma once

#include <cstdint>

namespace tenon::onednn {

/// The products of some keys with a few queries, and what turns them into probabilities. All rows, and the arrays with
/// a number for each query, are read and written in whole vectors.
struct ScoreStrip {
    float* values;
    std::int64_t step;
    std::int64_t keys;
    std::int64_t queries;
    float scale;
    /// Query `q` sees no key after `q + diagonal`.
    std::int64_t diagonal;
    /// Added to the scores, which -inf hides. It is null, or laid out as `values`, or one number for each key.
    const float* bias = nullptr;
    bool shares_bias = false;
    /// Null, or laid out as `values`. A probability whose draw is below `dropout` is dropped.
    const float* draws = nullptr;
    float dropout = 0;
    /// What the others are multiplied by.
    float kept = 1;
};

/// For each query: the largest score so far, the sum of `exp(score - largest)`, and a column of `rows` values that are
/// weighted by those terms. The rows are as far apart as a strip's.
struct RunningColumns {
    float* largest;
    float* totals;
    float* sums;
    std::int64_t rows;
};

struct ScoreStrips {
    /// Takes the strip into `running`, whose sums shrink to match, and replaces it with the weights of its keys'
    /// values.
    void (*exponentiate)(ScoreStrip strip, RunningColumns running);
    /// Divides the sums of so many queries by their totals, and writes each logsumexp.
    void (*conclude)(RunningColumns running, std::int64_t step, std::int64_t queries, float* logsumexps);
    /// Replaces the strip with those weights, and their gradients, `derivatives`, with the gradients of the scores.
    void (*differentiate)(ScoreStrip strip, const float* logsumexps, const float* mean_derivatives, float* derivatives);
    /// 0 where a key is allowed, and else -inf.
    void (*bias_of)(float* bias, const std::uint8_t* allowed, std::int64_t step, std::int64_t count);
};

ScoreStrips score_strips();

}  // namespace tenon::onednn
