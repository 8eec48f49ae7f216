// The one microkernel of all products: a *tile* of sums that stays in registers. Each step in depth loads a row of a
// panel, and adds to each row of the tile that times one element. It is bound by the units that multiply. Its users
// differ in where they find those elements, and in their *terms*: f32, or words of small integers.
// Included once per instruction set.
#if defined(TENON_TILE_INL_HPP) == defined(HWY_TARGET_TOGGLE)
#ifdef TENON_TILE_INL_HPP
#undef TENON_TILE_INL_HPP
#else
#define TENON_TILE_INL_HPP
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>

#include "ending.hpp"
#include "simd/row_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {

struct FloatTerms {
    using Tag = hn::CappedTag<float, 16>;
    using Sum = hn::Vec<Tag>;

    static HWY_INLINE Sum zero() { return hn::Zero(Tag()); }
    static HWY_INLINE Sum add(Sum element, Sum column, Sum sum) { return hn::MulAdd(element, column, sum); }
};

/// VNNI multiplies words and adds them in one instruction, without saturating. Highway's own target for it would
/// compile every kernel once more.
inline constexpr bool may_have_vnni = HWY_TARGET == HWY_AVX3;

inline bool has_vnni() {
#if HWY_TARGET == HWY_AVX3
    return __builtin_cpu_supports("avx512vnni");
#else
    return false;
#endif
}

/// A 32-bit word holds `steps` steps of depth: two as i16, or on x86 four as bytes, of which the panel's have signs.
template <int steps, bool uses_vnni = false>
struct WordTerms {
    using Tag = hn::CappedTag<std::int32_t, 16>;
    using Words = hn::Vec<Tag>;
    /// GCC would keep each of Highway's integer vectors in two types, and run out of registers.
    using Sum [[gnu::vector_size(sizeof(Words))]] = std::uint32_t;

    static HWY_INLINE Sum zero() { return Sum{}; }

    static HWY_INLINE Sum add(Words a, Words b, Sum sum) {
#if HWY_TARGET == HWY_AVX2
        sum += Sum(steps == 2 ? _mm256_madd_epi16(a.raw, b.raw)
                              : _mm256_madd_epi16(_mm256_maddubs_epi16(a.raw, b.raw), _mm256_set1_epi16(1)));
#elif HWY_TARGET == HWY_AVX3
        if constexpr (uses_vnni && steps == 2) {
            asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a.raw), "v"(b.raw));
        } else if constexpr (uses_vnni) {
            asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a.raw), "v"(b.raw));
        } else {
            sum += Sum(steps == 2 ? _mm512_madd_epi16(a.raw, b.raw)
                                  : _mm512_madd_epi16(_mm512_maddubs_epi16(a.raw, b.raw), _mm512_set1_epi16(1)));
        }
#else
        const auto low = [](Words pairs) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pairs)); };
        sum += std::bit_cast<Sum>(low(a) * low(b) + hn::ShiftRight<16>(a) * hn::ShiftRight<16>(b));
#endif
#if HWY_TARGET <= HWY_AVX2
        asm volatile("" : "+v"(sum));  // keeps each addition beside its product, which frees that register
#endif
        return sum;
    }
};

inline constexpr std::int64_t tile_lanes = hn::MaxLanes(FloatTerms::Tag());

template <int rows, int vectors, class Terms = FloatTerms>
struct Tile {
    using Tag = typename Terms::Tag;
    using Sum = typename Terms::Sum;

    HWY_INLINE Tile() {
        for_each([](int, int, Sum& sum) HWY_ATTR { sum = Terms::zero(); });
    }

    /// Calls `visit(row, vector, sum)` for each register, unrolled.
    template <class Visit>
    HWY_INLINE void for_each(const Visit& visit) {
#pragma GCC unroll 32
        for (int at = 0; at < rows * vectors; ++at) visit(at / vectors, at % vectors, sums[at]);
    }

    /// One step in depth. `element(row)` is a number, and `column(vector)` the address of a vector.
    template <class Element, class Column>
    HWY_INLINE void add(const Element& element, const Column& column) {
        hn::Vec<Tag> repeated;
        for_each([&](int row, int vector, Sum& sum) HWY_ATTR {
            if (vector == 0) repeated = hn::Set(Tag(), element(row));
            sum = Terms::add(repeated, hn::LoadU(Tag(), column(vector)), sum);
        });
    }

