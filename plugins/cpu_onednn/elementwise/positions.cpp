// The instructions that depend on an element's position: INDEX and RANDOM.
// Philox runs one block per 64-bit lane, and is bound by the vector units: 80 operations per vector of blocks.
#include <tenon/plugin/philox.hpp>

#include <algorithm>
#include <cstring>

#include "simd/targets.hpp"
#include "tile_functions.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/positions.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t blocks_per_batch = 64;

/// Writes the four words of each of `count` consecutive blocks, and of more to fill the last vector.
void philox_blocks(std::uint64_t seed, std::uint64_t counter, std::uint64_t first, std::int64_t count,
                   std::uint64_t* words) {
#if HWY_TARGET == HWY_SCALAR
    for (std::int64_t at = 0; at < count; ++at) {
        std::memcpy(words + 2 * at, plugin::philox(seed, counter, first + at).data(), 16);
    }
#else
    // A word is the low half of its lane. The high half holds rubbish, which MulEven does not read.
    const hn::ScalableTag<std::uint64_t> d;
    const hn::ScalableTag<std::uint32_t> halves;
    const auto low_half = hn::Set(d, 0xffffffffU);
    for (std::int64_t at = 0; at < count; at += hn::Lanes(d)) {
        auto word0 = hn::Iota(d, 0) + hn::Set(d, first + at);
        auto word1 = hn::ShiftRight<32>(word0);
        auto word2 = hn::Set(d, counter);
        auto word3 = hn::Set(d, counter >> 32);
#pragma GCC unroll 10
        for (std::uint64_t round = 0; round < 10; ++round) {
            const auto product0 = hn::MulEven(hn::BitCast(halves, word0), hn::Set(halves, 0xD2511F53U));
            const auto product2 = hn::MulEven(hn::BitCast(halves, word2), hn::Set(halves, 0xCD9E8D57U));
            word0 = hn::ShiftRight<32>(product2) ^ (word1 ^ hn::Set(d, seed + round * 0x9E3779B9U));
            word2 = hn::ShiftRight<32>(product0) ^ (word3 ^ hn::Set(d, (seed >> 32) + round * 0xBB67AE85U));
            word1 = product2;
            word3 = product0;
        }
        hn::StoreInterleaved2((word0 & low_half) | hn::ShiftLeft<32>(word1),
                              (word2 & low_half) | hn::ShiftLeft<32>(word3), d, words + 2 * at);
    }
#endif
}

template <class T, class Bits>
HWY_INLINE T from_bits(Bits bits) {
    if constexpr (std::is_same_v<T, float>) {
        return static_cast<float>(static_cast<std::int32_t>(bits >> 8)) * 0x1p-24F;
    } else if constexpr (std::is_same_v<T, double>) {
        return static_cast<double>(static_cast<std::int64_t>(bits >> 11)) * 0x1p-53;
    } else {
        return static_cast<T>(bits >> 1);
    }
}

/// The draws for `count` consecutive positions.
template <class T>
void draw_run(T* to, std::uint64_t seed, std::uint64_t counter, std::int64_t position, std::int64_t count) {
    using Bits = hwy::MakeUnsigned<T>;
    constexpr std::int64_t per_block = 16 / sizeof(T);
    alignas(64) std::uint64_t words[2 * blocks_per_batch];
    while (count > 0) {
        const std::int64_t skipped = position % per_block;
        const std::int64_t taken = std::min(count, blocks_per_batch * per_block - skipped);
        philox_blocks(seed, counter, position / per_block, (skipped + taken + per_block - 1) / per_block, words);
        const Bits* bits = reinterpret_cast<const Bits*>(words) + skipped;
#pragma omp simd
        for (std::int64_t at = 0; at < taken; ++at) to[at] = from_bits<T>(bits[at]);
        to += taken;
        position += taken;
        count -= taken;
    }
}

template <class T>
void draw(void* result, const void* a, const void* b, const void* c, const void*, std::int64_t count) {
    const std::uint64_t seed = *static_cast<const std::uint64_t*>(a);
    const std::uint64_t counter = *static_cast<const std::uint64_t*>(b);
    const auto& tile = *static_cast<const TilePositions*>(c);
    const std::int64_t run = tile.column_step != 1 ? 1 : tile.row_step == tile.columns ? count : tile.columns;
    for (std::int64_t at = 0; at < count; at += run) {
        const std::int64_t position =
            tile.first + at / tile.columns * tile.row_step + at % tile.columns * tile.column_step;
        draw_run(static_cast<T*>(result) + at, seed, counter, position, run);
    }
}

void write_indices(void* result, const void* a, const void*, const void*, const void*, std::int64_t) {
    const TilePositions tile = *static_cast<const TilePositions*>(a);
    for (std::int64_t row = 0; row < tile.rows; ++row) {
        auto* to = static_cast<std::int64_t*>(result) + row * tile.columns;
        const std::int64_t step = tile.column_step;
        std::int64_t next = tile.first + row * tile.row_step;
#pragma omp simd linear(next : step)
        for (std::int64_t column = 0; column < tile.columns; ++column) {
            to[column] = next;
            next += step;
        }
    }
}

TileFunction find_index_function() {
    return write_indices;
}

TileFunction find_random_function(DType dtype) {
    if (dtype == DType::f32) return draw<float>;
    return dtype == DType::f64 ? draw<double> : draw<std::int64_t>;
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_index_function);
HWY_EXPORT(find_random_function);

TileFunction index_function() {
    return HWY_DYNAMIC_DISPATCH(find_index_function)();
}

TileFunction random_function(DType dtype) {
    return HWY_DYNAMIC_DISPATCH(find_random_function)(dtype);
}

}  // namespace tenon::onednn
#endif
