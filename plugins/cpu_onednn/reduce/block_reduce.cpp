// Bound by memory. A row is reduced in four vector registers. Columns are reduced into an array in L1, four rows at a
// time, and narrow dense rows are first laid side by side to fill the vectors. Either way a partial sum takes about a
// hundred terms before it is added to its f64 total, so the error does not grow with the length.
#include "block_reduce.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reduce/block_reduce.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using enum Reduction;

template <class T>
using Total = std::conditional_t<std::is_floating_point_v<T>, double, T>;

/// Whether `value` replaces `best`, which came earlier. The first NaN wins.
template <Reduction kind, class T>
HWY_INLINE bool beats(T value, T best) {
    const bool loses = kind == max ? value <= best : value >= best;
    return !loses & !std::isnan(best);
}

template <Reduction kind, class V>
HWY_INLINE V combine(V a, V b) {
    if constexpr (kind == sum) {
        return a + b;
    } else if constexpr (kind == prod) {
        return a * b;
    } else if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
        return hn::IfThenElse(hn::Or(kind == max ? b > a : b < a, hn::IsNaN(b)), b, a);
    } else {
        return kind == max ? hn::Max(a, b) : hn::Min(a, b);
    }
}

/// Combines the lanes of a vector by halves.
template <Reduction kind, class D>
HWY_INLINE auto fold([[maybe_unused]] D d, hn::Vec<D> value) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (hn::MaxLanes(D()) > 1) {
        const hn::Half<D> half;
        return fold<kind>(half, combine<kind>(hn::LowerHalf(half, value), hn::UpperHalf(half, value)));
    } else
#endif
        return value;
}

/// `combine`, which for a floating extreme leaves NaN to `has_nan`, so that no step waits long for the one before.
template <Reduction kind, class V, class Mask>
HWY_INLINE V combine_numbers(V a, V b, Mask& has_nan) {
    if constexpr (std::is_floating_point_v<hn::TFromV<V>> && (kind == max || kind == min)) {
        has_nan = hn::Or(has_nan, hn::IsNaN(b));
        return kind == max ? hn::Max(b, a) : hn::Min(b, a);
    } else {
        return combine<kind>(a, b);
    }
}

template <Reduction kind, class T>
HWY_INLINE T reduce_row(const T* row, std::int64_t count) {
    const hn::ScalableTag<T> d;
    const hn::CappedTag<T, 1> one;
    constexpr std::int64_t lanes = hn::MaxLanes(d);
    // The work at the end of each row leaves the processor no room to run ahead by itself.
    for (std::size_t byte = 0; byte < std::min<std::size_t>(count * sizeof(T), 256); byte += 64)
        hwy::Prefetch(reinterpret_cast<const char*>(row) + byte + 2048);
    auto result = hn::LoadU(one, row);
    std::int64_t at = 1;
    if (count >= lanes) {
        auto a = hn::LoadU(d, row);
        at = lanes;
        if (count >= 4 * lanes) {
            auto b = hn::LoadU(d, row + lanes), c = hn::LoadU(d, row + 2 * lanes), e = hn::LoadU(d, row + 3 * lanes);
            // NOLINTNEXTLINE(misc-redundant-expression): integers have no IsNaN
            auto has_nan = hn::Not(hn::And(hn::And(a == a, b == b), hn::And(c == c, e == e))), others = has_nan;
            for (at = 4 * lanes; at + 4 * lanes <= count; at += 4 * lanes) {
                a = combine_numbers<kind>(a, hn::LoadU(d, row + at), has_nan);
                b = combine_numbers<kind>(b, hn::LoadU(d, row + at + lanes), others);
                c = combine_numbers<kind>(c, hn::LoadU(d, row + at + 2 * lanes), has_nan);
                e = combine_numbers<kind>(e, hn::LoadU(d, row + at + 3 * lanes), others);
            }
            if (!hn::AllFalse(d, hn::Or(has_nan, others))) return std::numeric_limits<T>::quiet_NaN();
            a = combine<kind>(combine<kind>(a, b), combine<kind>(c, e));
        }
        for (; at + lanes <= count; at += lanes) a = combine<kind>(a, hn::LoadU(d, row + at));
        result = fold<kind>(d, a);
    }
    for (; at < count; ++at) result = combine<kind>(result, hn::LoadU(one, row + at));
    return hn::GetLane(result);
}

