// The main loop of matrix products and convolutions on Hopper's tensor cores, whose rate is its limit.
//
// One block stays on each multiprocessor and takes tile after tile. One thread has the copy engine fill a ring of
// `stages` slices, and `consumers` warp groups multiply them, each `strips` x 64 rows by `tile_columns`. Either they
// share a tile, or they are `teams` that take turns with a tile each, so that one multiplies while the others run the
// map. The blocks of a cluster need the same right factor, so each copies a part of it to all.
//
// Needs a `Tile`, which has `depths`, `first_column` and `result_row`, made from `Tiles`; and a `Fetcher` of its
// slices.
#pragma once

constexpr int group_rows = strips * strip_rows;
constexpr int warp_rows = summed_rows;
constexpr int sum_count = tile_columns / 2;

/// The result is rounded before the map sees it, so it may as well pass through shared memory that way.
using Staged = Choose<IS_SPLIT, f32, Element>;
using Staging = Staged[warp_rows][staged_columns + staging_padding];

struct Shared {
    Stage ring[stages];
    Staging staging[4 * consumers];
    Barrier filled[stages];
    Barrier emptied[stages];
};

static_assert(sizeof(Shared) <= shared_bytes);

struct RingPlace {
    u32 stage = 0;
    u32 parity = 0;

    void step() {
        if (++stage < stages) return;
        stage = 0;
        parity ^= 1;
    }

    void skip(u32 count) {
        parity ^= (stage + count) / stages % 2;
        stage = (stage + count) % stages;
    }
};

inline u32 slice_count(const Tile& tile) {
    return tile.depths.slice_count(slice_depth);
}

/// All that a block is told.
struct Job {
    const Buffers& buffers;
    const SingleProduct& product;
    const Tiles& tiles;

    static u32 first() { return blockIdx.x / cluster_size; }
    static u32 stride() { return gridDim.x / cluster_size; }
    u32 end() const { return u32(product.blocks_per_chunk.value * product.splits); }
    Tile tile(u32 number) const { return Tile(product, tiles, number); }
};

inline void produce(Shared& shared, const Job& job, const TensorMaps<2>& maps) {
    RingPlace place;
#pragma unroll 1
    for (u32 number = job.first(); number < job.end(); number += job.stride()) {
        const Tile tile = job.tile(number);
        Fetcher fetcher(job.tiles, tile);
#pragma unroll 1
        for (u32 left = slice_count(tile); left > 0; --left, place.step()) {
            shared.emptied[place.stage].wait(place.parity ^ 1);
            shared.filled[place.stage].arrive_expecting(sizeof(Stage));
            fetcher.fetch_next(shared.ring[place.stage], maps, shared.filled[place.stage]);
        }
    }
    // A block must outlive the arrivals from the rest of its cluster.
#pragma unroll 1
    for (int left = cluster_size > 1 ? stages : 0; left > 0; --left, place.step())
        shared.emptied[place.stage].wait(place.parity ^ 1);
}

/// A warp group's sums. With g = lane / 4 and t = lane % 4, sum 4 j + 2 h + i of a strip is in row 16 warp + 8 h + g
/// and column 8 j + 2 t + i.
class GroupSums {
public:
    GroupSums(const Job& job, const Tile& tile) {
#pragma unroll
        for (int at = 0; at < sum_count; ++at) {
            const u32 column = tile.first_column + at / 4 * 8 + threadIdx.x % 4 * 2 + at % 2;
            const f32 bias = bias_of(job.buffers, tile.depths, column);
#pragma unroll
            for (int strip = 0; strip < strips; ++strip) sums_[strip][at] = bias;
        }
        pin();
    }

    /// Starts to add the product of a slice, of which this group has the rows from `first_row` on.
    void add(const Stage& stage, u32 first_row) {
        const u32 left = describe_factor(shared_address(stage.left) + first_row * line_bytes);
        const u32 right = describe_factor(shared_address(stage.right));
        open_products();
#pragma unroll
        for (int step = 0; step < line_bytes / 32; ++step) {
#pragma unroll
            for (int strip = 0; strip < strips; ++strip) {
                const u32 a = left + (strip * strip_rows * line_bytes + step * step_bytes(left_runs_along_depth)) / 16;
                const u32 b = right + step * step_bytes(right_runs_along_depth) / 16;
                multiply_async(sums_[strip], a, b, true);
            }
        }
        close_products();
    }

