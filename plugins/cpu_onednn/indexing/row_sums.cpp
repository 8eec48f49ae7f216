// Bound by the latency of memory, so each term asks for the first lines of one that comes later.
#include "row_sums.hpp"

#include <algorithm>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "indexing/row_sums.cpp"
#include <hwy/foreach_target.h>

#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

HWY_FLATTEN void add_terms(const RowTerm* terms, std::int64_t count, std::int64_t length) {
    constexpr std::int64_t line = 16, lines_in_flight = 24;
    const std::int64_t fetched = std::min(length, 8 * line);
    const std::int64_t ahead = lines_in_flight * line / std::max(fetched, line);
    for (std::int64_t at = 0; at < count; ++at) {
        const RowTerm& coming = terms[std::min(at + ahead, count - 1)];
        for (std::int64_t column = 0; column < fetched; column += line) {
            hwy::Prefetch(coming.from + column);
            hwy::Prefetch(coming.to + column);
        }
        const RowTerm term = terms[at];
        for_each_vector(length, [&](std::int64_t column, auto lanes) HWY_ATTR {
            lanes.store(term.to + column,
                        lanes.load(term.to + column) + lanes.load(term.from + column) * splat(term.factor));
        });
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
