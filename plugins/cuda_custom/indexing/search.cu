// `searchsorted`. A thread bisects one row for one value. The limit is the latency of those reads.
#include "nest.cuh"

struct Buffers {
    const Element* sorted;
    const Element* values;
    i64* places;
};

/// `nest` runs over the rows without their axis, the values and the places. `indexing.length` is the first step.
KERNEL search(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
              CONSTANT Nest<3> nest) {
    if (thread_position() >= Index(indexing.count)) return;
    const Offsets<3> offsets = nest.locate(thread_position());
    const Value value = convert<Value>(buffers.values[offsets.of[1]]);
    const Index size = Index(indexing.size);
    Index found = 0;
#pragma unroll 1
    for (Index step = Index(indexing.length); step > 0; step /= 2) {
        const Index at = min(found + step, size) - 1;
        const Value probe = convert<Value>(buffers.sorted[offsets.of[0] + at * Index(strides.of[0])]);
        if (is_right ? probe <= value || value != value : !(probe >= value || probe != probe)) found += step;
    }
    buffers.places[offsets.of[2]] = min(found, size);
}
