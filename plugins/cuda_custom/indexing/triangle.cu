// `triangle`, as plain bits. A thread has `unroll` elements, a block apart. The limit is memory bandwidth.
#include "lookup_parameters.hpp"
#include "nest.cuh"

struct Buffers {
    const Element* x;
    Element* y;
};

/// `nest` runs over both buffers, the rows and the columns.
KERNEL triangle(CONSTANT Buffers buffers, CONSTANT Band band, CONSTANT Nest<4> nest) {
    const Index first = Index(blockIdx.x) * unroll * block_size + threadIdx.x;
    if (first >= Index(band.count)) return;
    Offsets<4> offsets[unroll];
    nest.locate(offsets, first, block_size, Index(band.count));
    Element values[unroll];
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        const i64 diagonal = i64(offsets[at].of[3]) - i64(offsets[at].of[2]);
        values[at] = diagonal >= band.least && diagonal <= band.most ? buffers.x[offsets[at].of[0]] : 0;
    }
#pragma unroll
    for (int at = 0; at < unroll; ++at) buffers.y[offsets[at].of[1]] = values[at];
}
