// Faults in the data. A kernel cannot throw, so it leaves them in the error record for the next synchronisation.

/// Only the first fault is kept. Atomics of 64 bits are optional in OpenCL, so it claims the code's low half.
void report(global long* error_record, int code, long index, long size) {
    volatile global int* halves = (volatile global int*)error_record;
    if (atomic_cmpxchg(halves + as_int2(1L).y, TENON_FAULT_NONE, code) != TENON_FAULT_NONE) return;
    error_record[1] = index;
    error_record[2] = size;
}

/// The index in [0, size), or -1 after a fault. With `wrap`, a negative one counts from the end.
long checked_index(long index, long size, bool wrap, global long* error_record) {
    if (index < size && index >= (wrap ? -size : 0)) return index < 0 ? index + size : index;
    report(error_record, TENON_FAULT_INDEX, index, size);
    return -1;
}
