// `map_each` over up to `capacity` gapless maps. A block finds its map in the parameters, and a thread takes one item
// of `width` elements. The limit is memory bandwidth.
#include "item.cuh"

struct Buffers {
    ErrorRecord* errors;
    u64 operands[capacity][operand_count];
};

/// Unused entries have the highest `first_block`.
struct Maps {
    MapExtent extents[capacity];

    int find(u32 block) const {
        int low = 0;
#pragma unroll 1
        for (int high = capacity; high - low > 1;) {
            const int middle = (low + high) / 2;
            (extents[middle].first_block <= block ? low : high) = middle;
        }
        return low;
    }
};

/// The elements of one item. Lanes past the map's end repeat its last element, so they can raise no fault of their own.
struct Span {
    Index first;
    int count;
    bool is_packed;

    template <class T, Access access>
    Pack<T, width> get(u64 word) const {
        if constexpr (access == Access::packed) {
            if (is_packed) return read<T, access>(word, first, 1);
            const T* elements = reinterpret_cast<const T*>(word) + first;
            return make_pack<T, width>([&](int lane) { return elements[min(lane, count - 1)]; });
        } else {
            return read<T, access>(word, 0, 0);
        }
    }

    template <class T>
    void set(u64 address, const Pack<T, width>& pack) const {
        T* elements = reinterpret_cast<T*>(address) + first;
        if (is_packed) return store(elements, pack);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            if (lane < count) elements[lane] = pack[lane];
        }
    }
};

KERNEL map_each(CONSTANT Buffers buffers, CONSTANT Maps maps) {
    const int map = maps.find(blockIdx.x);
    const MapExtent& extent = maps.extents[map];
    const Index first = (Index(blockIdx.x - extent.first_block) * block_size + threadIdx.x) * width;
    if (first >= Index(extent.count)) return;
    const int count = int(min(Index(extent.count) - first, Index(width)));
    const Span span{first, count, count == width && extent.is_aligned != 0};

    Item item;
#define READ(number, T, access) item.operand##number = span.get<T, Access::access>(buffers.operands[map][number]);
    INPUTS(READ)
    evaluate(item, buffers.errors);
#define WRITE(number, T, access) span.set(buffers.operands[map][number], item.operand##number);
    OUTPUTS(WRITE)
}
