// `matmul` and `matmul_bias`. 16 x 16 threads make a tile, each with `thread_rows` x `thread_columns` sums in
// registers. Slices of `slice_depth` pass through two shared buffers, and the next is read from global memory while
// this one is multiplied. The limit is the rate of scalar multiply-adds; narrow tiles are held to that of shared loads.
#include "teams.cuh"

constexpr int side = 16;

struct Buffers {
    const Element* left;
    const Element* right;
    const Element* bias;
    Element* output;
    /// [split][batch][row][column], if the depth is split.
    Sum* partials;
};

/// One factor's way from global memory to registers, for threads that each multiply `Count` of its rows or columns.
/// Neighbouring threads read along the depth or else across it.
template <int Count, bool AlongDepth>
class Factor {
public:
    static constexpr int extent = side * Count;
    static constexpr int width = Count < 4 ? Count : 4;

    /// The padding spreads stores along the depth over the banks.
    struct alignas(16) Slice {
        Sum values[slice_depth][extent + width];
    };

    Factor(const Element* corner, const FactorStrides& strides, u64 outer_left)
        : next_(corner + own_outer() * strides.outer + own_depth() * strides.depth),
          outer_left_(int(min(outer_left, u64(extent))) - own_outer()) {}

    /// Starts to read the next slice, with zeros beyond the matrix.
    void fetch(const FactorStrides& strides, u64 depth_left) {
        const int own_depth_left = int(min(depth_left, u64(slice_depth))) - own_depth();
        const u64 step = outer_step * strides.outer + depth_step * strides.depth;
#pragma unroll
        for (int at = 0; at < loads; ++at) {
            const bool is_inside = (at * outer_step < outer_left_) & (at * depth_step < own_depth_left);
            fetched_[at] = is_inside ? next_[at * step] : Element{};
        }
        next_ += slice_depth * strides.depth;
    }

    void publish(Slice& slice) const {
#pragma unroll
        for (int at = 0; at < loads; ++at) {
            slice.values[own_depth() + at * depth_step][own_outer() + at * outer_step] = convert<Sum>(fetched_[at]);
        }
    }

    /// The place within the tile of a thread's value number `at`.
    static int place(int thread, int at) { return at / width * side * width + thread * width + at % width; }

    static void read(Sum (&values)[Count], const Slice& slice, int depth, int thread) {
#pragma unroll
        for (int first = 0; first < Count; first += width) {
            const Pack<Sum, width> pack = load<width>(&slice.values[depth][place(thread, first)]);
#pragma unroll
            for (int lane = 0; lane < width; ++lane) values[first + lane] = pack[lane];
        }
    }

private:
    static constexpr int loads = extent * slice_depth / block_size;
    static constexpr int outer_step = AlongDepth ? block_size / slice_depth : 0;
    static constexpr int depth_step = AlongDepth ? 0 : block_size / extent;

    /// The place within a slice of the first element that this thread fetches.
    static int own_outer() { return AlongDepth ? threadIdx.x / slice_depth : threadIdx.x % extent; }
    static int own_depth() { return AlongDepth ? threadIdx.x % slice_depth : threadIdx.x / extent; }

    const Element* next_;
    int outer_left_;
    Element fetched_[loads];
};

using Left = Factor<thread_rows, left_runs_along_depth>;
using Right = Factor<thread_columns, right_runs_along_depth>;
using Sums = Sum[thread_rows][thread_columns];

inline void multiply_slices(Sums& sums, const Left::Slice& left, const Right::Slice& right) {
    // Narrow tiles serve long dot products, and have the registers to sum each slice apart, which loses fewer bits.
    constexpr bool sums_apart = thread_rows * thread_columns <= 4;
    Sums own = {};
    Sums& target = sums_apart ? own : sums;
#pragma unroll 8
    for (int depth = 0; depth < slice_depth; ++depth) {
        Sum rows[thread_rows];
        Sum columns[thread_columns];
        Left::read(rows, left, depth, threadIdx.x / side);
        Right::read(columns, right, depth, threadIdx.x % side);
#pragma unroll
        for (int at = 0; at < thread_rows * thread_columns; ++at) {
            target[at / thread_columns][at % thread_columns] +=
                rows[at / thread_columns] * columns[at % thread_columns];
        }
    }
#pragma unroll
    for (int at = 0; sums_apart && at < thread_rows * thread_columns; ++at) {
        sums[at / thread_columns][at % thread_columns] += own[at / thread_columns][at % thread_columns];
    }
}

