// Bound by L1 and L2. A square is transformed along its columns and then along its rows, a vector of channels at a
// time. In Lavin and Gray's notation, `image` is B^T, `filter` G and `result` A^T; the gradients' are the transposes.
#include "winograd_transforms.hpp"

#include <array>
#include <cmath>

#include "matmul/panel_products.hpp"
#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, widest_panel / 2>;
using Vector = hn::Vec<Tag>;

template <int size>
using Line = std::array<Vector, size>;

HWY_INLINE Vector times(float factor, Vector x) {
    return hn::Set(Tag(), factor) * x;
}

HWY_INLINE Vector plus_times(Vector base, float factor, Vector x) {
    return hn::MulAdd(hn::Set(Tag(), factor), x, base);
}

/// Interpolates at 0, 1, -1 and infinity.
struct SmallTile {
    static HWY_INLINE Line<4> image(const Line<4>& x) { return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[3] - x[1]}; }

    static HWY_INLINE Line<4> filter(const Line<3>& x) {
        const Vector even = times(0.5F, x[0] + x[2]);
        return {x[0], plus_times(even, 0.5F, x[1]), plus_times(even, -0.5F, x[1]), x[2]};
    }

    static HWY_INLINE Line<2> result(const Line<4>& x) { return {x[0] + x[1] + x[2], x[1] - x[2] + x[3]}; }
    static HWY_INLINE Line<4> gradient(const Line<2>& x) { return {x[0], x[0] + x[1], x[0] - x[1], x[1]}; }

    static HWY_INLINE Line<3> filter_gradient(const Line<4>& x) {
        const Vector even = times(0.5F, x[1] + x[2]);
        return {x[0] + even, times(0.5F, x[1] - x[2]), even + x[3]};
    }
};

/// Interpolates at 0, a, -a, b, -b and infinity. These a and b lose less to rounding than the usual 1 and 2.
struct LargeTile {
    static constexpr float a = 0.625F, b = 1.5F, a2 = a * a, b2 = b * b;
    /// For each point, one over the product of its distances from the others.
    static constexpr float at_0 = 1 / (a2 * b2), at_a = 1 / (2 * a2 * (a2 - b2)), at_b = 1 / (2 * b2 * (b2 - a2));

    static HWY_INLINE Line<6> image(const Line<6>& x) {
        const Vector even_a = plus_times(x[4], -b2, x[2]), odd_a = plus_times(x[3], -b2, x[1]);
        const Vector even_b = plus_times(x[4], -a2, x[2]), odd_b = plus_times(x[3], -a2, x[1]);
        return {plus_times(plus_times(x[4], -a2 - b2, x[2]), a2 * b2, x[0]),
                plus_times(even_a, a, odd_a),
                plus_times(even_a, -a, odd_a),
                plus_times(even_b, b, odd_b),
                plus_times(even_b, -b, odd_b),
                plus_times(plus_times(x[5], -a2 - b2, x[3]), a2 * b2, x[1])};
    }

    static HWY_INLINE Line<6> filter(const Line<3>& x) {
        const Vector even_a = times(at_a, plus_times(x[0], a2, x[2])), even_b = times(at_b, plus_times(x[0], b2, x[2]));
        return {times(at_0, x[0]),
                plus_times(even_a, a * at_a, x[1]),
                plus_times(even_a, -a * at_a, x[1]),
                plus_times(even_b, b * at_b, x[1]),
                plus_times(even_b, -b * at_b, x[1]),
                x[2]};
    }

    static HWY_INLINE Line<4> result(const Line<6>& x) {
        const Vector even_a = x[1] + x[2], odd_a = x[1] - x[2], even_b = x[3] + x[4], odd_b = x[3] - x[4];
        return {x[0] + even_a + even_b, plus_times(times(a, odd_a), b, odd_b),
                plus_times(times(a2, even_a), b2, even_b), plus_times(plus_times(x[5], a2 * a, odd_a), b2 * b, odd_b)};
    }

    static HWY_INLINE Line<6> gradient(const Line<4>& x) {
        const Vector even_a = plus_times(x[0], a2, x[2]), odd_a = plus_times(x[1], a2, x[3]);
        const Vector even_b = plus_times(x[0], b2, x[2]), odd_b = plus_times(x[1], b2, x[3]);
        return {x[0],
                plus_times(even_a, a, odd_a),
                plus_times(even_a, -a, odd_a),
                plus_times(even_b, b, odd_b),
                plus_times(even_b, -b, odd_b),
                x[3]};
    }

    static HWY_INLINE Line<3> filter_gradient(const Line<6>& x) {
        const Vector even_a = times(at_a, x[1] + x[2]), even_b = times(at_b, x[3] + x[4]);
        return {plus_times(even_a + even_b, at_0, x[0]),
                plus_times(times(a * at_a, x[1] - x[2]), b * at_b, x[3] - x[4]),
                plus_times(plus_times(x[5], a2, even_a), b2, even_b)};
    }
};

/// The points are too many streams for the processor to follow. Each goes on where the last square's ends.
HWY_INLINE float* element(EvenSquare square, int position, std::int64_t channel) {
    hwy::Prefetch(square.at(position) + channel + 32);
    return square.at(position) + channel;
}

HWY_INLINE float* element(PixelSquare square, int position, std::int64_t channel) {
    return square.at(position) + channel;
}