/// The position of `value`, which is in the row and may be NaN. Matches are gathered 64 at a time, so that where one
/// lies in a short row is no branch to mispredict.
template <class T>
HWY_INLINE std::int64_t find_first(const T* row, std::int64_t count, T value) {
    if (std::isnan(value)) return std::find_if(row, row + count, [](T each) { return std::isnan(each); }) - row;
    const hn::ScalableTag<T> d;
    constexpr std::int64_t lanes = hn::MaxLanes(d);
    for (std::int64_t start = 0;; start += 64) {
        const std::int64_t length = std::min<std::int64_t>(64, count - start);
        std::uint64_t matches = 0;
        std::int64_t at = 0;
        for (; at + lanes <= length; at += lanes) {
            std::uint8_t bits[8]{};
            hn::StoreMaskBits(d, hn::LoadU(d, row + start + at) == hn::Set(d, value), bits);
            matches |= std::bit_cast<std::uint64_t>(bits) << at;
        }
        for (; at < length; ++at) matches |= std::uint64_t{row[start + at] == value} << at;
        if (matches != 0 || start + length == count) return start + std::countr_zero(matches);
    }
}

/// Combines `rows` rows into `totals`, which is a row like them.
template <Reduction kind, int rows, class D, class T>
HWY_INLINE std::int64_t merge_vectors(D d, T* totals, const T* from, std::int64_t step, std::int64_t at,
                                      std::int64_t count) {
    for (; at + hn::Lanes(d) <= count; at += hn::Lanes(d)) {
        auto result = hn::LoadU(d, totals + at);
#pragma GCC unroll 4
        for (int row = 0; row < rows; ++row) result = combine<kind>(result, hn::LoadU(d, from + row * step + at));
        hn::StoreU(result, d, totals + at);
    }
    return at;
}

template <Reduction kind, int rows = 1, class T>
HWY_NOINLINE void merge_rows(T* totals, const T* from, std::int64_t count, std::int64_t step = 0) {
    std::int64_t done = merge_vectors<kind, rows>(hn::ScalableTag<T>(), totals, from, step, 0, count);
    done = merge_vectors<kind, rows>(hn::CappedTag<T, 4>(), totals, from, step, done, count);
    merge_vectors<kind, rows>(hn::CappedTag<T, 1>(), totals, from, step, done, count);
}

template <Reduction kind, class T>
void add_to_totals(Totals totals, const T* partial, std::int64_t count) {
    alignas(64) Total<T> widened[most_totals];
#pragma omp simd
    for (std::int64_t at = 0; at < count; ++at) widened[at] = partial[at];
    merge_rows<kind>(static_cast<Total<T>*>(totals.values), widened, count);
}

template <Reduction kind, class T>
void reduce_rows(const Block& block, Totals totals) {
    constexpr std::int64_t piece = 128 * 4 * hn::MaxLanes(hn::ScalableTag<T>());
    alignas(64) T partial[most_totals];
    for (std::int64_t first = 0; first < block.columns; first += piece) {
        const T* data = static_cast<const T*>(block.data) + first;
        const std::int64_t count = std::min(piece, block.columns - first);
        for (std::int64_t row = 0; row < block.rows; ++row)
            partial[row] = reduce_row<kind>(data + row * block.row_step, count);
        add_to_totals<kind>(totals, partial, block.rows);
    }
}

template <Reduction kind, class T>
void locate_in_rows(const Block& block, Totals totals) {
    auto* values = static_cast<Total<T>*>(totals.values);
    for (std::int64_t row = 0; row < block.rows; ++row) {
        const T* data = static_cast<const T*>(block.data) + row * block.row_step;
        const T result = reduce_row<kind>(data, block.columns);
        if (!beats<kind, Total<T>>(result, values[row])) continue;
        values[row] = result;
        totals.positions[row] = block.first_position + find_first(data, block.columns, result);
    }
}

/// Reduces the columns of at least one row into `partial`.
template <Reduction kind, class T>
void reduce_band(const T* data, std::int64_t rows, std::int64_t columns, std::int64_t step, T* partial) {
    std::copy_n(data, columns, partial);
    // The four rows lie far apart, as the processor follows only one stream in a page.
    const std::int64_t quarter = (rows - 1) / 4;
    for (std::int64_t row = 1; row <= quarter; ++row)
        merge_rows<kind, 4>(partial, data + row * step, columns, quarter * step);
    for (std::int64_t row = 1 + 4 * quarter; row < rows; ++row) merge_rows<kind>(partial, data + row * step, columns);
}

template <Reduction kind, class T>
void reduce_columns(const Block& block, Totals totals) {
    constexpr std::int64_t band_rows = 129;
    alignas(64) T partial[most_totals];
    const std::int64_t columns = block.columns;
    const std::int64_t widening = block.row_step == columns && columns <= 32 ? 256 / columns / 8 * 8 : 1;
    for (std::int64_t row = 0; row < block.rows;) {
        const std::int64_t abreast = block.rows - row >= widening ? widening : 1;
        const std::int64_t rows = std::min(band_rows, (block.rows - row) / abreast);
        reduce_band<kind>(static_cast<const T*>(block.data) + row * block.row_step, rows, abreast * columns,
                          abreast * block.row_step, partial);
        for (std::int64_t left = abreast; left > 1; left -= left / 2)
            merge_rows<kind>(partial, partial + (left - left / 2) * columns, left / 2 * columns);
        add_to_totals<kind>(totals, partial, columns);
        row += rows * abreast;
    }
}

