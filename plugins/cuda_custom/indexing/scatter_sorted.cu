// `scatter`, and `scatter_add` in a fixed order. A stable sort has brought equal indices together, and the thread at
// the end of each run of them writes for the whole run.
#include "indices.cuh"

struct Buffers {
    ErrorRecord* errors;
    const i64* indices;
    const Element* source;
    Element* output;
    /// The positions along the axis in the order of their indices, or null if there is only one.
    const i64* order;
};

/// `nest` runs over the four buffers without their axis, and over the rank along it.
KERNEL scatter_sorted(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                      CONSTANT Nest<5> nest) {
    const Index position = thread_position();
    if (position >= Index(indexing.count)) return;
    const Offsets<5> offsets = nest.locate(position);
    const auto place = [&](Index rank) {
        return buffers.order != nullptr ? buffers.order[offsets.of[3] + rank * strides.of[3]] : 0;
    };
    const auto index = [&](Index rank) { return buffers.indices[offsets.of[0] + place(rank) * strides.of[0]]; };
    const auto value = [&](Index rank) { return buffers.source[offsets.of[1] + place(rank) * strides.of[1]]; };

    Index rank = offsets.of[4];
    if (!check(index(rank), indexing, buffers.errors)) return;
    const i64 target = wrapped(index(rank), indexing);
    if (rank + 1 < Index(indexing.length) && wrapped(index(rank + 1), indexing) == target) return;
    Element& output = buffers.output[offsets.of[2] + target * strides.of[2]];
    if constexpr (adds) {
        f64 total = f64(output) + value(rank);
#pragma unroll 1
        while (rank > 0 && wrapped(index(--rank), indexing) == target) total += value(rank);
        output = Element(total);
    } else {
        output = value(rank);
    }
}
