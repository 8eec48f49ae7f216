// `gather`. A thread copies `unroll` packs, a block apart, each of `width` neighbouring elements that share an index,
// as plain bits. The limit is memory bandwidth.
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
    constexpr Index step = block_size * width;
    const Index first = Index(blockIdx.x) * unroll * step + threadIdx.x * width;
    if (first >= Index(indexing.count)) return;
    Offsets<3> offsets[unroll];
    nest.locate(offsets, first, step, Index(indexing.count));
    i64 indices[unroll];
#pragma unroll
    for (int at = 0; at < unroll; ++at) indices[at] = buffers.indices[offsets[at].of[1]];
    Pack<Element, width> packs[unroll] = {};
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        const Index place = offsets[at].of[0] + Index(wrapped(indices[at], indexing)) * Index(strides.of[0]);
        if (is_inside(indices[at], indexing)) packs[at] = load<width>(buffers.source + place);
    }
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        if (first + at * step >= Index(indexing.count)) return;
        check(indices[at], indexing, buffers.errors);
        store(buffers.output + offsets[at].of[2], packs[at]);
    }
}
