// Both ways multiply pairs of 16-bit integers, and leave integers only at the end of a group.
//
// Dots: a vector is one group of one weight row, and four rows go side by side. It is bound by memory.
// Panels: two vectors of weight rows are unpacked and transposed, 24 groups at a time so that they stay in L1, and meet
// x in tiles of 6 rows. It is bound by the vector units, at two instructions for each vector of pairs, or one with
// VNNI.
#include "quantized_products.hpp"

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantized/quantized_products.cpp"
#include <hwy/foreach_target.h>

#include "matmul/tile-inl.hpp"
#include "simd/widening-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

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

/// Each half of a vector holds one half of the group, so that no shuffle has to cross between them.
template <class T>
HWY_INLINE float round_group(const T* x, std::int16_t* levels) {
    const hn::FixedTag<float, 4> quarter;
    hn::Vec<decltype(floats)> parts[4];
    Words largest = hn::Zero(words);
    HWY_UNROLL(4)
    for (int at = 0; at < 4; ++at) {
        parts[at] = hn::Combine(floats, load_widened(quarter, x + 4 * at + 16), load_widened(quarter, x + 4 * at));
        largest = hn::Max(largest, hn::BitCast(words, hn::Abs(parts[at])));  // as integers, NaN is the largest
    }
    // What would round up to 2^14, and could overflow a sum, counts as the next power of two.
    const auto exponent =
        static_cast<std::int32_t>((std::int64_t{hn::GetLane(hn::MaxOfLanes(words, largest))} + 512) >> 23);
    const bool is_negligible = exponent < 27;
    const auto factor = hn::BitCast(floats, hn::Set(words, is_negligible ? 0 : (267 - exponent) << 23));
    // After this addition, the low bits of a float are the nearest integer.
    const auto rounded = [&](auto part) HWY_ATTR {
        const auto nearest = hn::BitCast(shorts, hn::MulAdd(part, factor, hn::Set(floats, 0x1.8p23F)));
        alignas(16) static constexpr std::uint8_t evens_first[16] = {0, 1, 8, 9, 4, 5, 12, 13};
        return hn::BitCast(words, hn::TableLookupBytes(nearest, hn::LoadDup128(bytes, evens_first)));
    };
    const Words first = hn::InterleaveLower(words, rounded(parts[0]), rounded(parts[2]));
    const Words second = hn::InterleaveLower(words, rounded(parts[1]), rounded(parts[3]));
    hn::StoreU(hn::BitCast(shorts, hn::InterleaveLower(words, first, second)), shorts, levels);
    hn::StoreU(hn::BitCast(shorts, hn::InterleaveUpper(words, first, second)), shorts, levels + 16);
    return exponent >= 255 ? NAN : is_negligible ? 0 : std::bit_cast<float>((exponent - 13) << 23);
}

HWY_FLATTEN void round_rows(const QuantizedProduct& product, Range rows, RoundedRows rounded) {
    const std::int64_t groups = product.groups, tile = rounded.tile_rows;
    visit_f32_or_half(product.type, [&]<class T>(T) HWY_ATTR {
        for (std::int64_t row = rows.begin; row < rows.end; ++row) {
            const T* x = static_cast<const T*>(product.x) + row * product.x_step;
            std::int64_t at = row / tile * tile * groups + row % tile;
            for (std::int64_t group = 0; group < groups; ++group, at += tile)
                rounded.scales[at] = round_group(x + group * group_size, rounded.levels + at * group_size);
        }
    });
}

HWY_INLINE void store_results(const QuantizedProduct& product, std::int64_t row, Range columns, const float* results) {
    visit_f32_or_half(product.type, [&]<class T>(T) HWY_ATTR {
        T* y = static_cast<T*>(product.y) + row * product.y_step + columns.begin;
        std::int64_t at = 0;
        if constexpr (std::is_same_v<T, float>) {
            for (; at + 8 <= columns.size(); at += 8) hn::StoreU(hn::LoadU(floats, results + at), floats, y + at);
        }
        for (; at < columns.size(); ++at) y[at] = static_cast<T>(results[at]);
    });
}

constexpr int dot_columns = 4;
/// Scales are prepared for a block of so many weight rows and groups at a time.
constexpr std::int64_t block_columns = 16;
constexpr std::int64_t block_groups = 128;
/// How far the weights are fetched ahead, at least.
constexpr std::int64_t bytes_ahead = 3072;

/// For each column and group of a block, the weight's scale times that of x.
using Factors = float[block_columns][block_groups + 8];

