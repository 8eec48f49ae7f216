// `map`. A thread takes `unroll` items of `width` elements, a block apart, and issues all loads before the first use.
// The limit is memory bandwidth.
#include "item.cuh"
#include "nest.cuh"

struct Buffers {
    ErrorRecord* errors;
    u64 operands[operand_count];
};

// The nest's last operand is the element's row-major position.
using MapNest = Nest<operand_count + 1>;
using MapOffsets = Offsets<operand_count + 1>;

inline void read_item(Item& item, const Buffers& buffers, const MapNest& nest, const MapOffsets& offsets) {
#define READ(number, T, access) \
    item.operand##number =      \
        read<T, Access::access>(buffers.operands[number], offsets.of[number], nest.innermost_stride(number));
    INPUTS(READ)
    const u64 position = offsets.of[operand_count];
    item.position = make_pack<u64, width>([&](int lane) {
        // Spelling out the alignment lets the compiler see which lanes share a block of random bits.
        return positions_are_packed ? position / width * width | lane
                                    : position + lane * nest.innermost_stride(operand_count);
    });
}

inline void write_item(const Item& item, const Buffers& buffers, const MapNest& nest, const MapOffsets& offsets){
#define WRITE(number, T, access)                                                                          \
    write<T, Access::access>(buffers.operands[number], offsets.of[number], nest.innermost_stride(number), \
                             item.operand##number);
    OUTPUTS(WRITE)}

KERNEL map(CONSTANT Buffers buffers, CONSTANT Range range, CONSTANT MapNest nest) {
    constexpr Index step = block_size * width;
    const Index first = Index(range.begin) + Index(blockIdx.x) * unroll * step + threadIdx.x * width;
    const Index end = Index(range.end);
    if (first >= end) return;

    MapOffsets offsets[unroll];
    Item items[unroll];
    nest.locate(offsets, first, step, end);
#pragma unroll
    for (int at = 0; at < unroll; ++at) read_item(items[at], buffers, nest, offsets[at]);
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        if (first + at * step >= end) return;
        evaluate(items[at], buffers.errors);
        write_item(items[at], buffers, nest, offsets[at]);
    }
}
