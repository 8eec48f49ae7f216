// Bound by memory. The sums take four rows at a time, so that the f64 totals in L1 are updated a quarter as often.
// The four lie far apart, as the processor follows only one stream in a page.
#include "channel_passes.hpp"

#include <tenon/plugin/element.hpp>

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "norm/channel_passes.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// `T` is float, or the bits of a bf16, which compilers vectorise more readily than a struct.
template <class T>
HWY_INLINE float get(const void* elements, std::int64_t at) {
    const T element = static_cast<const T*>(elements)[at];
    if constexpr (std::is_same_v<T, float>)
        return element;
    else
        return std::bit_cast<float>(std::uint32_t{element} << 16);
}

template <class T>
HWY_INLINE void set(void* elements, std::int64_t at, float value) {
    if constexpr (std::is_same_v<T, float>)
        static_cast<T*>(elements)[at] = value;
    else
        static_cast<T*>(elements)[at] = BFloat16(value).bits;
}

/// Calls `visit(element, column)` for each element from `start` on, which is the beginning of a row.
template <class Visit>
HWY_INLINE void for_each_element(Rows rows, std::int64_t start, const Visit& visit) {
    for (; start < rows.element_count; start += rows.width) {
        const std::int64_t columns = std::min(rows.width, rows.element_count - start);
#pragma omp simd
        for (std::int64_t column = 0; column < columns; ++column) visit(start + column, column);
    }
}

/// Adds up `first_term(element, column)` and `second_term(element, column)` for each column.
template <class First, class Second>
HWY_INLINE void sum_columns(Rows rows, double* first, double* second, const First& first_term,
                            const Second& second_term) {
    const std::int64_t width = rows.width;
    const std::int64_t quarter = rows.element_count / (4 * width) * width;
    const auto of_four_rows = [quarter](const auto& term, std::int64_t at, std::int64_t column) HWY_ATTR {
        return (term(at, column) + term(at + quarter, column)) +
               (term(at + 2 * quarter, column) + term(at + 3 * quarter, column));
    };
    for (std::int64_t start = 0; start < quarter; start += width) {
#pragma omp simd
        for (std::int64_t column = 0; column < width; ++column) {
            const double first_part = of_four_rows(first_term, start + column, column);
            const double second_part = of_four_rows(second_term, start + column, column);
            first[column] += first_part;
            second[column] += second_part;
        }
    }
    for_each_element(rows, 4 * quarter, [&](std::int64_t at, std::int64_t column) HWY_ATTR {
        first[column] += first_term(at, column);
        second[column] += second_term(at, column);
    });
}

template <class T>
HWY_FLATTEN void sum_moments(Rows rows, const void* x, const double* center, double* first, double* second) {
    const auto deviation = [=](std::int64_t at, std::int64_t column)
                               HWY_ATTR { return get<T>(x, at) - center[column]; };
    sum_columns(rows, first, second, deviation, [=](std::int64_t at, std::int64_t column) HWY_ATTR {
        return deviation(at, column) * deviation(at, column);
    });
}

template <class T>
HWY_FLATTEN void normalize(Rows rows, const void* x, const float* mean, const float* scale, const float* shift,
                           void* y) {
    for_each_element(rows, 0, [=](std::int64_t at, std::int64_t column) HWY_ATTR {
        // One rounding or two, just as in rectified_passes.cpp, whether or not the compiler would contract them.
        const float deviation = get<T>(x, at) - mean[column];
        set<T>(y, at,
               HWY_NATIVE_FMA ? __builtin_fmaf(deviation, scale[column], shift[column])
                              : deviation * scale[column] + shift[column]);
    });
}

template <class T>
HWY_FLATTEN void sum_gradients(Rows rows, const void* grad, const void* x, const float* mean, double* first,
                               double* second) {
    sum_columns(
        rows, first, second, [=](std::int64_t at, std::int64_t) HWY_ATTR { return get<T>(grad, at); },
        [=](std::int64_t at, std::int64_t column)
            HWY_ATTR { return get<T>(grad, at) * (get<T>(x, at) - mean[column]); });
}

template <class T>
HWY_FLATTEN void input_gradient(Rows rows, const void* grad, const void* x, const float* mean, const float* offset,
                                const float* derivative, const float* scale, void* result) {
    for_each_element(rows, 0, [=](std::int64_t at, std::int64_t column) HWY_ATTR {
        set<T>(
            result, at,
            (get<T>(grad, at) - offset[column] - (get<T>(x, at) - mean[column]) * derivative[column]) * scale[column]);
    });
}

template <class T>
constexpr ChannelPasses passes_of{sum_moments<T>, normalize<T>, sum_gradients<T>, input_gradient<T>};

ChannelPasses find_channel_passes(DType dtype) {
    return dtype == DType::f32 ? passes_of<float> : passes_of<std::uint16_t>;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_channel_passes);

ChannelPasses channel_passes(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_channel_passes)(dtype);
}

}  // namespace tenon::onednn
#endif