HWY_INLINE void combine_scales(const QuantizedProduct& product, const float* x, Range columns, Range groups,
                               Factors& factors) {
    const BFloat16* first = product.scales + columns.begin * product.groups;
    const std::int64_t count = groups.size(), step = product.groups;
    for (std::int64_t next = 0; next < count; next += count < 8 ? 1 : 8) {
        const std::int64_t at = count < 8 ? next : std::min(next, count - 8), group = groups.begin + at;
        if (count < 8) {
            for (std::int64_t column = 0; column < columns.size(); ++column)
                factors[column][at] = static_cast<float>(first[column * step + group]) * x[group];
            continue;
        }
        const auto of_x = hn::LoadU(floats, x + group);
        HWY_UNROLL(4)
        for (std::int64_t column = 0; column < columns.size(); ++column)
            hn::StoreU(hn::Mul(load_widened(floats, first + column * step + group), of_x), floats,
                       factors[column] + at);
    }
}

/// A group's levels, a byte each.
template <int group_bytes>
HWY_INLINE Words load_levels(const std::uint8_t* codes) {
    alignas(32) static constexpr std::int32_t shifts[] = {0, 0, 0, 0, 4, 4, 4, 4};
    if constexpr (group_bytes == 32) return hn::BitCast(words, hn::LoadU(bytes, codes));
    return levels_of(hn::Shr(hn::BitCast(words, hn::LoadDup128(bytes, codes)), hn::Load(words, shifts)));
}

/// 256 times the sums of products, since a level is taken as the high byte of 16 bits.
HWY_INLINE Words dot_group(Words levels, Words evens, Words odds) {
    const Words even_levels = hn::BitCast(words, hn::ShiftLeft<8>(hn::BitCast(shorts, levels)));
    const Words odd_levels = hn::And(levels, hn::BitCast(words, hn::Set(shorts, -256)));
    return add_pair_products(add_pair_products(hn::Zero(words), even_levels, evens), odd_levels, odds);
}

/// Adds to `results`. `codes` is the first of `columns` weight rows that are `step` groups apart.
template <int group_bytes, int columns>
HWY_INLINE void multiply_dot_tile(const std::uint8_t* codes, std::int64_t step, std::int64_t count,
                                  const std::int16_t* x, const float (*factors)[block_groups + 8],
                                  const std::uint8_t* coming, float* results) {
    hn::Vec<decltype(floats)> sums[dot_columns];
    HWY_UNROLL(4)
    for (auto& sum : sums) sum = hn::Zero(floats);
    // Levels are made a group ahead, which halves the chain of dependent instructions.
    Words levels[columns];
    HWY_UNROLL(4)
    for (int at = 0; at < columns; ++at) levels[at] = load_levels<group_bytes>(codes + at * step * group_bytes);
    for (std::int64_t group = 0; group < count; ++group) {
        const std::uint8_t* next = codes + std::min(group + 1, count - 1) * group_bytes;
        HWY_UNROLL(2)
        for (int line = 0; line < columns * group_bytes; line += 64)
            __builtin_prefetch(coming + group * columns * group_bytes + line);
        const Words evens = hn::BitCast(words, hn::LoadU(shorts, x + group * group_size));
        const Words odds = hn::BitCast(words, hn::LoadU(shorts, x + group * group_size + 16));
        HWY_UNROLL(4)
        for (int at = 0; at < columns; ++at) {
            const Words dots = dot_group(levels[at], evens, odds);
            levels[at] = load_levels<group_bytes>(next + at * step * group_bytes);
            sums[at] = hn::MulAdd(hn::ConvertTo(floats, dots), hn::Set(floats, factors[at][group]), sums[at]);
        }
    }
    const auto fold = [](auto a, auto b) HWY_ATTR {
        return hn::Add(hn::InterleaveLower(floats, a, b), hn::InterleaveUpper(floats, a, b));
    };
    const auto halves = fold(fold(sums[0], sums[2]), fold(sums[1], sums[3]));
    const hn::FixedTag<float, 4> quarter;
    const auto totals = hn::Add(hn::LowerHalf(quarter, halves), hn::UpperHalf(quarter, halves));
    hn::StoreU(hn::MulAdd(totals, hn::Set(quarter, 0x1p-8F), hn::LoadU(quarter, results)), quarter, results);
}

