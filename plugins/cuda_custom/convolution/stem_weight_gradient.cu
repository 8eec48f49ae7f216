// `convolution_backward_weight` of few channels, tiled as stem_patch.cuh says. A warp sums one row of the window for
// all of the block's filters, over one of `parts` of each tile's rows. A step is a row of 16 pixels, and a matrix's
// line is two neighbouring taps. Each block and part stores its own sums, which join_splits.cu adds up.
#include "stem_patch.cuh"
#include "tensor_cores.cuh"

struct Buffers {
    const Element* grad;
    const Element* x;
    /// [split][filter][tap][channel]
    f32* partials;
};

constexpr int parts = warps / window_rows;
constexpr int tap_pairs = (window_columns + 3) / 4 * 2;
constexpr int filter_tiles = block_filters / 16;

using Sums = f32[filter_tiles][tap_pairs][4];

struct alignas(16) Stage {
    Element grad[stem_side * stem_side][block_filters + stem_gap];
    /// A line must be aligned to two pixels, so with an odd stride the patch is there twice, one pixel apart.
    Pixel patches[1 + stride_columns % 2][patch_pixels + 2];
    /// What a pixel beyond the edge sees, since a NaN would outlast its gradient of 0.
    Pixel zeros[2];
};

inline void fetch_gradient(Stage& stage, const Element* grad, const Stem& stem, const Tile& tile) {
    constexpr int packs = block_filters / 8;
#pragma unroll
    for (int at = 0; at < stem_side * stem_side * packs; at += block_size) {
        const int pixel = (at + threadIdx.x) / packs;
        const int filter = threadIdx.x % packs * 8;
        const bool exists = tile.has(stem, pixel / stem_side, pixel % stem_side);
        const Index offset = exists ? tile.offset(stem, pixel / stem_side, pixel % stem_side) + filter : 0;
        start_copy(&stage.grad[pixel][filter], grad + offset, exists);
    }
    close_copies();
}

inline void multiply_row(Sums& sums, const Stage& stage, int row, int window_row, int columns) {
    const int matrix = threadIdx.x % 32 / 8;
    const int line = threadIdx.x % 8;
    const int pixel = matrix % 2 * 8 + line;
    const int start = (row * stride_rows + window_row) * patch_columns + pixel * stride_columns + matrix / 2 * 2;
    const int copy = stride_columns % 2 * (pixel % 2);
    u32 image[tap_pairs / 2][4];
#pragma unroll
    for (int at = 0; at < tap_pairs / 2; ++at)
        load_matrices<true>(image[at], pixel < columns ? &stage.patches[copy][start + copy + at * 4] : stage.zeros);
#pragma unroll
    for (int tile = 0; tile < filter_tiles; ++tile) {
        u32 grad[4];
        load_matrices<true>(grad, &stage.grad[row * stem_side + matrix / 2 * 8 + line][tile * 16 + matrix % 2 * 8]);
#pragma unroll
        for (int pair = 0; pair < tap_pairs; ++pair) {
            const u32(&both)[4] = image[pair / 2];
            multiply_halves<Element>(sums[tile][pair], grad, {both[pair % 2 * 2], both[pair % 2 * 2 + 1]});
        }
    }
}

inline void store_sums(const Sums& sums, f32* partial, int window_row) {
#pragma unroll
    for (int at = 0; at < filter_tiles * tap_pairs * 4; ++at) {
        const int tile = at / 4 / tap_pairs;
        const int pair = at / 4 % tap_pairs;
        const Index filter = first_filter() + tile * 16 + at % 4 / 2 * 8 + threadIdx.x % 32 / 4;
        const int column = pair * 2 + threadIdx.x % 4 / 2;
        const int channel = threadIdx.x % 2 * 2 + at % 2;
        if (column < window_columns && channel < channels)
            partial[(filter * taps + window_row * window_columns + column) * channels + channel] =
                sums[tile][pair][at % 4];
    }
}

KERNEL_SHARING(resident_blocks) stem_weight_gradient(CONSTANT Buffers buffers, CONSTANT Stem stem) {
    static_assert(sizeof(Stage) == stage_bytes);
    extern __shared__ Stage stages[];
    if (threadIdx.x < 4) stages[threadIdx.x / 2].zeros[threadIdx.x % 2] = {};
    const int window_row = threadIdx.x / 32 % window_rows;
    const int part = threadIdx.x / 32 / window_rows;
    Sums sums = {};
    PatchShare share;
    const auto fetch = [&](const Tile& tile, int stage) {
        fetch_gradient(stages[stage], buffers.grad, stem, tile);
        share.fetch(buffers.x, stem, tile);
    };
    const auto settle = [&](int stage) {
#pragma unroll
        for (int copy = 0; copy <= stride_columns % 2; ++copy) share.store_to(stages[stage].patches[copy] + copy);
        await_copies<0>();
    };
    const auto multiply = [&](const Tile& tile, int stage) {
        const int rows = part < parts ? min(stem_side, stem.rows.output - tile.row) : 0;
#pragma unroll 2
        for (int row = part; row < rows; row += parts)
            multiply_row(sums, stages[stage], row, window_row, stem.columns.output - tile.column);
    };
    for_each_tile(stem, fetch, settle, multiply);
    const Index split = blockIdx.x / slices * parts + part;
    if (part < parts) store_sums(sums, buffers.partials + split * (filters * taps * channels), window_row);
}
