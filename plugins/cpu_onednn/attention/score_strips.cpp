// Bound by exp, which is taken once for each score. A vector of queries goes down all keys, which are in L1.
#include "score_strips.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/score_strips.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// For x <= 0 or NaN. What would be subnormal is 0, so hidden keys take no longer than others.
HWY_INLINE Floats probability_of(Floats x) {
    const auto vanishes = x < splat(-87.0F);
    const Floats kept = hn::IfThenZeroElse(vanishes, x);
    hn::Vec<IntTag> exponent;
    const Floats fraction = exp_fraction(kept, exponent);
    return hn::IfThenZeroElse(vanishes, fraction * power_of_two(exponent));
}

/// What is subtracted from the scores, such that nothing but -inf gives zeros.
HWY_INLINE Floats shift_for(Floats largest) {
    return hn::IfThenZeroElse(largest == splat(-infinity), largest);
}

/// Scales and masks the products of the queries from `query` on, and returns their largest scores.
HWY_INLINE Floats make_scores(const ScoreStrip& strip, std::int64_t query) {
    const Floats scale = splat(strip.scale), hidden = splat(-infinity);
    Floats largest = hidden;
    const auto for_keys = [&](std::int64_t first, std::int64_t end, const auto& masked) HWY_ATTR {
        for (std::int64_t key = first, at = first * strip.step + query; key < end; ++key, at += strip.step) {
            Floats score = load(strip.values + at) * scale;
            if (strip.bias != nullptr) {
                const Floats bias = strip.shares_bias ? splat(strip.bias[key]) : load(strip.bias + at);
                score = hn::IfThenElse(bias == hidden, hidden, score + bias);
            }
            score = masked(key, score);
            store(strip.values + at, score);
            largest = hn::Max(largest, score);  // a NaN need not win, since it reaches the total through its own term
        }
    };
    const std::int64_t seen_by_all = std::clamp<std::int64_t>(query + strip.diagonal + 1, 0, strip.keys);
    for_keys(0, seen_by_all, [](std::int64_t, Floats score) HWY_ATTR { return score; });
    for_keys(seen_by_all, strip.keys, [&](std::int64_t key, Floats score) HWY_ATTR {
        const std::int64_t earlier = std::min(key - query - strip.diagonal, float_lanes);
        return hn::IfThenElse(hn::FirstN(FloatTag(), earlier), hidden, score);
    });
    return largest;
}

HWY_INLINE Floats dropout_factors(const ScoreStrip& strip, std::int64_t at) {
    return hn::IfThenZeroElse(load(strip.draws + at) < splat(strip.dropout), splat(strip.kept));
}

HWY_INLINE void scale_sums(const RunningColumns& running, std::int64_t step, std::int64_t query, Floats factor) {
    float* sums = running.sums + query;
    for (std::int64_t row = 0; row < running.rows; ++row, sums += step) store(sums, load(sums) * factor);
}

HWY_FLATTEN void exponentiate(ScoreStrip strip, RunningColumns running) {
    for (std::int64_t query = 0; query < strip.queries; query += float_lanes) {
        const Floats before = load(running.largest + query), largest = hn::Max(before, make_scores(strip, query));
        const Floats shift = shift_for(largest);
        Floats total = splat(0);
        for (std::int64_t at = query; at < strip.keys * strip.step; at += strip.step) {
            const Floats term = probability_of(load(strip.values + at) - shift);
            store(strip.values + at, strip.draws != nullptr ? term * dropout_factors(strip, at) : term);
            total += term;
        }
        const Floats shrinkage = probability_of(before - shift);
        store(running.largest + query, largest);
        store(running.totals + query, hn::MulAdd(load(running.totals + query), shrinkage, total));
        if (!hn::AllTrue(FloatTag(), before == splat(-infinity))) scale_sums(running, strip.step, query, shrinkage);
    }
}

HWY_FLATTEN void conclude(RunningColumns running, std::int64_t step, std::int64_t queries, float* logsumexps) {
    for (std::int64_t query = 0; query < queries; query += float_lanes) {
        const Floats total = load(running.totals + query);
        scale_sums(running, step, query, splat(1) / hn::IfThenElse(total == splat(0), splat(1), total));
        store(logsumexps + query, load(running.largest + query) + vector_log(total));
    }
}

HWY_FLATTEN void differentiate(ScoreStrip strip, const float* logsumexps, const float* mean_derivatives,
                               float* derivatives) {
    for (std::int64_t query = 0; query < strip.queries; query += float_lanes) {
        make_scores(strip, query);
        const Floats shift = shift_for(load(logsumexps + query)), mean = load(mean_derivatives + query);
        for (std::int64_t at = query; at < strip.keys * strip.step; at += strip.step) {
            // Another kernel's forward pass may have rounded a score down.
            const Floats excess = load(strip.values + at) - shift;
            const Floats probability = probability_of(hn::IfThenZeroElse(excess > splat(0), excess));
            const Floats factor = strip.draws != nullptr ? dropout_factors(strip, at) : splat(1);
            store(strip.values + at, probability * factor);
            store(derivatives + at, probability * hn::MulSub(load(derivatives + at), factor, mean));
        }
    }
}

void bias_of(float* bias, const std::uint8_t* allowed, std::int64_t step, std::int64_t count) {
    if (step != 1) {
        for (std::int64_t at = 0; at < count; ++at) bias[at] = allowed[at * step] != 0 ? 0 : -infinity;
        return;
    }
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) bias[at] = allowed[at] != 0 ? 0 : -infinity;
}

ScoreStrips find_score_strips() {
    return {exponentiate, conclude, differentiate, bias_of};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_score_strips);

ScoreStrips score_strips() {
    return HWY_DYNAMIC_DISPATCH(find_score_strips)();
}

}  // namespace tenon::onednn
#endif
