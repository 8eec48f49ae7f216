// Adds up the sums that threads have kept for themselves.
#pragma once

#include "threads.hpp"

namespace tenon::onednn {

/// Calls `visit(range)` for shares of `count` columns, each of which reads a number from each of `threads`. Those come
/// from other cores' caches, so with many threads even few columns are worth sharing.
template <class Visit>
void share_columns_of_sums(std::int64_t count, int threads, const Visit& visit) {
    constexpr double bytes_per_sum = 128;
    const int parts = threads_for(bytes_per_sum * static_cast<double>(count * threads), threads);
    parallel(parts, [&](int part) { visit(share(count, part, parts, 16)); });
}

/// Calls `visit(column, total)` for each of `count` columns. The rows, one for each of `threads`, are `step` apart.
template <class Visit>
void add_thread_sums(const double* sums, std::int64_t step, std::int64_t count, int threads, const Visit& visit) {
    share_columns_of_sums(count, threads, [&](Range columns) {
        constexpr std::int64_t piece = 128;
        for (std::int64_t first = columns.begin; first < columns.end; first += piece) {
            const std::int64_t length = std::min(piece, columns.end - first);
            double totals[piece] = {};
            for (int part = 0; part < threads; ++part) {
#pragma omp simd
                for (std::int64_t at = 0; at < length; ++at) totals[at] += sums[part * step + first + at];
            }
            for (std::int64_t at = 0; at < length; ++at) visit(first + at, totals[at]);
        }
    });
}

}  // namespace tenon::onednn
