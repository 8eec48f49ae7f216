// Both ways multiply pairs of 16-bit integers, and leave integers only at the end of a group.
//
// Dots: a vector is one group of one weight row, and four rows go side by side. It is bound by memory.
// Panels: two vectors of weight rows are unpacked and transposed, 24 groups at a time so that they stay in L1, and meet
// x in tiles of 6 rows. It is bound by the vector units, at a multiplication and an addition for each vector of pairs.
#include "quantized_products.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/quantized_products.cpp"
#include <hwy/foreach_target.h>

#include "simd/widening-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::FixedTag<float, 8> floats;
constexpr hn::FixedTag<std::int32_t, 8> words;
constexpr hn::FixedTag<std::int16_t, 16> shorts;
constexpr hn::FixedTag<std::uint8_t, 32> bytes;
constexpr hn::FixedTag<std::uint8_t, 16> half_bytes;
using Words = hn::Vec<decltype(words)>;

/// Adds the products of neighbouring pairs of 16-bit lanes.
template <class Sums>
HWY_INLINE Sums add_pair_products(Sums sums, Sums a, Sums b) {
    const hn::DFromV<Sums> d;
    const hn::Repartition<std::int16_t, decltype(d)> pairs;
    Sums unused = hn::Zero(d);
    return hn::ReorderWidenMulAccumulate(d, hn::BitCast(pairs, a), hn::BitCast(pairs, b), sums, unused);
}

/// The level of the low four bits of each byte.
HWY_INLINE Words levels_of(Words codes) {
    alignas(16) static constexpr std::int8_t table[] = {-76, -63, -51, -40, -30, -21, -13, -6,
                                                        0,   6,   13,  21,  30,  40,  51,  63};
    const auto levels = hn::LoadDup128(bytes, reinterpret_cast<const std::uint8_t*>(table));
    return hn::BitCast(words, hn::TableLookupBytes(levels, hn::And(hn::BitCast(bytes, codes), hn::Set(bytes, 15))));
}

template <class T>
HWY_INLINE float round_group(const T* x, std::int16_t* levels) {
    hn::Vec<decltype(floats)> parts[4];
    Words largest = hn::Zero(words);
    HWY_UNROLL(4)
    for (int at = 0; at < 4; ++at) {
        parts[at] = load_widened(floats, x + 8 * at);
        largest = hn::Max(largest, hn::BitCast(words, hn::Abs(parts[at])));  // as integers, NaN is the largest
    }
    const std::int32_t exponent = hn::GetLane(hn::MaxOfLanes(words, largest)) >> 23;
    const bool is_negligible = exponent < 27;
    const auto factor = hn::BitCast(floats, hn::Set(words, is_negligible ? 0 : (267 - exponent) << 23));
    const auto rounded = [&](auto part) HWY_ATTR {
        const Words nearest = hn::NearestInt(hn::Mul(part, factor));
        return hn::Clamp(nearest, hn::Set(words, -16383), hn::Set(words, 16383));
    };
    const auto pack = [&](Words low, Words high, std::int16_t* to) HWY_ATTR {
        const hn::Half<std::remove_const_t<decltype(shorts)>> half;
        hn::StoreU(hn::Combine(shorts, hn::DemoteTo(half, high), hn::DemoteTo(half, low)), shorts, to);
    };
    const Words a = rounded(parts[0]), b = rounded(parts[1]), c = rounded(parts[2]), d = rounded(parts[3]);
    pack(hn::ConcatEven(words, b, a), hn::ConcatEven(words, d, c), levels);
    pack(hn::ConcatOdd(words, b, a), hn::ConcatOdd(words, d, c), levels + 16);
    return exponent == 255 ? NAN : is_negligible ? 0 : std::bit_cast<float>((exponent - 13) << 23);
}

HWY_FLATTEN void round_rows(const QuantizedProduct& product, Range rows, RoundedRows rounded) {
    visit_f32_or_half(product.type, [&]<class T>(T) HWY_ATTR {
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
            const T* x = static_cast<const T*>(product.x) + row * product.x_step;
            for (std::int64_t group = 0, at = row * product.groups; group < product.groups; ++group, ++at)
                rounded.scales[at] = round_group(x + group * group_size, rounded.levels + at * group_size);
        }
    });
}

