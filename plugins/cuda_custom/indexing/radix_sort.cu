// `sort`, from the lowest digit up. A block orders a tile of `items` keys a thread in shared memory. If that is the
// whole line, one launch does all digits. Otherwise each digit takes launches that count it in every tile, scan the
// counts, and move the tiles' runs to their places. The limit is memory bandwidth, with two reads and a write a digit.
#include "block_scan.cuh"
#include "sort_keys.cuh"

constexpr int digits = 1 << digit_bits;
constexpr int tile_size = items * block_size;
static_assert(digits == block_size);

struct Buffers {
    SortedBuffers sorted;
    /// [line][rank], before and after this pass.
    const Key* from_keys;
    const Index* from_positions;
    Key* to_keys;
    Index* to_positions;
    /// [line][tile][digit], and once those are scanned their sums, [line][digit].
    Index* counts;
    Index* totals;
};

inline u32 digit_of(Key key, u32 first_bit) {
    return u32(key >> first_bit) % digits;
}

/// A block's part of a line. Each warp has a stretch of it, whose keys go round the lanes.
struct Tile {
    Index number = blockIdx.x;
    Index index;
    Index begin;
    u32 size;

    explicit Tile(const SortPass& pass) {
        index = take_remainder(number, pass.tiles);
        begin = index * tile_size;
        size = u32(min(Index(pass.length.value) - begin, Index(tile_size)));
    }

    static u32 slot(int item) { return (threadIdx.x / 32 * items + item) * 32 + threadIdx.x % 32; }

    /// Slots beyond the line get the largest key, and so stay last.
    void read_keys(Key (&keys)[items], const Buffers& buffers, const SortedLine& line, const SortPass& pass) const {
        const Key* earlier = buffers.from_keys + number * Index(pass.length.value);
#pragma unroll
        for (int item = 0; item < items; ++item) {
            const Index at = begin + min(slot(item), size - 1);
            const Key key = is_first ? key_of(line[at], pass) : earlier[at];
            keys[item] = slot(item) < size ? key : ~Key(0);
        }
    }
};

/// The lanes that have the same digit as this one.
inline u32 peers_of(u32 digit) {
    u32 peers = ~0U;
#pragma unroll
    for (int bit = 0; bit < digit_bits; ++bit) {
        const bool is_set = (digit & 1 << bit) != 0;
        peers &= __ballot_sync(~0U, is_set) ^ (is_set ? 0 : ~0U);
    }
    return peers;
}

/// Finds each key's slot in a stable order by one digit. Returns the first slot of the digit `threadIdx.x`.
inline u32 rank_keys(u32 (&ranks)[items], const Key (&keys)[items], u32 first_bit) {
    __shared__ u32 counts[block_warps][digits];
    const u32 lane = threadIdx.x % 32;
    u32* const own = counts[threadIdx.x / 32];
#pragma unroll
    for (int digit = 0; digit < digits; digit += 32) own[digit + lane] = 0;
#pragma unroll
    for (int item = 0; item < items; ++item) {
        const u32 digit = digit_of(keys[item], first_bit);
        const u32 peers = peers_of(digit);
        __syncwarp();
        ranks[item] = own[digit] + __popc(peers & ((1U << lane) - 1));
        __syncwarp();
        if (peers >> lane == 1) own[digit] = ranks[item] + 1;
    }
    __syncthreads();

    u32 before[block_warps];
    u32 total = 0;
#pragma unroll
    for (int warp = 0; warp < block_warps; ++warp) {
        before[warp] = total;
        total += counts[warp][threadIdx.x];
    }
    const u32 start = scan_block(total).before;
#pragma unroll
    for (int warp = 0; warp < block_warps; ++warp) counts[warp][threadIdx.x] = start + before[warp];
    __syncthreads();
#pragma unroll
    for (int item = 0; item < items; ++item) ranks[item] += own[digit_of(keys[item], first_bit)];
    return start;
}

inline u8* staging() {
    __shared__ Choose<(sizeof(Key) > sizeof(Index)), Key, Index> memory[tile_size];
    return reinterpret_cast<u8*>(memory);
}

/// Moves each value to the slot of its rank.
template <class T>
void reorder(T (&values)[items], const u32 (&ranks)[items]) {
    T* const staged = reinterpret_cast<T*>(staging());
#pragma unroll
    for (int item = 0; item < items; ++item) staged[ranks[item]] = values[item];
    __syncthreads();
#pragma unroll
    for (int item = 0; item < items; ++item) values[item] = staged[Tile::slot(item)];
    __syncthreads();
}

