// Bound by the FMA units. A tile has six rows of two vectors, or on AVX-512 eight. Its rows of `a` stay in L1 while the
// panels stream past from L2.
#include "panel_products.hpp"

#include <algorithm>
#include <numeric>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/panel_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "simd/widening-inl.hpp"
#include "tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

using Tag = FloatTerms::Tag;
constexpr std::int64_t lanes = tile_lanes;
constexpr std::int64_t width = 2 * lanes;
/// The rows of a tile of so many vectors, and a *group* of rows that all of them divide.
constexpr int tile_rows[] = {0, lanes == 16 ? 8 : 6, lanes == 16 ? 8 : 6, lanes == 16 ? 8 : 4};
constexpr std::int64_t group_rows = lanes == 16 ? 8 : 12;
constexpr std::int64_t line = 16;
/// In steps of depth: far enough for a panel to come from L3.
constexpr std::int64_t panel_ahead = 12;
constexpr std::int64_t turn_depth = Lookahead::multiply_adds_per_turn / (8 * width);

/// Some rows of a product, whose part of `a` may have been copied.
struct Rows {
    const float* a;
    Steps a_steps;
    float* c;
    std::int64_t count;
};

/// Tiles of one shape, which follow each other along the columns or down the rows.
struct Run {
    const float* a;
    Steps a_steps;
    /// From one step of depth to the next, and from one panel to the next, of which a third vector is the first.
    const float* b;
    Steps b_steps;
    TileTarget target;
    std::int64_t count;
    bool goes_down;
};

template <int rows, int vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const PanelProduct& product, Run& run) {
    const std::int64_t row_step = run.a_steps.row, a_step = run.a_steps.column, b_step = run.b_steps.row;
    do {
        const float *a = run.a, *b = run.b;
        Tile<rows, vectors> tile;
        for (std::int64_t left = product.depth; left > 0; left -= turn_depth) {
            if (product.lookahead != nullptr) product.lookahead->advance();
            const float* const turn_end = b + std::min(left, turn_depth) * b_step;
            do {
                tile.add([&](int row) { return a[row * row_step]; },
                         [&](int vector) { return b + vector / 2 * run.b_steps.column + vector % 2 * lanes; });
                for (std::int64_t at = 0; at < std::min(vectors * lanes, width); at += line)
                    hwy::Prefetch(b + panel_ahead * b_step + at);
                a += a_step;
                b += b_step;
            } while (b != turn_end);
        }
        TileTarget& target = run.target;
        store_tile(tile, {target.c, target.c_step, target.columns, target.accumulates, {target.ending.bias}});
        if (run.goes_down) {
            run.a += rows * row_step;
            target.c += rows * target.c_step;
        } else {
            run.b += run.b_steps.column;
            target.c += width;
            target.columns -= width;
            if (target.ending.bias != nullptr) target.ending.bias += width;
        }
    } while (--run.count > 0);
}

/// Unless they have two vectors, the columns are those of one tile.
template <int vectors>
HWY_INLINE void multiply_columns(const PanelProduct& product, Rows part, std::int64_t first, std::int64_t end) {
    constexpr std::int64_t most = tile_rows[vectors];
    const Steps b_steps = product.b_step == 0 ? Steps{width, product.depth * width} : Steps{product.b_step, width};
    const bool goes_down = end - first <= vectors * lanes;
    while (first < end && part.count > 0) {
        // Fewer than four rows cannot hide a multiply-add's latency, so the last two tiles are evened out.
        const std::int64_t height = part.count <= most ? part.count : std::min(most, (part.count + 1) / 2);
        const std::int64_t down = goes_down ? std::max<std::int64_t>((part.count - most / 2) / most, 1) : 1;
        Run run{.a = part.a,
                .a_steps = part.a_steps,
                .b = product.panel + first / width * b_steps.column,
                .b_steps = b_steps,
                .target = {part.c + first, product.c_step, end - first, product.accumulates,
                           Ending{product.bias}.at(first, 0)},
                .count = goes_down ? down : divide_up(end - first, width),
                .goes_down = goes_down};
        with_constant<most>(height, [&]<int rows>() HWY_ATTR { multiply_tiles<rows, vectors>(product, run); });
        const std::int64_t done = down * height;
        part = {part.a + done * part.a_steps.row, part.a_steps, part.c + done * product.c_step, part.count - done};
    }
}

std::int64_t columns_of(const PanelProduct& product) {
    return product.columns == 0 ? width : product.columns;
}

/// A lone vector at the end has too few sums for that as well, so it joins the panel before it.
void multiply_rows(const PanelProduct& product, const Rows& part) {
    const std::int64_t columns = columns_of(product), vectors = divide_up(columns, lanes);
    if (vectors == 1) return multiply_columns<1>(product, part, 0, columns);
    const std::int64_t in_pairs = vectors % 2 == 0 ? columns : (vectors - 3) * lanes;
    multiply_columns<2>(product, part, 0, in_pairs);
    multiply_columns<3>(product, part, in_pairs, columns);
}

void multiply_panels(const PanelProduct& product) {
    const bool is_narrow = columns_of(product) <= 3 * lanes;
    for (std::int64_t row = 0; row < product.rows;) {
        const std::int64_t count = is_narrow || product.rows - row < 2 * group_rows ? product.rows - row : group_rows;
        multiply_rows(
            product, {product.a + row * product.a_steps.row, product.a_steps, product.c + row * product.c_step, count});
        row += count;
    }
}

