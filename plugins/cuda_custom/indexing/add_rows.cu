// `scatter_add` and `gather_add` of whole f32 rows. A thread takes `width` columns of `row_batch` terms, and adds up
// neighbours with one index before it adds to memory. Where the indices have been sorted, a row is then written about
// once, and a frequent index holds nothing up. The limit is memory bandwidth.
#include "indices.cuh"

using Sums = Pack<f32, width>;

struct Buffers {
    ErrorRecord* errors;
    f32* output;
    const i64* indices;
    const Element* table;
    /// Each of these may be null.
    const i64* picks;
    const f32* factors;
    const i64* order;
};

inline void add_atomically(f32* address, const Sums& sums) {
#if __CUDA_ARCH__ >= 900 && CAN_ADD_VECTORS
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(sums[0]), "f"(sums[1]),
                 "f"(sums[2]), "f"(sums[3])
                 : "memory");
#else
#pragma unroll
    for (int lane = 0; lane < width; ++lane) atomicAdd(address + lane, sums[lane]);
#endif
}

KERNEL add_rows(CONSTANT Buffers buffers, CONSTANT RowSums rows) {
    Index batch = thread_position();
    const Index column = take_remainder(batch, rows.packs) * width;
    const Index first = batch * row_batch;
    const Index length = Index(rows.targets.length);
    if (first >= length) return;

    i64 indices[row_batch];
    i64 picks[row_batch];
    f32 factors[row_batch];
#pragma unroll
    for (int at = 0; at < row_batch; ++at) {
        const Index rank = min(first + at, length - 1);
        const Index term = is_sorted ? Index(buffers.order[rank]) : rank;
        indices[at] = buffers.indices[term * Index(rows.index_stride)];
        picks[at] = has_picks ? buffers.picks[term * Index(rows.pick_stride)] : term;
        factors[at] = has_factors ? buffers.factors[term * Index(rows.factor_stride)] : 1;
    }
    Pack<Element, width> terms[row_batch] = {};
#pragma unroll
    for (int at = 0; at < row_batch; ++at) {
        const Index place = Index(wrapped(picks[at], rows.sources)) * Index(rows.table_stride) + column;
        if (is_inside(picks[at], rows.sources)) terms[at] = load<width>(buffers.table + place);
    }

    Sums sums{};
#pragma unroll
    for (int at = 0; at < row_batch; ++at) {
        if (first + at >= length) return;
        check(picks[at], rows.sources, buffers.errors);
        sums =
            make_pack<f32, width>([&](int lane) { return sums[lane] + convert<f32>(terms[at][lane]) * factors[at]; });
        if (at + 1 < row_batch && first + at + 1 < length && indices[at + 1] == indices[at]) continue;
        const Index place = Index(wrapped(indices[at], rows.targets)) * Index(rows.output_stride) + column;
        if (check(indices[at], rows.targets, buffers.errors)) add_atomically(buffers.output + place, sums);
        sums = {};
    }
}
