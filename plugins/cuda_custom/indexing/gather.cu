// `gather`. A thread copies `width` neighbouring elements that share an index, as plain bits.
#include "indices.cuh"

struct Buffers {
    ErrorRecord* errors;
    const Element* source;
    const i64* indices;
    Element* output;
};

/// `nest` runs over the source without its axis, the indices and the output.
KERNEL gather(CONSTANT Buffers buffers, CONSTANT Indexing indexing, CONSTANT AxisStrides strides,
              CONSTANT Nest<3> nest) {
    const Index position = thread_position() * width;
    if (position >= Index(indexing.count)) return;
    const Offsets<3> offsets = nest.locate(position);
    const i64 index = buffers.indices[offsets.of[1]];
    Pack<Element, width> pack{};
    if (check(index, indexing, buffers.errors)) {
        pack = load<width>(buffers.source + offsets.of[0] + Index(wrapped(index, indexing)) * Index(strides.of[0]));
    }
    store(buffers.output + offsets.of[2], pack);
}