/// Cuts rows of `columns` contiguous elements into strips of `strip_width`, which lie `strip_step` apart.
template <std::int64_t strip_width, class T>
HWY_INLINE void cut_into_strips(float* strips, std::int64_t strip_step, const T* from, std::int64_t from_step,
                                std::int64_t rows, std::int64_t columns) {
    // The processor does not foresee short rows that are far apart.
    constexpr std::int64_t rows_ahead = 8;
    const hn::CappedTag<float, std::gcd(strip_width, lanes)> d;
    for (std::int64_t row = 0; row < rows; ++row, from += from_step) {
        for (std::int64_t column = 0; column < columns; column += 64 / sizeof(T)) {
            hwy::Prefetch(from + rows_ahead * from_step + column);
        }
        float* to = strips + row * strip_width;
        const auto copy = [&](std::int64_t column, std::int64_t at)
                              HWY_ATTR { hn::StoreU(load_widened(d, from + column + at), d, to + at); };
        std::int64_t column = 0;
        for (; column + strip_width <= columns; column += strip_width, to += strip_step) {
#pragma GCC unroll 4
            for (std::int64_t at = 0; at < strip_width; at += hn::Lanes(d)) copy(column, at);
        }
        if (column == columns) continue;
#pragma GCC unroll 4
        for (std::int64_t at = 0; at < strip_width; at += hn::Lanes(d)) {
            column + at + hn::Lanes(d) <= columns ? copy(column, at) : hn::StoreU(hn::Zero(d), d, to + at);
        }
        for (std::int64_t at = columns - columns % hn::Lanes(d); at < columns; ++at)
            to[at - column] = static_cast<float>(from[at]);
    }
}

HWY_FLATTEN void cut_into_groups(float* groups, const MatrixView& a, std::int64_t rows, std::int64_t depth) {
    visit_f32_or_half(a.type, [&]<class T>(T) HWY_ATTR {
        cut_into_strips<group_rows>(groups, group_rows * depth, static_cast<const T*>(a.data), a.steps.column, depth,
                                    rows);
    });
}

void multiply_transposed(const PanelProduct& product, const MatrixView& a, float* scratch) {
    cut_into_groups(scratch, a, product.rows, product.depth);
    for (std::int64_t row = 0; row < product.rows; row += group_rows) {
        multiply_rows(product, {scratch + row * product.depth,
                                {1, group_rows},
                                product.c + row * product.c_step,
                                std::min(group_rows, product.rows - row)});
    }
}

/// Transposes eight contiguous columns into a panel, four rows at a time, and returns the number of rows done.
template <class T>
HWY_INLINE std::int64_t transpose_eight([[maybe_unused]] float* to, [[maybe_unused]] const T* from,
                                        [[maybe_unused]] std::int64_t step, [[maybe_unused]] std::int64_t depth) {
    std::int64_t row = 0;
#if HWY_TARGET <= HWY_AVX2
    const hn::Full256<float> d;
    const hn::Full128<float> half;
    for (; row + 4 <= depth; row += 4, from += 4, to += 4 * width) {
        const auto pair = [&](int column) HWY_ATTR {
            return hn::Combine(d, load_widened(half, from + (column + 4) * step),
                               load_widened(half, from + column * step));
        };
        // Two of the next eight columns in each turn, so that each of their cache lines is asked for once.
        hwy::Prefetch(from + (8 + row % line / 2) * step);
        hwy::Prefetch(from + (9 + row % line / 2) * step);
        const auto a = pair(0), b = pair(1), c = pair(2), e = pair(3);
        const auto low_even = hn::InterleaveLower(d, a, c), low_odd = hn::InterleaveLower(d, b, e);
        const auto high_even = hn::InterleaveUpper(d, a, c), high_odd = hn::InterleaveUpper(d, b, e);
        hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, to);
        hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, to + width);
        hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, to + 2 * width);
        hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, to + 3 * width);
    }
#endif
    return row;
}

template <class T>
HWY_INLINE void pack_as(float* panels, std::int64_t panel_step, const T* b, Steps steps, std::int64_t depth,
                        std::int64_t columns) {
    if (steps.column == 1) return cut_into_strips<width>(panels, panel_step, b, steps.row, depth, columns);
    if (columns % width != 0) std::fill_n(panels + columns / width * panel_step, depth * width, 0.0F);
    constexpr std::int64_t group = std::min<std::int64_t>(8, width);
    for (std::int64_t first = 0; first < columns; first += group) {
        float* to = panels + first / width * panel_step + first % width;
        const T* from = b + first * steps.column;
        const std::int64_t count = std::min(group, columns - first);
        std::int64_t row = count == 8 && steps.row == 1 ? transpose_eight(to, from, steps.column, depth) : 0;
        for (; row < depth; ++row) {
            for (std::int64_t column = 0; column < count; ++column) {
                to[row * width + column] = static_cast<float>(from[row * steps.row + column * steps.column]);
            }
        }
    }
}

HWY_FLATTEN void pack_panels(float* panels, std::int64_t panel_step, const MatrixView& b, std::int64_t depth,
                             std::int64_t columns) {
    visit_f32_or_half(b.type, [&]<class T>(T) HWY_ATTR {
        pack_as(panels, panel_step, static_cast<const T*>(b.data), b.steps, depth, columns);
    });
}

PanelKernel find_panel_kernel() {
    return {width, multiply_panels, multiply_transposed, pack_panels};
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(find_panel_kernel);

PanelKernel panel_kernel() {
    return HWY_DYNAMIC_DISPATCH(find_panel_kernel)();
}

}  // namespace tenon::onednn
#endif
