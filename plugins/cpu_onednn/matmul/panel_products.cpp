// Bound by the FMA units. A *tile* of sums, six rows by two vectors or on AVX-512 eight, stays in registers; each step
// in depth costs two loads, and for each row a broadcast and two multiply-adds. A tile's rows of `a` stay in L1 while
// the panels stream past from L2.
#include "panel_products.hpp"

#include <algorithm>
#include <cstring>

#include "simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/panel_products.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<float, widest_panel / 2>;
constexpr std::int64_t lanes = hn::MaxLanes(Tag());
constexpr std::int64_t width = 2 * lanes;
constexpr int tile_rows = lanes == 16 ? 8 : 6;
constexpr std::int64_t line = 16;
/// Far enough for a panel to come from L3.
constexpr std::int64_t panel_ahead = 12 * width;
constexpr std::int64_t turn_depth = Lookahead::multiply_adds_per_turn / (8 * width);

/// Finishes a tile that is narrower than its vectors.
HWY_NOINLINE void write_edge(const PanelProduct& product, const float* sums, float* c, std::int64_t rows,
                             std::int64_t first) {
    const std::int64_t columns = product.columns - first;
    const bool accumulates = product.accumulates;
    for (std::int64_t row = 0; row < rows; ++row, sums += width, c += product.c_step) {
#pragma omp simd
        for (std::int64_t column = 0; column < columns; ++column) {
            c[column] = accumulates ? c[column] + sums[column] : sums[column];
        }
        for (std::int64_t column = 0; product.bias != nullptr && column < columns; ++column) {
            c[column] += product.bias[first + column];
        }
    }
}

/// Calls `visit(row, vector)` for each register of a tile, unrolled.
template <int rows, int vectors, class Visit>
HWY_INLINE void for_each_sum(const Visit& visit) {
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 2
        for (int vector = 0; vector < vectors; ++vector) visit(row, vector);
    }
}

/// The tile that starts at `c`, in column `first`.
template <int rows, int vectors>
HWY_FLATTEN void multiply_tile(const PanelProduct& product, const float* a, Steps a_steps, float* c,
                               std::int64_t first) {
    const Tag d;
    const std::int64_t row_step = a_steps.row, depth_step = a_steps.column, c_step = product.c_step;
    const float* panel = product.panel + first * product.depth;
    hn::Vec<Tag> sums[rows][vectors];
    for_each_sum<rows, vectors>([&](int row, int vector) HWY_ATTR {
        sums[row][vector] = hn::Zero(d);
        if (vector * lanes % line == 0) hwy::Prefetch(c + row * c_step + vector * lanes);
    });
    for (const float* const end = panel + product.depth * width; panel != end;) {
        if (product.lookahead != nullptr) product.lookahead->advance();
        const float* const turn_end = panel + std::min(end - panel, turn_depth * width);
        do {
            for_each_sum<rows, vectors>([&](int row, int vector) HWY_ATTR {
                sums[row][vector] =
                    hn::MulAdd(hn::Set(d, a[row * row_step]), hn::LoadU(d, panel + vector * lanes), sums[row][vector]);
            });
            for (std::int64_t at = 0; at < vectors * lanes; at += line) hwy::Prefetch(panel + panel_ahead + at);
            a += depth_step;
            panel += width;
        } while (panel != turn_end);
    }
    if (product.columns != 0 && product.columns - first < vectors * lanes) {
        float edge[rows * width];
        for_each_sum<rows, vectors>([&](int row, int vector) HWY_ATTR {
            hn::StoreU(sums[row][vector], d, edge + row * width + vector * lanes);
        });
        return write_edge(product, edge, c, rows, first);
    }
    const auto add = [&](const float* terms, std::int64_t step) HWY_ATTR {
        for_each_sum<rows, vectors>([&](int row, int vector) HWY_ATTR {
            sums[row][vector] += hn::LoadU(d, terms + row * step + vector * lanes);
        });
    };
    if (product.accumulates) add(c, c_step);
    if (product.bias != nullptr) add(product.bias + first, 0);
    for_each_sum<rows, vectors>([&](int row, int vector)
                                    HWY_ATTR { hn::StoreU(sums[row][vector], d, c + row * c_step + vector * lanes); });
}

using MultiplyTile = void (*)(const PanelProduct&, const float*, Steps, float*, std::int64_t);

template <int vectors>
constexpr MultiplyTile tiles_by_rows[] = {multiply_tile<1, vectors>,
                                          multiply_tile<2, vectors>,
                                          multiply_tile<3, vectors>,
                                          multiply_tile<4, vectors>,
                                          multiply_tile<5, vectors>,
                                          multiply_tile<6, vectors>,
                                          multiply_tile<std::min(7, tile_rows), vectors>,
                                          multiply_tile<tile_rows, vectors>};