HWY_INLINE void store_results(const QuantizedProduct& product, std::int64_t row, Range columns, const float* results) {
    visit_f32_or_half(product.type, [&]<class T>(T) {
        T* y = static_cast<T*>(product.y) + row * product.y_step + columns.begin;
        for (std::int64_t at = 0; at < columns.size(); ++at) y[at] = static_cast<T>(results[at]);
    });
}

constexpr int dot_columns = 4;
constexpr std::int64_t dot_groups = 64;
/// How far the weights are fetched ahead.
constexpr std::int64_t bytes_ahead = 2048;

/// The scales of a weight row times those of x, and by 2^-8, since dots take levels as the high byte of 16 bits.
HWY_INLINE void combine_scales(const BFloat16* weight, const float* x, std::int64_t count, float* factors) {
    for (std::int64_t next = 0; next < count && count >= 8; next += 8) {
        const std::int64_t at = std::min(next, count - 8);
        const auto both = hn::Mul(load_widened(floats, weight + at), hn::LoadU(floats, x + at));
        hn::StoreU(both, floats, factors + at);
    }
    for (std::int64_t at = 0; at < count && count < 8; ++at) factors[at] = static_cast<float>(weight[at]) * x[at];
}

template <int group_bytes>
HWY_INLINE Words dot_group(const std::uint8_t* codes, Words evens, Words odds) {
    Words levels;
    if constexpr (group_bytes == 32) {
        levels = hn::BitCast(words, hn::LoadU(bytes, codes));
    } else {
        alignas(32) static constexpr std::int32_t shifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
        levels = levels_of(hn::Shr(hn::BitCast(words, hn::LoadDup128(bytes, codes)), hn::Load(words, shifts)));
    }
    const Words even_levels = hn::BitCast(words, hn::ShiftLeft<8>(hn::BitCast(shorts, levels)));
    const Words odd_levels = hn::And(levels, hn::BitCast(words, hn::Set(shorts, -256)));
    return add_pair_products(add_pair_products(hn::Zero(words), even_levels, evens), odd_levels, odds);
}

template <int group_bytes>
HWY_INLINE void multiply_dot_tile(const QuantizedProduct& product, RoundedRows x, std::int64_t row, Range columns) {
    const std::int64_t groups = product.groups;
    std::int64_t starts[dot_columns];
    hn::Vec<decltype(floats)> sums[dot_columns];
    HWY_UNROLL(4)
    for (int at = 0; at < dot_columns; ++at) {
        starts[at] = std::min(columns.begin + at, columns.end - 1) * groups;
        sums[at] = hn::Zero(floats);
    }
    const std::uint8_t* coming =
        product.codes + starts[0] * group_bytes + std::max(bytes_ahead, dot_columns * groups * group_bytes);
    for (std::int64_t first = 0; first < groups; first += dot_groups) {
        const std::int64_t count = std::min(dot_groups, groups - first);
        float factors[dot_columns][dot_groups];
        HWY_UNROLL(4)
        for (int at = 0; at < dot_columns; ++at)
            combine_scales(product.scales + starts[at] + first, x.scales + row * groups + first, count, factors[at]);
        for (std::int64_t at = 0; at < dot_columns * count; at += 32)
            __builtin_prefetch(product.scales + starts[0] + dot_columns * (4 * groups + first) + at);
        const auto* levels = reinterpret_cast<const std::int32_t*>(x.levels + (row * groups + first) * group_size);
        for (std::int64_t group = 0; group < count; ++group, coming += dot_columns * group_bytes) {
            for (int line = 0; line < dot_columns * group_bytes; line += 64) __builtin_prefetch(coming + line);
            const Words evens = hn::LoadU(words, levels + 16 * group), odds = hn::LoadU(words, levels + 16 * group + 8);
            HWY_UNROLL(4)
            for (int at = 0; at < dot_columns; ++at) {
                const Words dots =
                    dot_group<group_bytes>(product.codes + (starts[at] + first + group) * group_bytes, evens, odds);
                sums[at] = hn::MulAdd(hn::ConvertTo(floats, dots), hn::Set(floats, factors[at][group]), sums[at]);
            }
        }
    }
    const auto fold = [](auto a, auto b) HWY_ATTR {
        return hn::Add(hn::InterleaveLower(floats, a, b), hn::InterleaveUpper(floats, a, b));
    };
    const auto halves = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    float results[8];
    hn::StoreU(hn::Mul(hn::Add(halves, hn::SwapAdjacentBlocks(halves)), hn::Set(floats, 0x1p-8F)), floats, results);
    store_results(product, row, columns, results);
}

