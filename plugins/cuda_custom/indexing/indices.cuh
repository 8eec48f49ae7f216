// The checking of indices, for gathers and scatters.
#pragma once

#include "faults.cuh"
#include "nest.cuh"

inline i64 wrapped(i64 index, const Indexing& indexing) {
    return index < 0 && indexing.wraps != 0 ? index + indexing.size : index;
}

inline bool is_inside(i64 index, const Indexing& indexing) {
    return u64(wrapped(index, indexing)) < u64(indexing.size);
}

/// Reports a fault unless `index` is in range.
inline bool check(i64 index, const Indexing& indexing, ErrorRecord* errors) {
    if (is_inside(index, indexing)) return true;
    report(errors, Fault::index, index, indexing.size);
    return false;
}