inline void multiply_tile(Sums& sums, Left left, Right right, const Product& product, u64 depth) {
    __shared__ Left::Slice left_slices[2];
    __shared__ Right::Slice right_slices[2];
    left.fetch(product.left, depth);
    right.fetch(product.right, depth);
#pragma unroll 1
    for (int buffer = 0; depth > 0; buffer ^= 1) {
        left.publish(left_slices[buffer]);
        right.publish(right_slices[buffer]);
        depth -= min(depth, u64(slice_depth));
        left.fetch(product.left, depth);
        right.fetch(product.right, depth);
        __syncthreads();  // after the fetch, or the compiler sinks its loads among the multiplications
        multiply_slices(sums, left_slices[buffer], right_slices[buffer]);
    }
}

inline void start_from_bias(Sums& sums, const Element* bias, const Product& product, u64 first_column) {
#pragma unroll
    for (int column = 0; column < thread_columns; ++column) {
        const u64 place = min(first_column + Right::place(threadIdx.x % side, column), product.columns.value - 1);
        const Sum value = convert<Sum>(bias[place * product.bias_stride]);
#pragma unroll
        for (int row = 0; row < thread_rows; ++row) sums[row][column] = value;
    }
}

template <class T>
void write_tile(const Sums& sums, T* corner, const MatrixStrides& strides, u64 rows_left, u64 columns_left) {
    const int row_end = int(min(rows_left, u64(Left::extent)));
    const int column_end = int(min(columns_left, u64(Right::extent)));
#pragma unroll
    for (int at = 0; at < thread_rows * thread_columns; ++at) {
        const int row = Left::place(threadIdx.x / side, at / thread_columns);
        const int column = Right::place(threadIdx.x % side, at % thread_columns);
        T* address = corner + u32(row) * strides.row + u32(column) * strides.column;
        if ((row < row_end) & (column < column_end))
            *address = convert<T>(sums[at / thread_columns][at % thread_columns]);
    }
}

/// `batches` runs over the two factors and the output.
KERNEL_SHARING(2) matmul(CONSTANT Buffers buffers, CONSTANT Product product, u64 first_tile, CONSTANT Nest<3> batches) {
    Index batch = first_tile + blockIdx.x;
    const u64 column = take_remainder(batch, product.column_tiles) * Right::extent;
    const u64 row = take_remainder(batch, product.row_tiles) * Left::extent;
    const u64 split = take_remainder(batch, product.splits);
    const u64 begin = split * product.chunk;
    const u64 rows = product.rows.value;
    const u64 columns = product.columns.value;
    const Offsets<3> matrices = batches.locate(batch);

    Sums sums = {};
    if (buffers.bias != nullptr && split == 0) start_from_bias(sums, buffers.bias, product, column);
    const Element* left = buffers.left + matrices.of[0] + row * product.left.outer + begin * product.left.depth;
    const Element* right = buffers.right + matrices.of[1] + column * product.right.outer + begin * product.right.depth;
    multiply_tile(sums, Left(left, product.left, rows - row), Right(right, product.right, columns - column), product,
                  min(product.chunk, product.depth - begin));

    if constexpr (IS_SPLIT) {
        Sum* corner = buffers.partials + split * product.output_count + (batch * rows + row) * columns + column;
        write_tile(sums, corner, {columns, 1}, rows - row, columns - column);
    } else {
        Element* corner = buffers.output + matrices.of[2] + row * product.output.row + column * product.output.column;
        write_tile(sums, corner, product.output, rows - row, columns - column);
    }
}

#if IS_SPLIT
/// Adds up the splits in a fixed order. Each output is a line.
KERNEL matmul_join(CONSTANT Buffers buffers, CONSTANT Product product, CONSTANT Lines lines, CONSTANT Nest<3> batches) {
    const Seat seat(lines);
    const auto partial = [&](Index split) { return buffers.partials[split * lines.count + seat.line]; };
    const Sum sum = sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines);
    if (!seat.leads()) return;
    Index batch = seat.line;
    const u64 column = take_remainder(batch, product.columns);
    const u64 row = take_remainder(batch, product.rows);
    const u64 offset = batches.locate(batch).of[2] + row * product.output.row + column * product.output.column;
    buffers.output[offset] = convert<Element>(sum);
}
#endif
