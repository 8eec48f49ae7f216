// `convolution` of few channels, tiled as stem_patch.cuh says. A warp holds 32 filters in registers, and multiplies
// them with two rows of a tile at a time, four taps to a step. Its filters are so ordered that a thread's sums are 16
// neighbouring bytes of the output.
#include "stem_patch.cuh"

struct Buffers {
    const Element* x;
    const Element* weight;
    /// May be null.
    const Element* bias;
    Element* y;
};

constexpr int steps = (taps + 3) / 4;
constexpr int groups = block_filters / 32;
constexpr int rows_at_once = 2;

/// A thread's part of its warp's filters.
struct Filters {
    int pixel = threadIdx.x % 32 / 4;
    int quarter = threadIdx.x % 4;
    int group_start = threadIdx.x / 32 % groups * 32;
    Pixel weights[steps][4];
    f32 bias[8];

    explicit Filters(const Buffers& buffers) {
        const Index first = first_filter() + group_start;
#pragma unroll
        for (int step = 0; step < steps; ++step) {
#pragma unroll
            for (int part = 0; part < 4; ++part) {
                const Index filter = first + pixel / 2 * 8 + part * 2 + pixel % 2;
                weights[step][part] =
                    Channels(buffers.weight + (filter * taps + tap(step)) * channels, tap(step) < taps).packed();
            }
        }
#pragma unroll
        for (int at = 0; at < 8; ++at)
            bias[at] = buffers.bias != nullptr ? convert<f32>(buffers.bias[first + quarter * 8 + at]) : 0;
    }

    int tap(int step) const { return step * 4 + quarter; }

    /// Adds a step for the row of the tile whose first window starts at `corner`.
    void multiply(f32 (&sums)[4][4], const Pixel* corner, int step) const {
        const Pixel* first =
            corner + tap(step) / window_columns * patch_columns + tap(step) % window_columns + pixel * stride_columns;
        const bool exists = step < taps / 4 || tap(step) < taps;
        const Pixel left = exists ? first[0] : Pixel{};
        const Pixel right = exists ? first[8 * stride_columns] : Pixel{};
#pragma unroll
        for (int part = 0; part < 4; ++part)
            multiply_halves<Element>(sums[part], {left[0], right[0], left[1], right[1]}, weights[step][part].lanes);
    }

    void store_row(const f32 (&sums)[4][4], Element* y, const Stem& stem, const Tile& tile, int row) const {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
            const auto result =
                make_pack<Element, 8>([&](int at) { return sums[at / 2][half * 2 + at % 2] + bias[at]; });
            if (tile.has(stem, row, half * 8 + pixel))
                store(y + tile.offset(stem, row, half * 8 + pixel) + group_start + quarter * 8, result);
        }
    }
};

KERNEL_SHARING(resident_blocks) stem_convolution(CONSTANT Buffers buffers, CONSTANT Stem stem) {
    __shared__ Pixel patches[2][patch_pixels];
    const Filters own(buffers);
    PatchShare share;
    const auto multiply = [&](const Tile& tile, int stage) {
#pragma unroll 1
        for (int row = threadIdx.x / 32 / groups * rows_at_once; row < stem_side;
             row += warps / groups * rows_at_once) {
            f32 sums[rows_at_once][4][4] = {};
#pragma unroll
            for (int step = 0; step < steps; ++step) {
#pragma unroll
                for (int at = 0; at < rows_at_once; ++at)
                    own.multiply(sums[at], patches[stage] + (row + at) * stride_rows * patch_columns, step);
            }
#pragma unroll
            for (int at = 0; at < rows_at_once; ++at) own.store_row(sums[at], buffers.y, stem, tile, row + at);
        }
    };
    for_each_tile(
        stem, [&](const Tile& tile, int) { share.fetch(buffers.x, stem, tile); },
        [&](int stage) { share.store_to(patches[stage]); }, multiply);
}
