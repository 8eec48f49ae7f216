// `scatter_add` in no fixed order: a thread adds one element of the source.
#include "indices.cuh"

struct Buffers {
    ErrorRecord* errors;
    const i64* indices;
    const Element* source;
    Element* output;
};

/// `nest` runs over the indices, the source, and the output without its axis.
KERNEL scatter_atomic(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
                      CONSTANT Nest<3> nest) {
    const Index position = thread_position();
    if (position >= Index(indexing.count)) return;
    const Offsets<3> offsets = nest.locate(position);
    const i64 index = buffers.indices[offsets.of[0]];
    const Element value = buffers.source[offsets.of[1]];
    if (!check(index, indexing, buffers.errors)) return;
    atomicAdd(buffers.output + offsets.of[2] + Index(wrapped(index, indexing)) * Index(strides.of[2]), value);
}