/// `finish(value, position, channel)` gives what is stored.
template <int from_side, int to_side, Line<to_side> (*transform)(const Line<from_side>&), class From, class To,
          class Finish>
HWY_INLINE void transform_squares(From from, To to, std::int64_t count, const Finish& finish) {
    const Tag d;
    for (std::int64_t channel = 0; channel < count; channel += hn::MaxLanes(d)) {
        Line<from_side> half[to_side];
#pragma GCC unroll 6
        for (int column = 0; column < from_side; ++column) {
            Line<from_side> line;
#pragma GCC unroll 6
            for (int row = 0; row < from_side; ++row)
                line[row] = hn::LoadU(d, element(from, row * from_side + column, channel));
            const Line<to_side> result = transform(line);
#pragma GCC unroll 6
            for (int row = 0; row < to_side; ++row) half[row][column] = result[row];
        }
#pragma GCC unroll 6
        for (int row = 0; row < to_side; ++row) {
            const Line<to_side> result = transform(half[row]);
#pragma GCC unroll 6
            for (int column = 0; column < to_side; ++column) {
                hn::StoreU(finish(result[column], row * to_side + column, channel), d,
                           element(to, row * to_side + column, channel));
            }
        }
    }
}

template <int from_side, int to_side, Line<to_side> (*transform)(const Line<from_side>&), class From>
HWY_FLATTEN void to_points(From from, EvenSquare to, std::int64_t count) {
    transform_squares<from_side, to_side, transform>(from, to, count,
                                                     [](Vector value, int, std::int64_t) HWY_ATTR { return value; });
}

/// A result of a large tile carries the rounding of the largest in its channel, where one of a small tile reads only
/// its own window. An outlier leaves at least seven windows of a large tile untouched. By chance, so many results are
/// that much smaller in about one vector's tile of 50,000.
HWY_INLINE bool has_drowned_results(const Line<16>& magnitudes, PixelSquare to, const float* outside) {
    constexpr float widest_range = 512;
    Vector largest = magnitudes[0];
#pragma GCC unroll 16
    for (int at = 1; at < 16; ++at) largest = hn::Max(largest, magnitudes[at]);
    const Vector least = times(1 / widest_range, largest);
    std::size_t drowned = 0;
#pragma GCC unroll 16
    for (int at = 0; at < 16; ++at)
        drowned += to.pixels[at] != outside ? hn::CountTrue(Tag(), magnitudes[at] < least) : 0;
    const bool overhangs = to.pixels[15] == outside;
    return drowned >= (overhangs ? std::min<std::size_t>(hn::MaxLanes(Tag()), 7) : 7);
}

// A sum of results is finite only if each of them is.
template <int side, class Tile>
HWY_FLATTEN bool to_result(EvenSquare from, PixelSquare to, std::int64_t count, const float* bias,
                           const float* outside) {
    Vector total = hn::Zero(Tag());
    Line<side * side> magnitudes;
    bool is_spoilt = false;
    const auto finish = [&](Vector value, int position, std::int64_t channel) HWY_ATTR {
        total += value;
        if constexpr (side > 2) {
            magnitudes[position] = hn::Abs(value);
            if (position == side * side - 1) is_spoilt |= has_drowned_results(magnitudes, to, outside);
        }
        return value + hn::LoadU(Tag(), bias + channel);
    };
    transform_squares<side + 2, side, Tile::result>(from, to, count, finish);
    return !is_spoilt && hn::AllTrue(Tag(), hn::IsFinite(total));
}

template <int side, class Tile>
HWY_FLATTEN float to_filter_gradient(EvenSquare from, EvenSquare to, std::int64_t count) {
    Vector total = hn::Zero(Tag()), largest = total;
    transform_squares<side + 2, 3, Tile::filter_gradient>(from, to, count,
                                                          [&](Vector value, int, std::int64_t) HWY_ATTR {
                                                              total += value;
                                                              largest = hn::Max(largest, hn::Abs(value));
                                                              return value;
                                                          });
    return hn::AllTrue(Tag(), hn::IsFinite(total)) ? hn::GetLane(hn::MaxOfLanes(Tag(), largest)) : NAN;
}

float largest_magnitude(const float* values, std::int64_t count) {
    Vector largest = hn::Zero(Tag());
    for (std::int64_t at = 0; at < count; at += hn::MaxLanes(Tag()))
        largest = hn::Max(largest, hn::Abs(hn::LoadU(Tag(), values + at)));
    return hn::GetLane(hn::MaxOfLanes(Tag(), largest));
}

template <int side, class Tile>
WinogradTransforms transforms_of() {
    return {to_points<side + 2, side + 2, Tile::image, PixelSquare>,
            to_points<3, side + 2, Tile::filter, EvenSquare>,
            to_points<side, side + 2, Tile::gradient, PixelSquare>,
            to_result<side, Tile>,
            to_filter_gradient<side, Tile>,
            largest_magnitude};
}

WinogradTransforms find_transforms(int tile_side) {
    return tile_side == 2 ? transforms_of<2, SmallTile>() : transforms_of<4, LargeTile>();
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_transforms);

WinogradTransforms winograd_transforms(int tile_side) {
    return HWY_DYNAMIC_DISPATCH(find_transforms)(tile_side);
}

}  // namespace tenon::onednn
#endif
