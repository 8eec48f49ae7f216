// Bound by exp, of which each function takes one per element. A row is read from memory once and then from the cache.
#include "softmax_rows.hpp"

#include <algorithm>
#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/softmax_rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

float maximum(const float* x, std::int64_t count) {
    Floats best = splat(-infinity);
    auto has_nan = hn::IsNaN(best);
    for (std::int64_t at = 0; at < count; at += float_lanes) {
        // The last vector may overlap the one before it.
        const Floats value =
            count < float_lanes ? load_first(x, count, -infinity) : load(x + std::min(at, count - float_lanes));
        best = hn::Max(best, value);
        has_nan = hn::Or(has_nan, hn::IsNaN(value));
    }
    return hn::AllFalse(FloatTag(), has_nan) ? hn::GetLane(hn::MaxOfLanes(FloatTag(), best))
                                             : std::numeric_limits<float>::quiet_NaN();
}

/// The sum of `term(from[i]...)`, which is also stored in `terms` unless that is null. Lanes add 64 terms at most.
template <class Term, class... Sources>
HWY_INLINE float sum_of(float* terms, std::int64_t count, const Term& term, Sources... from) {
    double total = 0;
    for (std::int64_t at = 0; at < count;) {
        const std::int64_t end = std::min(count, at + 64 * float_lanes);
        Floats partial = splat(0);
        for (; at + float_lanes <= end; at += float_lanes) {
            const Floats value = term(load(from + at)...);
            if (terms != nullptr) store(terms + at, value);
            partial += value;
        }
        if (at < end) {
            const Floats value = term(load_first(from + at, end - at, from[at])...);
            if (terms != nullptr) store_first(terms + at, end - at, value);
            partial += hn::IfThenElseZero(hn::FirstN(FloatTag(), end - at), value);
            at = end;
        }
        total += hn::GetLane(hn::SumOfLanes(FloatTag(), partial));
    }
    return static_cast<float>(total);
}

HWY_FLATTEN float sum_of_exp(const float* x, float row_max, float* terms, std::int64_t count) {
    return sum_of(terms, count, [=](Floats value) HWY_ATTR { return vector_exp(value - splat(row_max)); }, x);
}

LogSum log_sum(const float* x, std::int64_t count) {
    const float row_max = maximum(x, count);
    return {row_max, std::log(sum_of_exp(x, row_max, nullptr, count))};
}

void softmax(const float* x, float* y, std::int64_t count) {
    const float scale = 1 / sum_of_exp(x, maximum(x, count), y, count);
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) y[at] *= scale;
}

void log_softmax(const float* x, float* y, std::int64_t count) {
    const LogSum total = log_sum(x, count);
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) y[at] = x[at] - total.row_max - total.log_sum;
}

void softmax_backward(const float* grad, const float* y, float* result, std::int64_t count) {
    const float dot = sum_of(nullptr, count, [](Floats a, Floats b) HWY_ATTR { return a * b; }, grad, y);
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) result[at] = (grad[at] - dot) * y[at];
}

HWY_FLATTEN void log_softmax_backward(const float* grad, const float* y, float* result, std::int64_t count) {
    const float total = sum_of(nullptr, count, [](Floats a) HWY_ATTR { return a; }, grad);
    const auto gradient = [=](Floats a, Floats b) HWY_ATTR { return hn::NegMulAdd(vector_exp(b), splat(total), a); };
    transform(result, count, gradient, grad, y);
}

HWY_FLATTEN void scaled_probabilities(const float* x, LogSum total, float scale, float* y, std::int64_t count) {
    const auto probability = [=](Floats value) HWY_ATTR {
        return vector_exp(value - splat(total.row_max) - splat(total.log_sum)) * splat(scale);
    };
    transform(y, count, probability, x);
}

/// A vector's worth of a block's columns.
struct Columns {
    HWY_INLINE Floats operator[](std::int64_t at) const { return load(block.elements[at] + first); }

    const ShortRows& block;
    std::int64_t first;
};

HWY_INLINE Floats maxima(Columns x, std::int64_t length) {
    Floats best = x[0];
    for (std::int64_t at = 1; at < length; ++at)
        best = hn::IfThenElse(hn::Or(x[at] > best, hn::IsNaN(x[at])), x[at], best);
    return best;
}

HWY_INLINE Floats log_sums(Columns x, Floats row_max, std::int64_t length) {
    Floats total = splat(0);
    for (std::int64_t at = 0; at < length; ++at) total += vector_exp(x[at] - row_max);
    return vector_log(total);
}

HWY_FLATTEN void columns_forward(ShortRows& block, std::int64_t length, bool is_log) {
    for (std::int64_t first = 0; first < ShortRows::width; first += float_lanes) {
        const Columns x{block, first};
        const Floats row_max = maxima(x, length);
        if (is_log) {
            const Floats log_sum = log_sums(x, row_max, length);
            for (std::int64_t at = 0; at < length; ++at) store(block.elements[at] + first, x[at] - row_max - log_sum);
            continue;
        }
        Floats total = splat(0);
        for (std::int64_t at = 0; at < length; ++at) {
            store(block.elements[at] + first, vector_exp(x[at] - row_max));
            total += x[at];
        }
        const Floats scale = splat(1) / total;
        for (std::int64_t at = 0; at < length; ++at) store(block.elements[at] + first, x[at] * scale);
    }
}

HWY_FLATTEN void columns_backward(ShortRows& block, const ShortRows& results, std::int64_t length, bool is_log) {
    for (std::int64_t first = 0; first < ShortRows::width; first += float_lanes) {
        const Columns grad{block, first}, y{results, first};
        Floats total = splat(0);
        for (std::int64_t at = 0; at < length; ++at) total += is_log ? grad[at] : grad[at] * y[at];
        for (std::int64_t at = 0; at < length; ++at) {
            store(block.elements[at] + first,
                  is_log ? hn::NegMulAdd(vector_exp(y[at]), total, grad[at]) : (grad[at] - total) * y[at]);
        }
    }
}

HWY_FLATTEN void columns_log_sum(ShortRows& block, std::int64_t length) {
    for (std::int64_t first = 0; first < ShortRows::width; first += float_lanes) {
        const Floats row_max = maxima({block, first}, length), log_sum = log_sums({block, first}, row_max, length);
        store(block.elements[0] + first, row_max);
        store(block.elements[1] + first, log_sum);
    }
}

SoftmaxColumns find_softmax_columns() {
    return {columns_forward, columns_backward, columns_log_sum};
}

SoftmaxRows find_softmax_rows() {
    return {softmax, log_softmax, softmax_backward, log_softmax_backward, log_sum, scaled_probabilities};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_softmax_rows);
HWY_EXPORT(find_softmax_columns);

SoftmaxColumns softmax_columns() {
    return HWY_DYNAMIC_DISPATCH(find_softmax_columns)();
}

SoftmaxRows softmax_rows() {
    return HWY_DYNAMIC_DISPATCH(find_softmax_rows)();
}

}  // namespace tenon::onednn
#endif