    void pin() {
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) pin_sums(sums_[strip]);
    }

    /// Stores this warp's `staged_columns` from `first_column` on.
    void publish(Staging& staging, int strip, int first_column) const {
        const u32 lane = threadIdx.x % 32;
#pragma unroll
        for (int column = 0; column < staged_columns; column += 16) {
            const f32* own = sums_[strip] + (first_column + column) / 2;
            if constexpr (sizeof(Staged) == 2) {
                const auto pair = [&](int at) { return pair_of<Element>(own[at], own[at + 1]); };
                const u32 words[] = {pair(0), pair(2), pair(4), pair(6)};
                store_matrices(&staging[lane % 16][column + lane / 16 * 8], words);
            } else {
#pragma unroll
                for (int at = 0; at < 4; ++at) {
                    store(&staging[lane / 4 + at % 2 * 8][column + at / 2 * 8 + lane % 4 * 2],
                          make_pack<Staged, 2>([&](int each) { return own[2 * at + each]; }));
                }
            }
        }
    }

private:
    /// From the depth of one instruction to that of the next.
    static constexpr int step_bytes(bool is_along_depth) { return is_along_depth ? 32 : 16 * line_bytes; }

    f32 sums_[strips][sum_count];
};

/// Whether an input of the map comes in packs and is too large to stay in the cache, as a vector for the columns does.
inline bool is_early(int number, Access access) {
    return access == Access::packed && number < 64 && (streamed_inputs >> number & 1) != 0;
}

/// Brings what the map will read for this warp's rows into the L2 cache.
inline void prefetch_inputs(const Job& job, const Tile& tile, u32 first_row) {
    constexpr int step = 32;
    constexpr int per_row = tile_columns / step;
#pragma unroll
    for (int first = 0; first < strips * warp_rows * per_row; first += 32) {
        const u32 at = first + threadIdx.x % 32;
        const u32 own_row = first_row + at / per_row / warp_rows * strip_rows + at / per_row % warp_rows;
        const Index row = tile.result_row(job.product, job.tiles, own_row);
        const Index column = tile.first_column + at % per_row * step;
#define PREFETCH(number, T, access)                                                                                   \
    if (is_early(number, Access::access) && is_inside(job.product, {row, column}))                                    \
        asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const T*>(job.buffers.maps.operands[number]) + \
                                                      OFFSET_##number));
        INPUTS(PREFETCH)
    }
}

/// The loads for an item that start well before it is needed.
class EarlyLoads {
public:
    void start(const MapBuffers& buffers, Place place) {
        const Index row = place.row, column = place.column;
#define START(number, T, access)          \
    if (is_early(number, Access::access)) \
        operand##number =                 \
            PackedWords<T, width>::at(reinterpret_cast<const T*>(buffers.operands[number]) + OFFSET_##number);
        INPUTS(START)
    }

    /// Loads the other inputs now.
    Item item(const MapBuffers& buffers, Place place) const {
        Item item;
#define TAKE(number, T, access)                                                   \
    if (is_early(number, Access::access)) {                                       \
        item.operand##number = operand##number.lanes();                           \
    } else {                                                                      \
        read_item(item, buffers, place, [](int each) { return each == number; }); \
    }
        INPUTS(TAKE)
        return item;
    }

private:
#define HELD(number, T, access) PackedWords<T, width> operand##number;
    INPUTS(HELD)
};

/// Hands a warp's staged sums on, in batches of 16 rows by eight packs. Eight lanes keep to one row, and a lane to one
/// column. Few other warps can hide a wait, so each batch first starts all loads for the next. Started one by one,
/// they would each be awaited with the next item's, as a warp has too few counters to tell them apart.
class Delivery {
public:
    Delivery(const Job& job, const Tile& tile, u32 first_row) : job_(job), tile_(tile), first_row_(first_row) {}

    /// Call it for each part of each strip in turn, once that is staged.
    void take(const Staging& staging, int strip, int first_column) {
        if (strip == 0 && first_column == 0) start(0, 0);
#pragma unroll 1
        for (u32 first = 0; first < staged_columns; first += batch_columns) {
            const u32 next = first_column + first + batch_columns;
            const bool ends_strip = next == tile_columns;
            const Batch batch = coming_;
            if (!ends_strip || strip + 1 < strips) start(strip + ends_strip, ends_strip ? 0 : next);
            Sums total{};
#pragma unroll
            for (int at = 0; at < count; ++at) {
                const Pack<Staged, width> sums[] = {load<width>(&staging[row_of(at)][first + own_column()])};
                finish(batch.places[at], batch.loads[at], sums, total);
            }
            store_column_sums(total, batch.places[0]);
        }
    }

private:
    static constexpr int count = warp_rows / 4;
    static constexpr u32 batch_columns = 8 * width;

    static u32 row_of(int at) { return at * 4 + threadIdx.x % 32 / 8; }
    static u32 own_column() { return threadIdx.x % 8 * width; }

