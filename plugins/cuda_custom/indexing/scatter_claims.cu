// For each target of a `scatter`, the last rank that names it. Any one of them enters first, so that the table needs
// no clearing and only repeated indices cost an atomic.
#include "indices.cuh"

struct Buffers {
    const i64* indices;
    u32* claims;
};

/// Calls `visit(claim, rank)` for this thread's index. `nest` runs over the indices, the table without its axis, and
/// the rank.
template <class Visit>
void visit_claim(const Buffers& buffers, const Indexing& indexing, const AxisStrides& strides, const Nest<3>& nest,
                 Visit visit) {
    if (thread_position() >= Index(indexing.count)) return;
    const Offsets<3> offsets = nest.locate(thread_position());
    const i64 index = buffers.indices[offsets.of[0]];
    if (is_inside(index, indexing))
        visit(buffers.claims + offsets.of[1] + wrapped(index, indexing) * strides.of[1], u32(offsets.of[2]));
}

KERNEL enter_claims(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                    CONSTANT Nest<3> nest) {
    visit_claim(buffers, indexing, strides, nest, [](u32* claim, u32 rank) { *claim = rank; });
}

KERNEL settle_claims(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                     CONSTANT Nest<3> nest) {
    visit_claim(buffers, indexing, strides, nest, [](u32* claim, u32 rank) {
        if (*claim < rank) atomicMax(claim, rank);
    });
}
