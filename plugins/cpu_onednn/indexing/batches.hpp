#pragma once

#include <cstdint>

#include "runtime/threads.hpp"

namespace tenon::onednn {

/// Takes each position through `a = first(at)`, `b = second(a)` and `last(at, a, b)`, each for several in a row.
/// Many systems keep a load from passing a store whose address is not yet known, and it then waits only once a batch.
template <class First, class Second, class Last>
[[gnu::always_inline]] inline void in_batches(Range range, First first, Second second, Last last) {
    constexpr int batch = 8;
    std::int64_t at = range.begin;
    for (; at + batch <= range.end; at += batch) {
        decltype(first(at)) firsts[batch];
        decltype(second(first(at))) seconds[batch];
#pragma GCC unroll 8
        for (int each = 0; each < batch; ++each) firsts[each] = first(at + each);
#pragma GCC unroll 8
        for (int each = 0; each < batch; ++each) seconds[each] = second(firsts[each]);
#pragma GCC unroll 8
        for (int each = 0; each < batch; ++each) last(at + each, firsts[each], seconds[each]);
    }
    for (; at < range.end; ++at) {
        const auto value = first(at);
        last(at, value, second(value));
    }
}

}  // namespace tenon::onednn
