// An f32 matrix product on tensor cores. A block makes a tile of 64 x 64 from slices of depth 64, which are copied
// asynchronously through `tf32_stages` shared buffers. Each quarter of the tile goes to two warps, which take half of
// every slice each. Small tiles let a small product fill the GPU; the limit is the bandwidth of the L2 cache.
#include "product.cuh"
#include "tensor_cores.cuh"

constexpr int side = tf32_side;
constexpr int quads_per_line = side / 4;
constexpr Index column_tiles = (columns + side - 1) / side;

/// The unit of every copy and of every shared load.
using Quad = Pack<f32, 4>;

struct Slice {
    Quad quads[side][quads_per_line];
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
        for (int first = 0; first < side; first += block_size / quads_per_line) {
            const int line = first + threadIdx.x / quads_per_line;
            const Index number = (AlongDepth ? outer_ : depth) + line;
            const bool is_inside =
                (number < (AlongDepth ? outer_end_ : depth_end)) & (within < (AlongDepth ? depth_end : outer_end_));
            start_copy(&slice.quads[line][swizzled(line, quad)],
                       data_ + (is_inside ? number * line_stride_ + within : 0), is_inside);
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
            const Quad quad = slice.quads[line][swizzled(line, AlongDepth ? own_depth / 4 : outer / 4 + group)];
#pragma unroll
            for (int lane = 0; lane < 4; ++lane)
                (AlongDepth ? values[at][lane] : values[lane][at]) = to_tf32(quad[lane]);
        }
    }

private:
    /// Spreads the quads that eight neighbouring lanes read over all banks.
    static int swizzled(int line, int quad) { return quad ^ (AlongDepth ? (line & 1) << 2 : line >> 1 & 6); }

    const f32* data_;
    Index line_stride_;
    Index outer_;
    Index outer_end_;
};

using Left = Factor<left_runs_along_depth>;
using Right = Factor<right_runs_along_depth>;

/// The 32 x 32 sums of one warp.
struct Quarter {
    int row = threadIdx.x / 32 % 2 * 32;
    int column = threadIdx.x / 64 % 2 * 32;
    int half = threadIdx.x / 128;
    f32 sums[2][4][4] = {};

    void multiply(const Slice& left_slice, const Slice& right_slice) {
#pragma unroll
        for (int depth = 0; depth < side / 2; depth += 16) {
            Fragment left;
            Fragment right;
            Left::read(left, left_slice, row, half * side / 2 + depth);
            Right::read(right, right_slice, column, half * side / 2 + depth);
#pragma unroll
            for (int step = 0; step < 16; ++step) {
                const int k = step / 8 * 2;
                const int i = step / 4 % 2 * 2;
                const int j = step % 4;
                multiply_tf32(sums[i / 2][j], {left[i][k], left[i + 1][k], left[i][k + 1], left[i + 1][k + 1]},
                              {right[j][k], right[j][k + 1]});
            }
        }
    }

    template <int Pitch>
    void publish(f32 (&tile)[side][Pitch]) const {
#pragma unroll
        for (int at = 0; at < 32; ++at) {
            const int i = at / 16;
            const int j = at / 4 % 4;
            const int own_row = Left::place(threadIdx.x % 32 / 4, 2 * i + at / 2 % 2);
            const int own_column = Right::place(threadIdx.x % 4 * 2 + at % 2, j);
            tile[row + own_row][column + own_column] = sums[i][j][at % 4];
        }
    }
};

/// The block's shared memory holds the slices, and afterwards the sums of both halves of the depth.
union Shared {
    Slice slices[tf32_stages][2];
    f32 halves[2][side][side + 4];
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
    for (int stage = 0; stage < tf32_stages - 1; ++stage) fetch(stage, chunk.begin + stage * side);
    int stage = 0;
    int free_stage = tf32_stages - 1;
#pragma unroll 1
    for (Index depth = chunk.begin; depth < chunk.end; depth += side) {
        await_copies<tf32_stages - 2>();
        __syncthreads();  // this slice has arrived for all threads, and all have done with the one before
        fetch(free_stage, depth + (tf32_stages - 1) * side);
        quarter.multiply(shared.slices[stage][0], shared.slices[stage][1]);
        free_stage = stage;
        stage = stage == tf32_stages - 1 ? 0 : stage + 1;
    }
}

KERNEL_SHARING(2) product(CONSTANT Buffers buffers, CONSTANT SingleProduct product) {
    extern __shared__ Quad shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const Chunk chunk(product);
    const Place corner{chunk.block / column_tiles * side, chunk.block % column_tiles * side};

    Quarter quarter;
    multiply_chunk(quarter, shared, Left(buffers.left, product.left, corner.row, Index(product.rows)),
                   Right(buffers.right, product.right, corner.column, columns), chunk);
    __syncthreads();
    quarter.publish(shared.halves[quarter.half]);
    __syncthreads();

    constexpr int count = side * side / width / block_size;
    Sums sums[count];
    Place places[count];
#pragma unroll
    for (int at = 0; at < count; ++at) {
        const Index row = (at * block_size + threadIdx.x) * width / side;
        const Index column = threadIdx.x * width % side;
        sums[at] = load<width>(&shared.halves[0][row][column]) + load<width>(&shared.halves[1][row][column]);
        places[at] = {corner.row + row, corner.column + column};
    }
    deliver(buffers, product, chunk.split, sums, places);
}