HWY_FLATTEN void multiply_dots(const QuantizedProduct& given, RoundedRows x, Range rows, Range columns) {
    const QuantizedProduct product = given;
    for (std::int64_t column = columns.begin; column < columns.end; column += dot_columns) {
        const Range tile{column, std::min(column + dot_columns, columns.end)};
        for (std::int64_t row = rows.begin; row < rows.end; ++row)
            product.has_4_bits ? multiply_dot_tile<16>(product, x, row, tile)
                               : multiply_dot_tile<32>(product, x, row, tile);
    }
}

using WideWords = hn::CappedTag<std::int32_t, 16>;
using WideFloats = hn::CappedTag<float, 16>;
constexpr std::int64_t lanes = hn::MaxLanes(WideWords());
constexpr std::int64_t panel_columns = 2 * lanes;
constexpr std::int64_t panel_groups = 24 * 8 / lanes;
constexpr int tile_rows = 6;

/// One group of a panel's weight rows. Its pairs of levels are in the order of a group of x.
struct alignas(64) PanelGroup {
    std::int32_t pairs[16][panel_columns];
    float scales[panel_columns];
};

/// The 16 bytes from `offset` of each of eight rows, as four vectors with a word from each.
HWY_INLINE void load_transposed(const std::uint8_t* const* rows, std::int64_t offset, Words (&result)[4]) {
    const auto both = [&](int row) HWY_ATTR {
        return hn::BitCast(words, hn::Combine(bytes, hn::LoadU(half_bytes, rows[row + 4] + offset),
                                              hn::LoadU(half_bytes, rows[row] + offset)));
    };
    const Words a = both(0), b = both(1), c = both(2), d = both(3);
    const Words early[] = {hn::InterleaveLower(words, a, c), hn::InterleaveLower(words, b, d)};
    const Words late[] = {hn::InterleaveUpper(words, a, c), hn::InterleaveUpper(words, b, d)};
    result[0] = hn::InterleaveLower(words, early[0], early[1]);
    result[1] = hn::InterleaveUpper(words, early[0], early[1]);
    result[2] = hn::InterleaveLower(words, late[0], late[1]);
    result[3] = hn::InterleaveUpper(words, late[0], late[1]);
}

/// Columns that the panel lacks repeat its last one.
template <int group_bytes>
HWY_INLINE void pack_panel(const QuantizedProduct& product, Range columns, Range groups, PanelGroup* panel) {
    for (std::int64_t first = 0; first < panel_columns; first += 8) {
        const std::uint8_t* rows[8];
        for (int at = 0; at < 8; ++at) {
            const std::int64_t start =
                std::min(columns.begin + first + at, columns.end - 1) * product.groups + groups.begin;
            rows[at] = product.codes + start * group_bytes;
            for (std::int64_t group = 0; group < groups.size(); ++group)
                panel[group].scales[first + at] = static_cast<float>(product.scales[start + group]);
        }
        for (std::int64_t group = 0; group < groups.size(); ++group) {
            Words low[4], high[4];
            load_transposed(rows, group * group_bytes, low);
            if constexpr (group_bytes == 32) load_transposed(rows, group * group_bytes + 16, high);
            HWY_UNROLL(8)
            for (int word = 0; word < 8; ++word) {
                Words levels = word < 4 || group_bytes == 16 ? low[word % 4] : high[word % 4];
                if constexpr (group_bytes == 16) levels = levels_of(word < 4 ? levels : hn::ShiftRight<4>(levels));
                const auto both = hn::BitCast(shorts, levels);
                hn::Store(hn::BitCast(words, hn::ShiftRight<8>(hn::ShiftLeft<8>(both))), words,
                          panel[group].pairs[word] + first);
                hn::Store(hn::BitCast(words, hn::ShiftRight<8>(both)), words, panel[group].pairs[8 + word] + first);
            }
        }
    }
}

