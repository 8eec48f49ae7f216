// A batch of matrix products with `mma.sync`. sliced_product.cuh has the tiling.
#include "sliced_product.cuh"
#include "tiles.cuh"

/// One thread's reading of a factor, whose lines are aligned to 16 bytes but may end anywhere.
template <class Factor>
class Reader {
public:
    Reader(const Element* data, const FactorStrides& strides, const u64 (&batch_strides)[2], const MatrixTile& tile,
           u32 first, u32 size)
        : data_(data + tile.along[0] * batch_strides[0] + tile.along[1] * batch_strides[1]),
          outer_stride_(Factor::is_along_depth ? Index(strides.outer) : 1),
          depth_stride_(Factor::is_along_depth ? 1 : Index(strides.depth)),
          outer_(first + copies_.first),
          outer_end_(size) {}

    void fetch(Factor& slice, u32 first_depth, u32 depth_end) const {
        if (copies_.is_idle()) return;
        const u32 depth = first_depth + copies_.depth;
#pragma unroll
        for (int at = 0; at < copies_.count; ++at) {
            const u32 outer = outer_ + at * copies_.step;
            const bool is_inside = (outer < outer_end_) & (depth < depth_end);
            const u32 rest = Factor::is_along_depth ? depth_end - depth : outer_end_ - outer;
            start_partial_copy(copies_.target(slice, at), data_ + (outer * outer_stride_ + depth * depth_stride_),
                               is_inside ? min(rest, u32(full_width)) * sizeof(Element) : 0);
        }
    }

private:
    Copies<Factor, full_width> copies_;
    const Element* data_;
    Index outer_stride_;
    Index depth_stride_;
    u32 outer_;
    u32 outer_end_;
};

KERNEL_SHARING(resident_blocks)
product(CONSTANT Buffers buffers, CONSTANT SingleProduct product, CONSTANT MatrixTiles tiles) {
    extern __shared__ Pack<u32, 4> shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const MatrixTile tile(product, tiles, blockIdx.x);
    const DepthRange& depths = tile.depths;
    const Reader<Left> left(buffers.left, product.left, tiles.left_strides, tile, tile.first_row, tiles.rows);
    const Reader<Right> right(buffers.right, product.right, tiles.right_strides, tile, tile.first_column, columns);
    multiply_slices(shared, depths.slice_count(slice_depth), [&](Left& left_slice, Right& right_slice, u32 number) {
        left.fetch(left_slice, depths.begin + number * slice_depth, depths.end);
        right.fetch(right_slice, depths.begin + number * slice_depth, depths.end);
    });

    constexpr int threads_per_row = tile_columns / width;
    constexpr int row_step = block_size / threads_per_row;
    constexpr int count = 2;
    const u32 column = threadIdx.x % threads_per_row * width;
    const Sums bias =
        make_pack<f32, width>([&](int lane) { return bias_of(buffers, depths, tile.first_column + column + lane); });
#pragma unroll 1
    for (u32 first = threadIdx.x / threads_per_row; first < tile_rows; first += count * row_step) {
        Sums sums[count];
        Place places[count];
#pragma unroll
        for (int at = 0; at < count; ++at) {
            const u32 row = first + at * row_step;
            sums[at] = load<width>(&shared.tile[row][column]) + bias;
            places[at] = {tile.result_row(product, tiles, row), tile.first_column + column};
        }
        deliver(buffers, product, depths.split, sums, places);
    }
}
