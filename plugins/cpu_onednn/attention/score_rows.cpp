// Bound by exp, which is taken once for each visible score. The row stays in the first-level cache.
#include "score_rows.hpp"

#include <algorithm>
#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/score_rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

static_assert(score_padding % float_lanes == 0);

/// Scales and masks the visible products, and fills their last vector with -inf. Returns where that vector ends.
HWY_INLINE std::int64_t make_scores(const ScoreRow& row) {
    float* const values = row.values;
    const std::int64_t visible = row.visible;
    const float scale = row.scale;
    if (const std::uint8_t* const allowed = row.allowed) {
#pragma omp simd
        for (std::int64_t at = 0; at < visible; ++at) values[at] = allowed[at] != 0 ? values[at] * scale : -infinity;
    } else if (const float* const bias = row.bias) {
#pragma omp simd
        for (std::int64_t at = 0; at < visible; ++at) values[at] = values[at] * scale + bias[at];
    }
    const Floats factor = splat(row.allowed != nullptr || row.bias != nullptr ? 1 : scale);
    std::int64_t at = 0;
    for (; at + float_lanes <= visible; at += float_lanes) store(values + at, load(values + at) * factor);
    if (at == visible) return at;
    const auto is_visible = hn::FirstN(FloatTag(), visible - at);
    store(values + at, hn::IfThenElse(is_visible, load(values + at) * factor, splat(-infinity)));
    return at + float_lanes;
}

HWY_INLINE void clear_from(float* values, std::int64_t start, std::int64_t count) {
    for (std::int64_t at = start; at < count; at += float_lanes) store(values + at, splat(0));
}

/// What is subtracted from the scores, such that a row of nothing but -inf gives zeros.
HWY_INLINE float shift_for(float largest) {
    return largest == -infinity ? 0 : largest;
}

/// A NaN need not win the maximum, since it reaches the total through its own term.
HWY_FLATTEN float exponentiate(const ScoreRow& row, RunningSoftmax& softmax) {
    float* const values = row.values;
    const std::int64_t end = make_scores(row);
    Floats best = splat(softmax.largest);
    for (std::int64_t at = 0; at < end; at += float_lanes) best = hn::Max(best, load(values + at));
    const float largest = hn::GetLane(hn::MaxOfLanes(FloatTag(), best));

    const Floats shift = splat(shift_for(largest));
    Floats total = splat(0);
    for (std::int64_t at = 0; at < end; at += float_lanes) {
        const Floats term = vector_exp(load(values + at) - shift);
        store(values + at, term);
        total += term;
    }
    clear_from(values, end, row.count);
    const float shrinkage = softmax.largest == -infinity ? 1 : std::exp(softmax.largest - largest);
    softmax = {largest, softmax.total * shrinkage + hn::GetLane(hn::SumOfLanes(FloatTag(), total))};
    return shrinkage;
}

float dot(const float* a, const float* b, std::int64_t count) {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (std::int64_t at = 0; at < count; ++at) total += a[at] * b[at];
    return total;
}

void scale(float* values, std::int64_t count, float factor) {
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) values[at] *= factor;
}

ScoreRows find_score_rows() {
    return {exponentiate, dot, scale};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_score_rows);

ScoreRows score_rows() {
    return HWY_DYNAMIC_DISPATCH(find_score_rows)();
}

}  // namespace tenon::onednn
#endif
