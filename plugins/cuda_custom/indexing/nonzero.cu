// `nonzero`. Each block has a chunk of the flags, which a first launch counts. The second gathers the places within a
// tile in shared memory, so that they leave it in whole lines. The limit is memory bandwidth.
#include "block_scan.cuh"
#include "nest.cuh"

struct Buffers {
    const u8* flags;
    i64* coordinates;
    /// [block]
    Index* counts;
};

/// A thread's `flag_width` flags, as bits.
inline u32 read_flags(const u8* flags, Index first, Index end) {
    u32 bits = 0;
    if (is_aligned && first + flag_width <= end) {
        const auto words = load<flag_width / 4>(reinterpret_cast<const u32*>(flags + first));
#pragma unroll
        for (int word = 0; word < flag_width / 4; ++word) bits |= (words[word] * 0x10204080U >> 28) << 4 * word;
    } else {
#pragma unroll
        for (int at = 0; at < flag_width; ++at) bits |= first + at < end ? flags[first + at] << at : 0;
    }
    return bits;
}

KERNEL count_flags(CONSTANT Buffers buffers, CONSTANT Compaction compaction) {
    const Index begin = blockIdx.x * Index(compaction.chunk);
    const Index end = min(begin + Index(compaction.chunk), Index(compaction.flags));
    const auto found = [&](Index first) { return Index(__popc(read_flags(buffers.flags, first, end))); };
    const Index total = scan_block(sum_over(begin + threadIdx.x * flag_width, flag_tile, end, found)).total;
    if (threadIdx.x == 0) buffers.counts[blockIdx.x] = total;
}

/// `shape` has an operand for each axis, whose offset is the coordinate along it.
KERNEL write_coordinates(CONSTANT Buffers buffers, CONSTANT Compaction compaction, CONSTANT Nest<rank> shape) {
    __shared__ u16 places[flag_tile];
    const auto count_of = [&](Index block) { return buffers.counts[block]; };
    Index row = scan_block(sum_over(threadIdx.x, block_size, blockIdx.x, count_of)).total;
    const Index begin = blockIdx.x * Index(compaction.chunk);
    const Index end = min(begin + Index(compaction.chunk), Index(compaction.flags));
#pragma unroll 1
    for (Index tile = begin; tile < end; tile += flag_tile) {
        u32 bits = read_flags(buffers.flags, tile + threadIdx.x * flag_width, end);
        Scanned<u32> found = scan_block(u32(__popc(bits)));
        for (; bits != 0; bits &= bits - 1) places[found.before++] = threadIdx.x * flag_width + __ffs(bits) - 1;
        __syncthreads();
#pragma unroll 2
        for (u32 at = threadIdx.x; at < found.total && row + at < Index(compaction.rows); at += block_size) {
            const Offsets<rank> place = shape.locate(tile + places[at]);
#pragma unroll
            for (int axis = 0; axis < rank; axis += width) {
                store(buffers.coordinates + (row + at) * rank + axis,
                      make_pack<i64, width>([&](int lane) { return place.of[axis + lane]; }));
            }
        }
        row += found.total;
    }
}
