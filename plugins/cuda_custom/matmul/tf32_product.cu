// An f32 matrix product on tensor cores. A block makes a square tile of `side`, 64 or 128, from slices of 16 KB of each
// factor, which are copied asynchronously through `stages` shared buffers. Each quarter of the tile goes to two warps,
// which take half of every slice each. On Hopper the `cluster_size` blocks of a cluster may share one tile's depth. So
// a small product fills the GPU; the limit is the bandwidth of the L2 cache, of which large tiles need half.
#include "clusters.cuh"
#include "product.cuh"
#include "tensor_cores.cuh"

constexpr int slice_depth = tf32_slice_size / side;
constexpr Index column_tiles = (columns + side - 1) / side;

/// The unit of every copy and of every shared load.
using Quad = Pack<f32, 4>;

struct Slice {
    Quad quads[tf32_slice_size / 4];
};

/// A lane's part of 32 rows or columns by a depth of 16. Which ones it gets is ours to choose, as long as both factors
/// agree on the depths and the sums are stored accordingly, so it gets those that whole quads hold.
using Fragment = u32[4][4];

/// One factor. The lines of its slices lie as in global memory: along the depth, or else across it.
template <bool AlongDepth>
class Factor {
public:
    Factor(const f32* data, const FactorStrides& strides, Index outer, Index outer_end)
        : data_(data),
          line_stride_(Index(AlongDepth ? strides.outer : strides.depth)),
          outer_(outer),
          outer_end_(outer_end) {}

    /// Starts to copy the slice at `depth`, with zeros beyond the matrix.
    void fetch(Slice& slice, Index depth, Index depth_end) const {
        const int quad = threadIdx.x % quads_per_line;
        const Index within = (AlongDepth ? depth : outer_) + 4 * quad;
#pragma unroll
        for (int first = 0; first < line_count; first += block_size / quads_per_line) {
            const int line = first + threadIdx.x / quads_per_line;
            const Index number = (AlongDepth ? outer_ : depth) + line;
            const bool is_inside =
                (number < (AlongDepth ? outer_end_ : depth_end)) & (within < (AlongDepth ? depth_end : outer_end_));
            start_copy(&slice.quads[swizzled(line, quad)], data_ + (is_inside ? number * line_stride_ + within : 0),
                       is_inside);
        }
    }

    /// The place among the 32 of the `at`th row or column that the lanes of `group` hold.
    static int place(int group, int at) { return AlongDepth ? 8 * at + group : 4 * group + at; }

    static void read(Fragment& values, const Slice& slice, int outer, int depth) {
        const int group = threadIdx.x % 32 / 4;
        const int own_depth = depth + threadIdx.x % 4 * 4;
#pragma unroll
        for (int at = 0; at < 4; ++at) {
            const int line = AlongDepth ? outer + place(group, at) : own_depth + at;
            const Quad quad = slice.quads[swizzled(line, AlongDepth ? own_depth / 4 : outer / 4 + group)];
#pragma unroll
            for (int lane = 0; lane < 4; ++lane)
                (AlongDepth ? values[at][lane] : values[lane][at]) = to_tf32(quad[lane]);
        }
    }

private:
    static constexpr int line_count = AlongDepth ? side : slice_depth;
    static constexpr int quads_per_line = tf32_slice_size / line_count / 4;

    /// Spreads the quads that eight neighbouring lanes read over all banks.
    static int swizzled(int line, int quad) {
        return line * quads_per_line + (quad ^ (AlongDepth ? (line & 1) << 2 : line >> 1 & 6));
    }

    const f32* data_;
    Index line_stride_;
    Index outer_;
    Index outer_end_;
};

using Left = Factor<left_runs_along_depth>;
using Right = Factor<right_runs_along_depth>;

/// Sums of 32 x 32.
struct Square {
    f32 sums[2][4][4] = {};

    void multiply(const Fragment& left, const Fragment& right) {
#pragma unroll
        for (int step = 0; step < 16; ++step) {
            const int k = step / 8 * 2;
            const int i = step / 4 % 2 * 2;
            const int j = step % 4;
            multiply_tf32(sums[i / 2][j], {left[i][k], left[i + 1][k], left[i][k + 1], left[i + 1][k + 1]},
                          {right[j][k], right[j][k + 1]});
        }
    }

    template <int Pitch>
    void publish(f32 (&tile)[side][Pitch], int row, int column) const {
        // A lane's columns are neighbours in pairs or in fours.
        constexpr int run = right_runs_along_depth ? 2 : 4;
#pragma unroll
        for (int at = 0; at < 32; at += run) {
            const int i = at / 16;
            const int pair = at / 8 % 2;
            const auto j = [](int number) { return run == 2 ? number / 2 % 4 : number % 4; };
            const auto odd = [](int number) { return run == 2 ? number % 2 : number / 4 % 2; };
            const int own_row = Left::place(threadIdx.x % 32 / 4, 2 * i + pair);
            const int own_column = Right::place(threadIdx.x % 4 * 2 + odd(at), j(at));
            store(&tile[row + own_row][column + own_column],
                  make_pack<f32, run>([&](int lane) { return sums[i][j(at + lane)][2 * pair + odd(at + lane)]; }));
        }
    }
};

