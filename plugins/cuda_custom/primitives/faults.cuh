// How a kernel reports bad data to the next synchronisation.
#pragma once

/// A stream's error record, in host memory.
struct ErrorRecord {
    i64 code;
    i64 index;
    i64 size;
};

/// The TENON_FAULT codes of the ABI.
enum class Fault { index = 1, division_by_zero = 2 };

/// The first kernel's fault stays. Threads of one kernel may race, but any one's index is as good as another's.
inline void report(volatile ErrorRecord* record, Fault fault, i64 index = 0, i64 size = 0) {
    if (record->code != 0) return;
    record->index = index;
    record->size = size;
    __threadfence_system();
    record->code = i64(fault);
}
