// `scatter`, and `scatter_add` in a fixed order. A stable sort has brought equal indices together, and the thread at
// the end of each run of them writes for the whole run. A `scatter` does without the sort if scatter_claims.cu has
// found each target's last index, or if it has so few that each can look at all later ones.
#include "indices.cuh"

struct Buffers {
    ErrorRecord* errors;
    const i64* indices;
    const Element* source;
    Element* output;
    /// The positions along the axis in the order of their indices, if `is_sorted`, or else each target's claim.
    const Choose<is_claimed, u32, i64>* order;
};

/// `nest` runs over the four buffers without their axis, and over the rank along it.
KERNEL scatter_sorted(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                      CONSTANT Nest<5> nest) {
    const Index position = thread_position();
    if (position >= Index(indexing.count)) return;
    const Offsets<5> offsets = nest.locate(position);
    const auto place = [&](Index rank) {
        return is_sorted ? buffers.order[offsets.of[3] + rank * strides.of[3]] : rank;
    };
    const auto index = [&](Index rank) { return buffers.indices[offsets.of[0] + place(rank) * strides.of[0]]; };
    const auto value = [&](Index rank) { return buffers.source[offsets.of[1] + place(rank) * strides.of[1]]; };

    Index rank = offsets.of[4];
    if (!check(index(rank), indexing, buffers.errors)) return;
    const i64 target = wrapped(index(rank), indexing);
    bool is_last = !is_claimed || buffers.order[offsets.of[3] + target * strides.of[3]] == rank;
    const Index end = is_claimed ? 0 : is_sorted ? min(rank + 2, Index(indexing.length)) : Index(indexing.length);
#pragma unroll 8
    for (Index later = rank + 1; later < end; ++later) is_last &= wrapped(index(later), indexing) != target;
    if (!is_last) return;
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