/// The sums of one warp.
struct Quarter {
    static constexpr int span = side / 64;

    int row = threadIdx.x / 32 % 2 * (side / 2);
    int column = threadIdx.x / 64 % 2 * (side / 2);
    int half = threadIdx.x / 128;
    Square squares[span * span];

    void multiply(const Slice& left_slice, const Slice& right_slice) {
#pragma unroll
        for (int depth = 0; depth < slice_depth / 2; depth += 16) {
            Fragment left[span];
            Fragment right[span];
#pragma unroll
            for (int at = 0; at < span; ++at) {
                Left::read(left[at], left_slice, row + 32 * at, half * slice_depth / 2 + depth);
                Right::read(right[at], right_slice, column + 32 * at, half * slice_depth / 2 + depth);
            }
#pragma unroll
            for (int at = 0; at < span * span; ++at) squares[at].multiply(left[at / span], right[at % span]);
        }
    }

    template <int Pitch>
    void publish(f32 (&tile)[side][Pitch]) const {
#pragma unroll
        for (int at = 0; at < span * span; ++at)
            squares[at].publish(tile, row + at / span * 32, column + at % span * 32);
    }
};

/// A thread's packs of the whole tile, and of the rows that its block finishes.
constexpr int tile_packs = side * side / width / block_size;
constexpr int own_packs = tile_packs / cluster_size;

struct Shared {
    /// The slices, and afterwards the sums of both halves of their depth.
    union {
        Slice slices[stages][2];
        alignas(16) f32 halves[2][side][side + 4];
    };
    /// What each block of a cluster has summed for this one's rows. Without a cluster it has no memory.
    Sums inbox[cluster_size][own_packs][block_size];
};

inline void multiply_chunk(Quarter& quarter, Shared& shared, const Left& left, const Right& right, const Chunk& chunk) {
    const auto fetch = [&](int stage, Index depth) {
        if (depth < chunk.end) {
            left.fetch(shared.slices[stage][0], depth, chunk.end);
            right.fetch(shared.slices[stage][1], depth, chunk.end);
        }
        close_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) fetch(stage, chunk.begin + stage * slice_depth);
    int stage = 0;
    int free_stage = stages - 1;
#pragma unroll 1
    for (Index depth = chunk.begin; depth < chunk.end; depth += slice_depth) {
        await_copies<stages - 2>();
        __syncthreads();  // this slice has arrived for all threads, and all have done with the one before
        fetch(free_stage, depth + (stages - 1) * slice_depth);
        quarter.multiply(shared.slices[stage][0], shared.slices[stage][1]);
        free_stage = stage;
        stage = stage == stages - 1 ? 0 : stage + 1;
    }
}

/// Within the tile.
inline Place place_of(int pack) {
    return {(pack * block_size + threadIdx.x) * width / side, threadIdx.x * width % side};
}

inline Sums sum_halves(const Shared& shared, int pack) {
    const auto [row, column] = place_of(pack);
    return load<width>(&shared.halves[0][row][column]) + load<width>(&shared.halves[1][row][column]);
}

/// Sends each block of the cluster its rows, and adds up what this one gets. All must have announced their start.
inline void sum_cluster(Sums (&sums)[own_packs], Shared& shared, u32 rank) {
    await_cluster();
#pragma unroll
    for (int pack = 0; pack < tile_packs; ++pack)
        *in_block(&shared.inbox[rank][pack % own_packs][threadIdx.x], pack / own_packs) = sum_halves(shared, pack);
    arrive_in_cluster();
    await_cluster();
#pragma unroll
    for (int at = 0; at < tile_packs; ++at) {
        const Sums part = shared.inbox[at / own_packs][at % own_packs][threadIdx.x];
        sums[at % own_packs] = at < own_packs ? part : sums[at % own_packs] + part;
    }
}

KERNEL_SHARING(side == 64 ? 2 : 1) product(CONSTANT Buffers buffers, CONSTANT SingleProduct product) {
    extern __shared__ Quad shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    Chunk chunk(product);
    const u32 rank = blockIdx.x % cluster_size;
    if constexpr (cluster_size > 1) {
        announce_start_in_cluster();
        const Index share = ((chunk.end - 1) / (cluster_size * slice_depth) + 1) * slice_depth;
        chunk.block /= cluster_size;
        chunk.begin = rank * share;
        chunk.end = min(chunk.begin + share, chunk.end);
    }
    const Place corner{chunk.block / column_tiles * side, chunk.block % column_tiles * side};

    Quarter quarter;
    multiply_chunk(quarter, shared, Left(buffers.left, product.left, corner.row, Index(product.rows)),
                   Right(buffers.right, product.right, corner.column, columns), chunk);
    __syncthreads();
    quarter.publish(shared.halves[quarter.half]);
    __syncthreads();

    Sums sums[own_packs];
    Place places[own_packs];
    if constexpr (cluster_size > 1) sum_cluster(sums, shared, rank);
#pragma unroll
    for (int at = 0; at < own_packs; ++at) {
        if constexpr (cluster_size == 1) sums[at] = sum_halves(shared, at);
        const Place place = place_of(rank * own_packs + at);
        places[at] = {corner.row + place.row, corner.column + place.column};
    }
    deliver(buffers, product, chunk.split, sums, places);
}
