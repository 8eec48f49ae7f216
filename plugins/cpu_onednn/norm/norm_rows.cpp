// Bound by memory: a row's last pass fetches the next one into the cache, where all of that row's passes find it. The
// variance is taken about a first estimate of the mean, which the same pass corrects, so a large mean costs no
// accuracy.
#include "norm_rows.hpp"

#include <algorithm>
#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "norm/norm_rows.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

struct Terms {
    Floats first;
    Floats second;
};

struct Means {
    double first = 0;
    double second = 0;
};

HWY_INLINE Terms operator+(Terms a, Terms b) {
    return {a.first + b.first, a.second + b.second};
}

/// The means of the two `terms(from[i]...)`. Lanes add 64 terms at most, four at a time to hide the adder's latency.
template <class Function, class... Sources>
HWY_INLINE Means means_of(std::int64_t count, const Function& terms, Sources... from) {
    const auto terms_at = [&](std::int64_t at) HWY_ATTR { return terms(load(from + at)...); };
    Means sums;
    for (std::int64_t at = 0; at < count;) {
        const std::int64_t end = std::min(count, at + 64 * float_lanes);
        Terms partial{splat(0), splat(0)};
        for (; at + 4 * float_lanes <= end; at += 4 * float_lanes) {
            partial = partial + ((terms_at(at) + terms_at(at + float_lanes)) +
                                 (terms_at(at + 2 * float_lanes) + terms_at(at + 3 * float_lanes)));
        }
        for (; at + float_lanes <= end; at += float_lanes) partial = partial + terms_at(at);
        if (at < end) {
            const auto is_inside = hn::FirstN(FloatTag(), end - at);
            const Terms last = terms(load_first(from + at, end - at)...);
            partial =
                partial + Terms{hn::IfThenElseZero(is_inside, last.first), hn::IfThenElseZero(is_inside, last.second)};
            at = end;
        }
        sums.first += hn::GetLane(hn::SumOfLanes(FloatTag(), partial.first));
        sums.second += hn::GetLane(hn::SumOfLanes(FloatTag(), partial.second));
    }
    return {sums.first / static_cast<double>(count), sums.second / static_cast<double>(count)};
}

HWY_FLATTEN RowStatistics normalize(const NormRow& row, const float* bias, double eps, float* y) {
    const float *x = row.x, *weight = row.weight;
    const std::int64_t length = row.length;
    const auto itself = [](Floats value) HWY_ATTR { return Terms{value, splat(0)}; };
    const auto estimate = static_cast<float>(row.is_centred ? means_of(length, itself, x).first : 0);
    const auto deviations = [estimate](Floats value) HWY_ATTR {
        const Floats deviation = value - splat(estimate);
        return Terms{deviation, deviation * deviation};
    };
    const Means moments = means_of(length, deviations, x);
    const double correction = row.is_centred && std::isfinite(moments.first) ? moments.first : 0;
    const auto rstd = static_cast<float>(1 / std::sqrt(std::max(moments.second - correction * correction, 0.0) + eps));
    const auto rest = static_cast<float>(correction);
    for_each_vector(length, [&](std::int64_t at, const auto& lanes) HWY_ATTR {
        hwy::Prefetch(x + length + at);
        const Floats value = (lanes.load(x + at) - splat(estimate) - splat(rest)) * splat(rstd);
        lanes.store(y + at, hn::MulAdd(value, lanes.load(weight + at), lanes.load(bias + at)));
    });
    return {estimate + rest, rstd};
}

HWY_FLATTEN void differentiate(const NormRow& row, RowStatistics statistics, const float* grad, float* result,
                               float* sums) {
    const auto normalized = [statistics](Floats value)
                                HWY_ATTR { return (value - splat(statistics.mean)) * splat(statistics.rstd); };
    const auto products = [=](Floats incoming, Floats value, Floats gain)
                              HWY_ATTR { return Terms{incoming * gain, incoming * gain * normalized(value)}; };
    const Means means = means_of(row.length, products, grad, row.x, row.weight);
    const auto offset = static_cast<float>(row.is_centred ? means.first : 0);
    const auto derivative = static_cast<float>(means.second);
    const float *x = row.x, *weight = row.weight;
    const std::int64_t length = row.length;
    for_each_vector(length, [&](std::int64_t at, const auto& lanes) HWY_ATTR {
        hwy::Prefetch(grad + length + at);
        hwy::Prefetch(x + length + at);
        const Floats incoming = lanes.load(grad + at), value = normalized(lanes.load(x + at));
        lanes.store(result + at,
                    (incoming * lanes.load(weight + at) - hn::MulAdd(value, splat(derivative), splat(offset))) *
                        splat(statistics.rstd));
        if (sums == nullptr) return;
        lanes.store(sums + at, hn::MulAdd(incoming, value, lanes.load(sums + at)));
        lanes.store(sums + length + at, incoming + lanes.load(sums + length + at));
    });
}

void group_gradient(Rows rows, const float* grad, const float* x, const float* weight, const float* mean,
                    const float* offset, const float* derivative, const float* rstd, float* result) {
    for (std::int64_t start = 0; start < rows.element_count; start += rows.width) {
        const std::int64_t columns = std::min(rows.width, rows.element_count - start);
#pragma omp simd
        for (std::int64_t at = 0; at < columns; ++at) {
            result[start + at] =
                (grad[start + at] * weight[at] - offset[at] - (x[start + at] - mean[at]) * derivative[at]) * rstd[at];
        }
    }
}

NormRows find_norm_rows() {
    return {normalize, differentiate, group_gradient};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_norm_rows);

NormRows norm_rows() {
    return HWY_DYNAMIC_DISPATCH(find_norm_rows)();
}

}  // namespace tenon::onednn
#endif
