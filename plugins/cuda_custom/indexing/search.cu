// `searchsorted`. A thread bisects one row for one value. The limit is the latency of those reads.
#include "nest.cuh"

struct Buffers {
    const Element* sorted;
    const Element* values;
    i64* places;
};

/// `nest` runs over the rows without their axis, the values and the places.
KERNEL search(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
              CONSTANT Nest<3> nest) {
    if (thread_position() >= Index(indexing.count)) return;
    const Offsets<3> offsets = nest.locate(thread_position());
    const Value value = convert<Value>(buffers.values[offsets.of[1]]);
    Index low = 0;
#pragma unroll 1
    for (Index high = Index(indexing.size); low < high;) {
        const Index middle = low + (high - low) / 2;
        const Value probe = convert<Value>(buffers.sorted[offsets.of[0] + middle * Index(strides.of[0])]);
        if (is_right ? probe <= value || value != value : !(probe >= value || probe != probe)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    buffers.places[offsets.of[2]] = low;
}
