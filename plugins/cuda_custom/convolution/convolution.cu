// Ordinary and local-share convolution and their gradients, as the implicit matrix products of convolution_cells.cuh.
// sliced_product.cuh has the tiling. Where each row and each step of the depth lies is worked out once, into tables, so
// a copy costs a few additions.
#include "convolution_cells.cuh"
#include "sliced_product.cuh"

struct Buffers {
    const Element* source;
    const Element* right;
    /// May be null.
    const Element* bias;
    Element* result;
    /// If the depth is split, this takes the result's place, once for each split.
    Wide* partials;
};

/// A pack across the depth spans several rows, and only its first needs a site.
constexpr int rows_per_site = is_for_weight ? left_width : 1;
/// The table of depths is a ring of two halves: one is read while the other is filled.
constexpr u32 slices_per_half = block_size / slice_depth;

struct Tables {
    Site row_sites[tile_rows / rows_per_site];
    Site depth_sites[2 * block_size];
    u32 row_offsets[tile_rows];
    u32 depth_offsets[2 * block_size];
    Tile tile;

    void list_rows(const Convolution& problem) {
        if (threadIdx.x >= tile_rows) return;
        const Entry entry = tile.row(problem, threadIdx.x);
        if (threadIdx.x % rows_per_site == 0) row_sites[threadIdx.x / rows_per_site] = entry.site;
        row_offsets[threadIdx.x] = entry.offset;
    }

    void list_depths(const Convolution& problem, u32 half) {
        const u32 number = half * block_size + threadIdx.x;
        const Entry entry = tile.depth(problem, tile.split * problem.chunk + number);
        depth_sites[number % (2 * block_size)] = entry.site;
        depth_offsets[number % (2 * block_size)] = entry.offset;
    }
};

inline void fetch_left(Left& slice, const Element* source, const Convolution& problem, const Tables& tables,
                       u32 first_depth) {
    const Copies<Left, left_width> copies;
    if (copies.is_idle()) return;
    const Site depth = tables.depth_sites[first_depth + copies.depth];
    constexpr int most = left_width == 1 ? 8 : 4;
    constexpr int batch = copies.count < most ? copies.count : most;
#pragma unroll 1
    for (int first = 0; first < copies.count; first += batch) {
        u32 offsets[batch];
        bool are_inside[batch];
#pragma unroll
        for (int at = 0; at < batch; ++at) {
            const Site row = tables.row_sites[(copies.first + (first + at) * copies.step) / rows_per_site];
            offsets[at] = row.offset + depth.offset;
            are_inside[at] = is_in_source(problem, row, depth);
        }
#pragma unroll
        for (int at = 0; at < batch; ++at) copies.start(slice, first + at, source + offsets[at], are_inside[at]);
    }
}

inline void fetch_right(Right& slice, const Element* right, const Convolution& problem, const Tables& tables,
                        u32 first_column, u32 first_depth) {
    const Copies<Right, right_width> copies;
    if (copies.is_idle()) return;
    const u32 offset = tables.depth_offsets[first_depth + copies.depth];
#pragma unroll
    for (int at = 0; at < copies.count; ++at) {
        const u32 column = first_column + copies.first + at * copies.step;
        copies.start(slice, at, right + (offset + column * (right_runs_along_depth ? problem.column_pitch : 1)),
                     (offset != nowhere) & (column < problem.columns));
    }
}

inline void multiply(Shared& shared, Tables& tables, const Buffers& buffers, const Convolution& problem) {
    const u32 total = tables.tile.depth_count(problem);
    const u32 depth = min(total - min(tables.tile.split * problem.chunk, total), problem.chunk);
    const u32 count = (depth + slice_depth - 1) / slice_depth;
    const u32 first_column = tables.tile.first_column;
    multiply_slices(shared, count, [&](Left& left, Right& right, u32 number) {
        const u32 first_depth = number % (2 * slices_per_half) * slice_depth;
        fetch_left(left, buffers.source, problem, tables, first_depth);
        fetch_right(right, buffers.right, problem, tables, first_column, first_depth);
        if (number % slices_per_half == stages - 1) tables.list_depths(problem, number / slices_per_half + 1);
    });
}

inline void write_tile(const Shared& shared, const Tables& tables, const Buffers& buffers, const Convolution& problem) {
    constexpr int threads_per_line = result_length / result_width;
    const Tile& tile = tables.tile;
    const u32 within = threadIdx.x % threads_per_line * result_width;
    const u32 first_column = tile.first_column + (result_runs_along_rows ? 0 : within);
    const bool has_bias = pass == Pass::forward && buffers.bias != nullptr && tile.split == 0;
    const auto bias = make_pack<Wide, result_width>([&](int lane) {
        const u32 column = min(first_column + lane, problem.columns - 1);
        return has_bias ? convert<Wide>(buffers.bias[tile.group * problem.columns + column]) : Wide(0);
    });
    const u64 split_offset = u64(tile.split) * problem.result_count;
#pragma unroll 2
    for (u32 line = threadIdx.x / threads_per_line; line < result_lines; line += block_size / threads_per_line) {
        const u32 row_offset = tables.row_offsets[result_runs_along_rows ? within : line];
        const u32 column = first_column + (result_runs_along_rows ? line : 0);
        const u32 offset = row_offset + column * (result_runs_along_rows ? problem.column_pitch : 1);
        const auto sums = load<result_width>(&shared.tile[line][within]);
        const auto value = [&](int lane) { return sums[lane] + bias[lane]; };
        if (row_offset == nowhere || column >= problem.columns) continue;
        if (buffers.partials != nullptr) {
            store(buffers.partials + split_offset + offset, make_pack<Wide, result_width>(value));
        } else {
            store(buffers.result + offset, make_pack<Element, result_width>(value));
        }
    }
}

KERNEL_SHARING(resident_blocks) convolution(CONSTANT Buffers buffers, CONSTANT Convolution problem) {
    extern __shared__ Site shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    __shared__ Tables tables;
    if (threadIdx.x == 0) tables.tile = Tile::of_block(problem);
    __syncthreads();
    if (tables.tile.is_empty) return;
    tables.list_rows(problem);
    tables.list_depths(problem, 0);
    __syncthreads();

    multiply(shared, tables, buffers, problem);
    write_tile(shared, tables, buffers, problem);
}
