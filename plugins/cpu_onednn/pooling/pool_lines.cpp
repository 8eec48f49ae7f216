// Bound by memory. Four vectors of channels stay in registers while a window's taps go by. oneDNN's pooling is not used
// because its maximum drops NaN and turns -inf into the lowest finite number.
#include "pool_lines.hpp"

#include <limits>

#include "simd/block_copy.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/pool_lines.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// A *window* below handles one vector of channels of one output pixel, at offset `at` in the line. It is started,
// shown each tap's offset and pixel in the image in row-major order, and finished.

template <class D>
struct MaxWindow {
    hn::Vec<D> best;

    void start(const PoolLine&, std::int64_t, float) { best = hn::Set(D(), -std::numeric_limits<float>::infinity()); }

    void tap(const PoolLine& line, std::int64_t at, std::int64_t) {
        const auto value = hn::LoadU(D(), line.x + at);
        best = hn::IfThenElse(hn::Or(value > best, hn::IsNaN(value)), value, best);
    }

    void finish(const PoolLine& line, std::int64_t at, float) { hn::StoreU(best, D(), line.y + at); }
};

/// The images hold floats, or integers in their place.
template <class D>
struct IndexingWindow {
    using T = hn::TFromD<D>;
    using Pixels = hn::RebindToSigned<D>;

    hn::Vec<D> best;
    hn::Vec<Pixels> where;
    bool is_first;

    void start(const PoolLine&, std::int64_t, float) {
        using Limits = std::numeric_limits<T>;
        best = hn::Set(D(), Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
        where = hn::Set(Pixels(), -1);
        is_first = true;
    }

    void tap(const PoolLine& line, std::int64_t at, std::int64_t pixel) {
        const auto value = hn::LoadU(D(), reinterpret_cast<const T*>(line.x) + at);
        const auto here = hn::Set(Pixels(), static_cast<hn::TFromD<Pixels>>(pixel));
        auto wins = value > best;
        if constexpr (std::is_floating_point_v<T>) wins = hn::Or(wins, hn::AndNot(hn::IsNaN(best), hn::IsNaN(value)));
        best = is_first ? value : hn::IfThenElse(wins, value, best);
        where = is_first ? here : hn::IfThenElse(hn::RebindMask(Pixels(), wins), here, where);
        is_first = false;
    }

    void finish(const PoolLine& line, std::int64_t at, float) {
        hn::StoreU(best, D(), reinterpret_cast<T*>(line.y) + at);
        hn::TFromD<Pixels> pixels[hn::MaxLanes(D())];
        hn::StoreU(where, Pixels(), pixels);
#pragma omp simd
        for (std::size_t lane = 0; lane < hn::MaxLanes(D()); ++lane) line.indices[at + lane] = pixels[lane];
    }
};

template <class D>
struct AverageWindow {
    hn::Vec<D> total;

    void start(const PoolLine&, std::int64_t, float) { total = hn::Zero(D()); }
    void tap(const PoolLine& line, std::int64_t at, std::int64_t) { total += hn::LoadU(D(), line.x + at); }

    void finish(const PoolLine& line, std::int64_t at, float divisor) {
        hn::StoreU(total / hn::Set(D(), divisor), D(), line.y + at);
    }
};

template <bool accumulates>
struct Backward {
    template <class D>
    static void write(D d, hn::Vec<D> grad, float* to) {
        hn::StoreU(accumulates ? grad + hn::LoadU(d, to) : grad, d, to);
    }

    template <class D>
    struct MaxWindow {
        hn::Vec<D> best;
        /// Zero once a tap has taken it.
        hn::Vec<D> grad;

        void start(const PoolLine& line, std::int64_t at, float) {
            best = hn::LoadU(D(), line.y + at);
            grad = hn::LoadU(D(), line.y_grad + at);
        }

        void tap(const PoolLine& line, std::int64_t at, std::int64_t) {
            const auto value = hn::LoadU(D(), line.x + at);
            const auto wins = hn::Or(value == best, hn::IsNaN(value));
            write(D(), hn::IfThenElseZero(wins, grad), line.x_grad + at);
            grad = hn::IfThenZeroElse(wins, grad);
        }

        void finish(const PoolLine&, std::int64_t, float) {}
    };

    template <class D>
    struct AverageWindow {
        hn::Vec<D> grad;

        void start(const PoolLine& line, std::int64_t at, float divisor) {
            grad = hn::LoadU(D(), line.y_grad + at) / hn::Set(D(), divisor);
        }