/// Where in its line this tile's run of the digit `threadIdx.x` begins.
inline Index run_start(const Buffers& buffers, const Tile& tile, const SortPass& pass) {
    const Index tiles = Index(pass.tiles.value);
    const Index* counts = buffers.counts + u64(tile.number) * tiles * digits + threadIdx.x;
    if (tiles > most_unscanned_tiles)
        return counts[u64(tile.index) * digits] + scan_block(buffers.totals[tile.number * digits + threadIdx.x]).before;
    Index before = 0;
    Index total = 0;
#pragma unroll 8
    for (Index other = 0; other < tiles; ++other) {
        total += counts[other * digits];
        before += other < tile.index ? counts[other * digits] : 0;
    }
    return before + scan_block(total).before;
}

KERNEL count_digits(CONSTANT Buffers buffers, CONSTANT SortPass pass, CONSTANT AxisStrides strides,
                    CONSTANT Nest<3> lines) {
    __shared__ u32 counts[digits];
    const Tile tile(pass);
    Key keys[items];
    tile.read_keys(keys, buffers, {buffers.sorted, strides, lines.locate(tile.number)}, pass);
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int item = 0; item < items; ++item) {
        if (Tile::slot(item) < tile.size) atomicAdd(&counts[digit_of(keys[item], pass.first_bit)], 1U);
    }
    __syncthreads();
    buffers.counts[u64(blockIdx.x) * digits + threadIdx.x] = counts[threadIdx.x];
}

/// Replaces each count by the sum of those in earlier tiles.
KERNEL scan_counts(CONSTANT Buffers buffers, CONSTANT SortPass pass) {
    using Counts = Pack<Index, scanned_digits>;
    const u64 first = u64(blockIdx.x) * scanned_digits;
    Index* const counts = buffers.counts + first / digits * pass.tiles.value * digits + first % digits;
    const u64 share = (pass.tiles.value + block_size - 1) / block_size;
    const u64 begin = threadIdx.x * share;
    const u64 end = min(begin + share, pass.tiles.value);
    Counts sums{};
#pragma unroll 4
    for (u64 tile = begin; tile < end; ++tile) sums = sums + load<scanned_digits>(counts + tile * digits);
#pragma unroll
    for (int digit = 0; digit < scanned_digits; ++digit) {
        const Scanned<Index> scanned = scan_block(sums[digit]);
        sums[digit] = scanned.before;
        if (threadIdx.x == 0) buffers.totals[first + digit] = scanned.total;
    }
#pragma unroll 4
    for (u64 tile = begin; tile < end; ++tile) {
        const Counts own = load<scanned_digits>(counts + tile * digits);
        store(counts + tile * digits, sums);
        sums = sums + own;
    }
}

KERNEL_SHARING(2)
move_keys(CONSTANT Buffers buffers, CONSTANT SortPass pass, CONSTANT AxisStrides strides, CONSTANT Nest<3> lines) {
    __shared__ Index shifts[digits];
    const Tile tile(pass);
    const SortedLine line(buffers.sorted, strides, lines.locate(tile.number));
    const Index origin = tile.number * Index(pass.length.value);
    Key keys[items];
    Index positions[items];
    tile.read_keys(keys, buffers, line, pass);
#pragma unroll
    for (int item = 0; item < items; ++item) {
        const Index at = tile.begin + min(Tile::slot(item), tile.size - 1);
        positions[item] = is_first ? at : buffers.from_positions[origin + at];
    }

    const bool is_whole_line = pass.tiles.value == 1;
    const Index start = is_whole_line ? 0 : run_start(buffers, tile, pass);
#pragma unroll 1
    for (u32 bit = pass.first_bit; bit < pass.end_bit; bit += digit_bits) {
        u32 ranks[items];
        const u32 first_slot = rank_keys(ranks, keys, bit);
        shifts[threadIdx.x] = is_whole_line ? 0 : start - first_slot;
        reorder(keys, ranks);
        reorder(positions, ranks);
    }

#pragma unroll
    for (int item = 0; item < items; ++item) {
        if (Tile::slot(item) >= tile.size) break;
        const Index rank = shifts[digit_of(keys[item], pass.first_bit)] + Tile::slot(item);
        if (pass.end_bit >= pass.key_bits) {
            line.write(rank, keys[item], positions[item], pass);
        } else {
            buffers.to_keys[origin + rank] = keys[item];
            buffers.to_positions[origin + rank] = positions[item];
        }
    }
}
