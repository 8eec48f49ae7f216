// Bound by the latency of memory, so each term asks for the first lines of one that comes later.
// Neighbouring terms of one row, as in a bag of embeddings, are added in registers.
#include "row_sums.hpp"

#include <algorithm>
#include <utility>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "indexing/row_sums.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

/// Adds terms of one row to `vectors` of its vectors at a time, and returns the first column that is left over.
template <int vectors, class Lanes>
HWY_INLINE std::int64_t add_run(const RowTerm* terms, std::int64_t count, std::int64_t column, std::int64_t length,
                                Lanes lanes) {
    for (; column + vectors * float_lanes <= length; column += vectors * float_lanes) {
        Floats sums[vectors];
#pragma GCC unroll 4
        for (int each = 0; each < vectors; ++each) sums[each] = lanes.load(terms->to + column + each * float_lanes);
        for (const RowTerm* term = terms; term != terms + count; ++term) {
#pragma GCC unroll 4
            for (int each = 0; each < vectors; ++each)
                sums[each] += lanes.load(term->from + column + each * float_lanes) * splat(term->factor);
        }
#pragma GCC unroll 4
        for (int each = 0; each < vectors; ++each) lanes.store(terms->to + column + each * float_lanes, sums[each]);
    }
    return column;
}

HWY_FLATTEN void add_terms(const RowTerm* terms, std::int64_t count, std::int64_t length) {
    constexpr std::int64_t line = 16, lines_in_flight = 24, longest_run = 16;
    const std::int64_t fetched = std::min(length, 8 * line);
    const std::int64_t ahead = lines_in_flight * line / std::max(fetched, line);
    for (std::int64_t first = 0, at = 0; at < count; ++at) {
        const RowTerm& coming = terms[std::min(at + ahead, count - 1)];
        for (std::int64_t column = 0; column < fetched; column += line) {
            hwy::Prefetch(coming.from + column);
            hwy::Prefetch(coming.to + column);
        }
        if (at + 1 < count && terms[at + 1].to == terms[at].to && at - first < longest_run) continue;
        const RowTerm* run = terms + std::exchange(first, at + 1);
        const std::int64_t size = terms + first - run;
        const std::int64_t column =
            add_run<1>(run, size, add_run<4>(run, size, 0, length, AllLanes()), length, AllLanes());
        if (column < length) add_run<1>(run, size, column, column + float_lanes, FirstLanes{length - column});
    }
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(add_terms);

void add_row_terms(const RowTerm* terms, std::int64_t count, std::int64_t length) {
    HWY_DYNAMIC_DISPATCH(add_terms)(terms, count, length);
}

}  // namespace tenon::onednn
#endif