/// Shows `best` the rows from `row` on, and notes in `best_row` where it changes.
template <Reduction kind, int rows, class D, class T, class Row>
HWY_INLINE std::int64_t challenge_vectors(D d, const Block& block, Row row, T* best, Row* best_row, std::int64_t at) {
    const hn::RebindToSigned<D> numbers;
    const std::int64_t step = block.row_step, columns = block.columns;
    const T* from = static_cast<const T*>(block.data) + row * step;
    for (; at + hn::Lanes(d) <= columns; at += hn::Lanes(d)) {
        auto extreme = hn::LoadU(d, best + at);
        auto where = hn::LoadU(numbers, best_row + at);
#pragma GCC unroll 4
        for (int each = 0; each < rows; ++each) {
            const auto value = hn::LoadU(d, from + each * step + at);
            auto wins = kind == max ? value > extreme : value < extreme;
            if constexpr (std::is_floating_point_v<T>)
                wins = hn::Or(wins, hn::AndNot(hn::IsNaN(extreme), hn::IsNaN(value)));
            extreme = hn::IfThenElse(wins, value, extreme);
            where = hn::IfThenElse(hn::RebindMask(numbers, wins), hn::Set(numbers, row + each), where);
        }
        hn::StoreU(extreme, d, best + at);
        hn::StoreU(where, numbers, best_row + at);
    }
    return at;
}

template <Reduction kind, int rows, class T, class Row>
void challenge(const Block& block, Row row, T* best, Row* best_row) {
    std::int64_t done = challenge_vectors<kind, rows>(hn::ScalableTag<T>(), block, row, best, best_row, 0);
    done = challenge_vectors<kind, rows>(hn::CappedTag<T, 4>(), block, row, best, best_row, done);
    challenge_vectors<kind, rows>(hn::CappedTag<T, 1>(), block, row, best, best_row, done);
}

/// The block has fewer than 2^31 rows.
template <Reduction kind, class T>
void locate_in_columns(const Block& block, Totals totals) {
    using Row = hwy::MakeSigned<T>;
    alignas(64) T best[most_totals];
    alignas(64) Row best_row[most_totals];
    const std::int64_t columns = block.columns;
    std::copy_n(static_cast<const T*>(block.data), columns, best);
    std::fill_n(best_row, columns, 0);
    Row row = 1;
    for (; row + 4 <= block.rows; row += 4) challenge<kind, 4>(block, row, best, best_row);
    for (; row < block.rows; ++row) challenge<kind, 1>(block, row, best, best_row);
    auto* values = static_cast<Total<T>*>(totals.values);
    for (std::int64_t at = 0; at < columns; ++at) {
        if (!beats<kind, Total<T>>(best[at], values[at])) continue;
        values[at] = best[at];
        totals.positions[at] = block.first_position + best_row[at];
    }
}

template <Reduction kind, class T>
ReduceBlock reducer_of(bool of_rows) {
    return of_rows ? reduce_rows<kind, T> : reduce_columns<kind, T>;
}

/// Integers are added and multiplied as `Wrapping`, which is unsigned.
template <class T, class Wrapping = T>
ReduceBlock reducer_for(Reduction kind, bool of_rows) {
    switch (kind) {
        case sum: return reducer_of<sum, Wrapping>(of_rows);
        case prod: return reducer_of<prod, Wrapping>(of_rows);
        case max: return reducer_of<max, T>(of_rows);
        case min: return reducer_of<min, T>(of_rows);
        case argmax: return of_rows ? locate_in_rows<max, T> : locate_in_columns<max, T>;
        default: return of_rows ? locate_in_rows<min, T> : locate_in_columns<min, T>;
    }
}

ReduceBlock find_reducer(Reduction kind, DType type, bool of_rows) {
    if (type == DType::f32) return reducer_for<float>(kind, of_rows);
    if (type == DType::f64) return reducer_for<double>(kind, of_rows);
    return reducer_for<std::int64_t, std::uint64_t>(kind, of_rows);
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_reducer);

ReduceBlock row_reducer(Reduction kind, DType type) {
    return HWY_DYNAMIC_DISPATCH(find_reducer)(kind, type, true);
}

ReduceBlock column_reducer(Reduction kind, DType type) {
    return HWY_DYNAMIC_DISPATCH(find_reducer)(kind, type, false);
}

}  // namespace tenon::onednn
#endif