/// Adds to `sums`. `x` starts at the tile's first row and group, and has `step` groups in a row.
template <int rows>
HWY_NOINLINE void multiply_tile(const PanelGroup* panel, std::int64_t groups, RoundedRows x, std::int64_t step,
                                float (*sums)[panel_columns]) {
    const WideWords d;
    const WideFloats reals;
    for (std::int64_t group = 0; group < groups; ++group) {
        const auto* pairs = reinterpret_cast<const std::int32_t*>(x.levels + group * group_size);
        hn::Vec<WideWords> dots[rows][2];
        HWY_UNROLL(6)
        for (int row = 0; row < rows; ++row) dots[row][0] = dots[row][1] = hn::Zero(d);
        HWY_UNROLL(16)
        for (int pair = 0; pair < 16; ++pair) {
            const auto left = hn::Load(d, panel[group].pairs[pair]),
                       right = hn::Load(d, panel[group].pairs[pair] + lanes);
            HWY_UNROLL(6)
            for (int row = 0; row < rows; ++row) {
                const auto repeated = hn::Set(d, pairs[row * step * 16 + pair]);
                dots[row][0] = add_pair_products(dots[row][0], left, repeated);
                dots[row][1] = add_pair_products(dots[row][1], right, repeated);
                // Or the compiler reorders the integer sums, and runs out of registers.
                asm("" : "+v"(dots[row][0].raw), "+v"(dots[row][1].raw));
            }
        }
        HWY_UNROLL(12)
        for (int at = 0; at < 2 * rows; ++at) {
            float* sum = sums[at / 2] + at % 2 * lanes;
            const auto factors = hn::Mul(hn::Load(reals, panel[group].scales + at % 2 * lanes),
                                         hn::Set(reals, x.scales[at / 2 * step + group]));
            hn::Store(hn::MulAdd(hn::ConvertTo(reals, dots[at / 2][at % 2]), factors, hn::Load(reals, sum)), reals,
                      sum);
        }
    }
}

void multiply_panel(const QuantizedProduct& product, RoundedRows x, Range rows, Range columns) {
    constexpr decltype(&multiply_tile<1>) tiles[] = {multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                                     multiply_tile<4>, multiply_tile<5>, multiply_tile<tile_rows>};
    PanelGroup panel[panel_groups];
    alignas(64) float sums[QuantizedKernels::panel_rows][panel_columns];
    std::fill_n(sums[0], rows.size() * panel_columns, 0.0F);
    const std::int64_t blocks = divide_up(product.groups, panel_groups);
    for (std::int64_t block = 0; block < blocks; ++block) {
        const Range groups = share(product.groups, block, blocks);
        product.has_4_bits ? pack_panel<16>(product, columns, groups, panel)
                           : pack_panel<32>(product, columns, groups, panel);
        for (std::int64_t row = rows.begin; row < rows.end; row += tile_rows) {
            const std::int64_t count = std::min<std::int64_t>(tile_rows, rows.end - row),
                               start = row * product.groups + groups.begin;
            tiles[count - 1](panel, groups.size(), {x.levels + start * group_size, x.scales + start}, product.groups,
                             sums + (row - rows.begin));
            for (std::int64_t at = row; at < row + count && block + 1 == blocks; ++at)
                store_results(product, at, columns, sums[at - rows.begin]);
        }
    }
}

std::optional<QuantizedKernels> find_quantized_kernels() {
    return QuantizedKernels{panel_columns, round_rows, multiply_dots, multiply_panel};
}

#else

std::optional<QuantizedKernels> find_quantized_kernels() {
    return std::nullopt;
}

#endif

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_quantized_kernels);

std::optional<QuantizedKernels> quantized_kernels() {
    return HWY_DYNAMIC_DISPATCH(find_quantized_kernels)();
}

}  // namespace tenon::onednn
#endif