    Sum sums[rows * vectors];
};

/// Unlike the instruction for a maximum, this keeps NaN.
template <class Vector>
HWY_INLINE Vector rectified(Vector sum) {
    return hn::IfThenZeroElse(sum < hn::Zero(hn::DFromV<Vector>()), sum);
}

/// Writes the lanes of `sum` from `at` on, of which there are fewer than twice `count`, in ever narrower vectors.
template <std::int64_t count, class Target>
HWY_INLINE void store_lanes(const float* sum, std::int64_t at, std::int64_t end, const Target& target) {
    if (at + count <= end) {
        target(hn::CappedTag<float, count>(), sum, at);
        at += count;
    }
    if constexpr (count > 1) store_lanes<count / 2>(sum, at, end, target);
}

/// For the last vector of each row, where that reaches beyond the columns. `sums` has one after another.
HWY_NOINLINE inline void store_edge(const float* sums, int rows, std::int64_t first, const TileTarget& given) {
    const auto [c, c_step, columns, accumulates, ending] = given;
    for (std::int64_t row = 0; row < rows; ++row) {
        const auto store = [&, c = c, offset = row * c_step + first, accumulates = accumulates, ending = ending](
                               auto d, const float* from, std::int64_t at) HWY_ATTR {
            auto sum = hn::LoadU(d, from + at);
            if (accumulates) sum += hn::LoadU(d, c + offset + at);
            if (ending.bias != nullptr) sum += hn::LoadU(d, ending.bias + first + at);
            if (ending.addend != nullptr) sum += hn::LoadU(d, ending.addend + offset + at);
            hn::StoreU(ending.relu ? rectified(sum) : sum, d, c + offset + at);
        };
        store_lanes<(tile_lanes + 1) / 2>(sums + row * tile_lanes, 0, columns - first, store);
    }
}

/// The target has more columns than all but the last of the vectors hold, and if `is_whole`, all of them.
template <bool is_whole, int rows, int vectors>
HWY_INLINE void store_vectors(Tile<rows, vectors>& tile, const TileTarget& target) {
    using Sum = FloatTerms::Sum;
    const FloatTerms::Tag d;
    const auto for_each_whole = [&](auto* first, std::int64_t step, const auto& visit) HWY_ATTR {
        tile.for_each([&](int row, int vector, Sum& sum) HWY_ATTR {
            if (row > 0 && vector == 0) first += step;
            asm("" : "+r"(first));  // or the compiler works out every address ahead, and keeps them on the stack
            if (is_whole || vector + 1 < vectors) visit(first + vector * tile_lanes, sum);
        });
    };
    const auto add = [&](const float* terms, Sum& sum) HWY_ATTR { sum += hn::LoadU(d, terms); };
    if (target.accumulates) for_each_whole(target.c, target.c_step, add);
    if (target.ending.bias != nullptr) for_each_whole(target.ending.bias, 0, add);
    if (target.ending.addend != nullptr) for_each_whole(target.ending.addend, target.c_step, add);
    if (target.ending.relu) for_each_whole(target.c, 0, [](float*, Sum& sum) HWY_ATTR { sum = rectified(sum); });
    for_each_whole(target.c, target.c_step, [&](float* to, Sum& sum) HWY_ATTR { hn::StoreU(sum, d, to); });
    if constexpr (!is_whole) {
        float edge[rows * tile_lanes];
        tile.for_each([&](int row, int vector, Sum& sum) HWY_ATTR {
            if (vector + 1 == vectors) hn::StoreU(sum, d, edge + row * tile_lanes);
        });
        store_edge(edge, rows, (vectors - 1) * tile_lanes, TileTarget(target));
    }
}

template <int rows, int vectors>
HWY_INLINE void store_tile(Tile<rows, vectors>& tile, const TileTarget& target) {
    HWY_LIKELY(target.columns >= vectors * tile_lanes) ? store_vectors<true>(tile, target)
                                                       : store_vectors<false>(tile, target);
}

}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