/// `rows` rows of the product from `first` on, whose part of `a` is given anew.
HWY_INLINE void multiply_rows(const PanelProduct& product, std::int64_t first, std::int64_t rows, const float* a,
                              Steps a_steps) {
    const std::int64_t columns = product.columns == 0 ? width : product.columns;
    float* const c = product.c + first * product.c_step;
    for (std::int64_t column = 0; column < columns; column += width) {
        (columns - column > lanes ? tiles_by_rows<2> : tiles_by_rows<1>)[rows - 1](product, a, a_steps, c + column,
                                                                                   column);
    }
}

void multiply_panels(const PanelProduct& product) {
    for (std::int64_t row = 0; row < product.rows;) {
        // Fewer than four rows cannot hide a multiply-add's latency, so the last two tiles are evened out.
        const std::int64_t left = product.rows - row;
        const std::int64_t rows = left <= tile_rows ? left : std::min<std::int64_t>(tile_rows, (left + 1) / 2);
        multiply_rows(product, row, rows, product.a + row * product.a_steps.row, product.a_steps);
        row += rows;
    }
}

/// Cuts rows of `columns` contiguous elements into strips of `strip_width`, which lie `strip_step` apart.
template <std::int64_t strip_width>
HWY_INLINE void cut_into_strips(float* strips, std::int64_t strip_step, const float* from, std::int64_t from_step,
                                std::int64_t rows, std::int64_t columns) {
    // The processor does not foresee short rows that are far apart.
    constexpr std::int64_t rows_ahead = 8;
    for (std::int64_t row = 0; row < rows; ++row, from += from_step) {
        for (std::int64_t column = 0; column < columns; column += line) {
            hwy::Prefetch(from + rows_ahead * from_step + column);
        }
        float* to = strips + row * strip_width;
        std::int64_t column = 0;
        for (; column + strip_width <= columns; column += strip_width, to += strip_step) {
            if constexpr (strip_width == width) {
                hn::StoreU(hn::LoadU(Tag(), from + column), Tag(), to);
                hn::StoreU(hn::LoadU(Tag(), from + column + lanes), Tag(), to + lanes);
            } else {
                std::memcpy(to, from + column, strip_width * sizeof(float));
            }
        }
        if (column == columns) continue;
        std::memset(to, 0, strip_width * sizeof(float));
        std::memcpy(to, from + column, (columns - column) * sizeof(float));
    }
}

void multiply_transposed(const PanelProduct& product, float* scratch) {
    cut_into_strips<tile_rows>(scratch, tile_rows * product.depth, product.a, product.a_steps.column, product.depth,
                               product.rows);
    for (std::int64_t row = 0; row < product.rows; row += tile_rows) {
        multiply_rows(product, row, std::min<std::int64_t>(tile_rows, product.rows - row),
                      scratch + row * product.depth, {1, tile_rows});
    }
}

/// Transposes eight contiguous columns into a panel, four rows at a time, and returns the number of rows done.
HWY_INLINE std::int64_t transpose_eight([[maybe_unused]] float* to, [[maybe_unused]] const float* from,
                                        [[maybe_unused]] std::int64_t step, [[maybe_unused]] std::int64_t depth) {
    std::int64_t row = 0;
#if HWY_TARGET <= HWY_AVX2
    const hn::Full256<float> d;
    const hn::Full128<float> half;
    for (; row + 4 <= depth; row += 4, from += 4, to += 4 * width) {
        const auto pair = [&](int column) HWY_ATTR {
            return hn::Combine(d, hn::LoadU(half, from + (column + 4) * step), hn::LoadU(half, from + column * step));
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

void pack_panels(float* panels, std::int64_t panel_step, const float* b, Steps steps, std::int64_t depth,
                 std::int64_t columns) {
    if (steps.column == 1) return cut_into_strips<width>(panels, panel_step, b, steps.row, depth, columns);
    if (columns % width != 0) std::fill_n(panels + columns / width * panel_step, depth * width, 0.0F);
    constexpr std::int64_t group = std::min<std::int64_t>(8, width);
    for (std::int64_t first = 0; first < columns; first += group) {
        float* to = panels + first / width * panel_step + first % width;
        const float* from = b + first * steps.column;
        const std::int64_t count = std::min(group, columns - first);
        std::int64_t row = count == 8 && steps.row == 1 ? transpose_eight(to, from, steps.column, depth) : 0;
        for (; row < depth; ++row) {
            for (std::int64_t column = 0; column < count; ++column) {
                to[row * width + column] = from[row * steps.row + column * steps.column];
            }
        }
    }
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