template <int group_bytes>
HWY_NOINLINE HWY_FLATTEN void multiply_dot_block(const QuantizedProduct& product, RoundedRows x, std::int64_t row,
                                                 Range columns) {
    const std::int64_t step = product.groups, ahead = std::max(bytes_ahead, dot_columns * step * group_bytes);
    for (std::int64_t at = 0; at < block_columns * step; at += 32)
        __builtin_prefetch(product.scales + columns.end * step + at);
    Factors factors;
    float results[block_columns + dot_columns] = {};
    for (std::int64_t first = 0; first < step; first += block_groups) {
        const std::int64_t count = std::min(block_groups, step - first);
        combine_scales(product, x.scales + row * step, columns, {first, first + count}, factors);
        const std::int16_t* levels = x.levels + (row * step + first) * group_size;
        for (std::int64_t at = 0; at < columns.size();) {
            const std::uint8_t* codes = product.codes + ((columns.begin + at) * step + first) * group_bytes;
            const std::uint8_t* coming = codes + ahead + (dot_columns - 1) * first * group_bytes;
            if (at + dot_columns <= columns.size()) {
                multiply_dot_tile<group_bytes, dot_columns>(codes, step, count, levels, factors + at, coming,
                                                            results + at);
                at += dot_columns;
            } else {
                multiply_dot_tile<group_bytes, 1>(codes, step, count, levels, factors + at, coming, results + at);
                ++at;
            }
        }
    }
    store_results(product, row, columns, results);
}

void multiply_dots(const QuantizedProduct& product, RoundedRows x, Range rows, Range columns) {
    // The first weights arrive while x is rounded.
    const std::int64_t start = columns.begin * product.groups;
    for (std::int64_t at = 0; at < block_columns * product.groups; at += 32)
        __builtin_prefetch(product.scales + start + at);
    for (std::int64_t at = 0; at < bytes_ahead; at += 64)
        __builtin_prefetch(product.codes + start * (product.has_4_bits ? 16 : 32) + at);
    round_rows(product, rows, x);
    for (std::int64_t column = columns.begin; column < columns.end; column += block_columns) {
        const Range block{column, std::min(column + block_columns, columns.end)};
        for (std::int64_t row = rows.begin; row < rows.end; ++row)
            (product.has_4_bits ? multiply_dot_block<16> : multiply_dot_block<32>)(product, x, row, block);
    }
}

using WideWords = hn::CappedTag<std::int32_t, 16>;
using WideFloats = hn::CappedTag<float, 16>;
constexpr std::int64_t lanes = hn::MaxLanes(WideWords());
constexpr std::int64_t panel_columns = 2 * lanes;
constexpr std::int64_t panel_groups = 24 * 8 / lanes;
constexpr int tile_rows = QuantizedKernels::panel_tile_rows;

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

/// Adds to `sums`. `x` starts at the tile's first row and group.
template <class Terms, int rows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const PanelGroup* panel, std::int64_t groups, RoundedRows x,
                                            float (*sums)[panel_columns]) {
    const WideWords d;
    const WideFloats reals;
    for (std::int64_t group = 0; group < groups; ++group) {
        const auto* pairs = reinterpret_cast<const std::int32_t*>(x.levels + group * tile_rows * group_size);
        Tile<rows, 2, Terms> dots;
        HWY_UNROLL(16)
        for (int pair = 0; pair < 16; ++pair) {
            dots.add([&](int row) { return pairs[row * 16 + pair]; },
                     [&](int vector) { return panel[group].pairs[pair] + vector * lanes; });
        }
        dots.for_each([&](int row, int vector, typename Terms::Sum& dot) HWY_ATTR {
            float* sum = sums[row] + vector * lanes;
            const auto factors = hn::Mul(hn::Load(reals, panel[group].scales + vector * lanes),
                                         hn::Set(reals, x.scales[group * tile_rows + row]));
            const auto whole = hn::ConvertTo(reals, hn::Vec<WideWords>{decltype(hn::Zero(d).raw)(dot)});
            hn::Store(hn::MulAdd(whole, factors, hn::Load(reals, sum)), reals, sum);
        });
    }
}

template <class Terms>
void multiply_panel(const QuantizedProduct& product, RoundedRows x, Range rows, Range columns) {
    constexpr decltype(&multiply_tile<Terms, 1>) tiles[] = {multiply_tile<Terms, 1>, multiply_tile<Terms, 2>,
                                                            multiply_tile<Terms, 3>, multiply_tile<Terms, 4>,
                                                            multiply_tile<Terms, 5>, multiply_tile<Terms, tile_rows>};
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
                               start = row * product.groups + groups.begin * tile_rows;
            tiles[count - 1](panel, groups.size(), {x.levels + start * group_size, x.scales + start, tile_rows},
                             sums + (row - rows.begin));
            for (std::int64_t at = row; at < row + count && block + 1 == blocks; ++at)
                store_results(product, at, columns, sums[at - rows.begin]);
        }
    }
}

std::optional<QuantizedKernels> find_quantized_kernels() {
    return QuantizedKernels{panel_columns, round_rows, multiply_dots,
                            has_vnni() ? multiply_panel<WordTerms<2, may_have_vnni>> : multiply_panel<WordTerms<2>>};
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