    struct Batch {
        Place places[count];
        EarlyLoads loads[count];
    };

    void start(u32 strip, u32 column) {
#pragma unroll
        for (int at = 0; at < count; ++at) {
            Place& place = coming_.places[at];
            place = {tile_.result_row(job_.product, job_.tiles, first_row_ + strip * strip_rows + row_of(at)),
                     tile_.first_column + column + own_column()};
            if (!IS_SPLIT) coming_.loads[at].start(job_.buffers.maps, nearest_inside(job_.product, place));
        }
    }

    void finish(Place place, const EarlyLoads& loads, const Pack<Staged, width> (&sums)[1], Sums& total) {
        if constexpr (IS_SPLIT) {
            deliver(job_.buffers, job_.product, tile_.depths.split, sums, {place});
        } else if (is_inside(job_.product, place)) {
            Item item = loads.item(job_.buffers.maps, place);
            finish_item(item, job_.buffers, sums[0], place);
#ifdef COLUMN_TERM
            total = total + item.COLUMN_TERM;
#endif
        }
    }

    void store_column_sums(Sums total, Place corner) const {
#ifdef COLUMN_TERM
        total = total + exchange(total, 8);
        total = total + exchange(total, 16);
        if (threadIdx.x % 32 < 8 && is_inside(job_.product, corner))
            store(job_.buffers.partials + corner.row / warp_rows * columns + corner.column, total);
#endif
    }

    const Job& job_;
    const Tile& tile_;
    u32 first_row_;
    Batch coming_;
};

inline void release(Shared& shared, u32 stage) {
    const u32 lane = threadIdx.x % 32;
    if constexpr (cluster_size > 1) {
        if (lane < cluster_size) shared.emptied[stage].arrive_in(lane);
    } else {
        if (lane == 0) shared.emptied[stage].arrive();
    }
}

inline void consume(Shared& shared, const Job& job, u32 group) {
    const u32 team = teams > 1 ? group : 0;
    const u32 group_row = teams > 1 ? 0 : group * group_rows;
    const u32 warp = threadIdx.x / 32 % 4;
    Staging& staging = shared.staging[4 * group + warp];
    RingPlace place;
#pragma unroll 1
    for (u32 number = job.first() + team * job.stride(); number < job.end(); number += teams * job.stride()) {
        const bool follows_other_team = teams > 1 && number != job.first();
#pragma unroll
        for (u32 back = 1; back < teams; ++back) {
            if (number >= back * job.stride()) place.skip(slice_count(job.tile(number - back * job.stride())));
        }
        const Tile tile = job.tile(number);
        if (!IS_SPLIT) prefetch_inputs(job, tile, group_row + warp_rows * warp);
        GroupSums sums(job, tile);
        if (follows_other_team) wait_at(1 + team, 2 * warp_group_size);

        // A slice is released once the next one's products have been started.
        u32 previous = stages;
#pragma unroll 1
        for (u32 left = slice_count(tile); left > 0; --left, place.step()) {
            shared.filled[place.stage].wait(place.parity);
            sums.add(shared.ring[place.stage], group_row);
            await_products<1>();
            if (previous < stages) release(shared, previous);
            previous = place.stage;
        }
        if (teams > 1 && number + job.stride() < job.end()) arrive_at(1 + (team + 1) % teams, 2 * warp_group_size);
        await_products<0>();
        sums.pin();
        if (previous < stages) release(shared, previous);

        Delivery delivery(job, tile, group_row + warp_rows * warp);
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
            for (int column = 0; column < tile_columns; column += staged_columns) {
                sums.publish(staging, strip, column);
                __syncwarp();
                delivery.take(staging, strip, column);
                __syncwarp();
            }
        }
    }
}

KERNEL_OF((consumers + 1) * warp_group_size, 1)
product(CONSTANT Buffers buffers, CONSTANT SingleProduct product, CONSTANT Tiles tiles, CONSTANT TensorMaps<2> maps) {
    extern __shared__ __align__(1024) u8 shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    if (threadIdx.x < stages) {
        shared.filled[threadIdx.x].initialize(1);
        shared.emptied[threadIdx.x].initialize(4 * consumers / teams * cluster_size);
    }
    publish_barriers<cluster_size>();

    const Job job{buffers, product, tiles};
    const u32 group = __shfl_sync(~0U, threadIdx.x / warp_group_size, 0);  // shows the compiler that it is uniform
    if (group == consumers) {
        lower_registers<consumers == 2 ? 40 : 32>();
        if (threadIdx.x % warp_group_size == 0) produce(shared, job, maps);
    } else {
        raise_registers<consumers == 2 ? 232 : 160>();
        consume(shared, job, group);
    }
}
