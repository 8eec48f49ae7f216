// `quantized_linear` for a few rows, as in decoding. A warp makes `quantized_columns` of `rows` rows, and each lane
// takes 16 bytes of codes from every one of those at a time. The limit is reading the codes, and for int4 decoding
// them.
#include "nest.cuh"

constexpr int group_size = 32;
/// The weights in 16 bytes.
constexpr int span = is_int4 ? 32 : 16;

struct Buffers {
    const Element* x;
    const Pack<u32, 4>* codes;
    const bf16* scales;
    Element* y;
};

/// Byte `at` of `word` less `offset`, through a float's low bits, since converting is slow.
inline f32 byte_less(u32 word, int at, f32 offset) {
    return __uint_as_float(__byte_perm(word, 0x4b000000U, 0x7650 + at)) - (0x1p23F + offset);
}

/// Twice the level, in int4.
inline f32 level_of(const Pack<u32, 4>& codes, int at) {
    const u32 word = codes[at % 16 / 4];
    if (!is_int4) return byte_less(word ^ 0x80808080U, at % 4, 128);
    const f32 step = byte_less(word >> at / 16 * 4 & 0x0f0f0f0fU, at % 4, 8);
    return step * (fabsf(step) + 11);
}

KERNEL quantized_product(CONSTANT Buffers buffers, CONSTANT QuantizedProduct product) {
    const u64 first_column = u64(thread_position() / 32) * quantized_columns;
    if (first_column >= product.columns) return;
    const u32 spans = u32(product.depth / span);
    f32 sums[quantized_columns][rows] = {};
    Pack<u32, 4> next_codes[quantized_columns];
    bf16 next_scales[quantized_columns];
    const auto read = [&](u32 place) {
#pragma unroll
        for (int column = 0; column < quantized_columns; ++column) {
            const u64 at = min(first_column + column, product.columns - 1) * spans + min(place, spans - 1);
            next_codes[column] = buffers.codes[at];
            next_scales[column] = buffers.scales[at / (group_size / span)];
        }
    };
    read(threadIdx.x % 32);
#pragma unroll 1
    for (u32 place = threadIdx.x % 32; place < spans; place += 32) {
        Pack<u32, 4> codes[quantized_columns];
        f32 scales[quantized_columns];
#pragma unroll
        for (int column = 0; column < quantized_columns; ++column) {
            codes[column] = next_codes[column];
            scales[column] = convert<f32>(next_scales[column]) * (is_int4 ? 0.5F : 1);
        }
        read(place + 32);
        f32 parts[quantized_columns][rows] = {};
#pragma unroll
        for (int first = 0; first < span; first += 8) {
            Pack<f32, 8> x[rows];
#pragma unroll
            for (int row = 0; row < rows; ++row)
                x[row] = load_as<f32, 8>(buffers.x + min(u64(row), product.rows - 1) * product.x_stride + place * span +
                                         first);
#pragma unroll
            for (int at = 0; at < 8 * quantized_columns; ++at) {
                const f32 level = level_of(codes[at / 8], first + at % 8);
#pragma unroll
                for (int row = 0; row < rows; ++row) parts[at / 8][row] += level * x[row][at % 8];
            }
        }
#pragma unroll
        for (int at = 0; at < quantized_columns * rows; ++at)
            sums[at / rows][at % rows] += parts[at / rows][at % rows] * scales[at / rows];
    }
#pragma unroll
    for (int at = 0; at < quantized_columns * rows; ++at) {
        f32 sum = sums[at / rows][at % rows];
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        const u64 row = at % rows, column = first_column + at / rows;
        if (threadIdx.x % 32 == 0 && row < product.rows && column < product.columns)
            buffers.y[row * product.columns + column] = convert<Element>(sum);
    }
}