        void tap(const PoolLine& line, std::int64_t at, std::int64_t) { write(D(), grad, line.x_grad + at); }
        void finish(const PoolLine&, std::int64_t, float) {}
    };
};

/// Pools the elements from `channel` up to `end` of one pixel, whose results start at `results`. It takes `count`
/// vectors at a time, and returns the first element that is left over.
template <template <class> class Window, class D, int count>
HWY_INLINE std::int64_t pool_channels(const PoolLine& line, std::int64_t pixel, std::int64_t results,
                                      std::int64_t channel, std::int64_t end) {
    constexpr std::int64_t lanes = hn::MaxLanes(D());
    const Taps width = line.widths[pixel];
    const auto divisor = static_cast<float>(line.depth.divisor * line.height.divisor * width.divisor);
    for (; channel + count * lanes <= end; channel += count * lanes) {
        const std::int64_t output = results + channel;
        const std::int64_t corner = line.depth.offset + line.height.offset + width.offset;
        Window<D> windows[count];
#pragma GCC unroll 4
        for (int each = 0; each < count; ++each) windows[each].start(line, output + each * lanes, divisor);
        for (std::int64_t plane = 0; plane < line.depth.count; ++plane) {
            for (std::int64_t row = 0; row < line.height.count; ++row) {
                std::int64_t tap = corner + plane * line.steps[0] + row * line.steps[1];
                for (std::int64_t column = 0; column < width.count; ++column, tap += line.steps[2]) {
                    const std::int64_t at = tap * line.channels + channel;
#pragma GCC unroll 4
                    for (int each = 0; each < count; ++each) windows[each].tap(line, at + each * lanes, tap);
                }
            }
        }
#pragma GCC unroll 4
        for (int each = 0; each < count; ++each) windows[each].finish(line, output + each * lanes, divisor);
    }
    return channel;
}

template <template <class> class Window, class T>
HWY_INLINE void pool_elements(const PoolLine& line, std::int64_t pixel, std::int64_t results, std::int64_t end) {
    std::int64_t channel = pool_channels<Window, hn::ScalableTag<T>, 4>(line, pixel, results, 0, end);
    if (channel == end) return;
    channel = pool_channels<Window, hn::CappedTag<T, 8>, 1>(line, pixel, results, channel, end);
    channel = pool_channels<Window, hn::CappedTag<T, 1>, 3>(line, pixel, results, channel, end);
    pool_channels<Window, hn::CappedTag<T, 1>, 1>(line, pixel, results, channel, end);
}

template <template <class> class Window, class T = float>
HWY_FLATTEN void pool_line(const PoolLine& shared) {
    const PoolLine line = shared;  // a copy that no store can alias
    for (std::int64_t pixel = 0; pixel < std::ssize(line.widths); ++pixel)
        pool_elements<Window, T>(line, pixel, pixel * line.channels, line.channels);
}

/// Few channels would leave most of a vector idle. So the pixels between neighbouring windows are pooled too, as if
/// they were further channels of the first, and the results that are wanted are picked from those.
template <template <class> class Window>
HWY_FLATTEN void pool_narrow_line(const PoolLine& shared) {
    constexpr std::int64_t capacity = 1024;
    alignas(64) float results[capacity];
    const CopyBlock pick = block_copier(sizeof(float));
    PoolLine line = shared;
    line.y = results;
    const std::int64_t step = line.stride * line.channels, most = capacity / step;
    for (std::int64_t pixel = 0, count; pixel < std::ssize(line.widths); pixel += count) {
        const bool is_whole = pixel >= line.whole.begin && pixel < line.whole.end;
        count = is_whole ? std::min(most, line.whole.end - pixel) : 1;
        pool_elements<Window, float>(line, pixel, 0, (count - 1) * step + line.channels);
        pick(shared.y + pixel * line.channels, {line.channels, 1}, results, {step, 1}, count, line.channels);
    }
}

PoolFunction find_narrow_function(bool averages) {
    return averages ? pool_narrow_line<AverageWindow> : pool_narrow_line<MaxWindow>;
}

PoolFunction find_pool_function(bool averages, bool is_backward, bool accumulates) {
    if (!is_backward) return averages ? pool_line<AverageWindow> : pool_line<MaxWindow>;
    if (accumulates) return averages ? pool_line<Backward<true>::AverageWindow> : pool_line<Backward<true>::MaxWindow>;
    return averages ? pool_line<Backward<false>::AverageWindow> : pool_line<Backward<false>::MaxWindow>;
}

PoolFunction find_indexing_function(DType dtype) {
    if (dtype == DType::f32) return pool_line<IndexingWindow>;
    return dtype == DType::i32 ? pool_line<IndexingWindow, std::int32_t> : pool_line<IndexingWindow, std::int64_t>;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_pool_function);
HWY_EXPORT(find_narrow_function);
HWY_EXPORT(find_indexing_function);

PoolFunction narrow_pool_function(bool averages) {
    return HWY_DYNAMIC_DISPATCH(find_narrow_function)(averages);
}

PoolFunction indexing_pool_function(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_indexing_function)(dtype);
}

PoolFunction pool_function(bool averages, bool is_backward, bool accumulates) {
    return HWY_DYNAMIC_DISPATCH(find_pool_function)(averages, is_backward, accumulates);
}

}  // namespace tenon::onednn
#endif
