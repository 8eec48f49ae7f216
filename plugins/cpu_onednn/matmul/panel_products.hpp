// The inner loops of our own f32 matrix products: any strided matrix times narrow panels that stay in the cache.
#pragma once

#include <cstdint>

#include "simd/block_copy.hpp"
#include "simd/lookahead.hpp"

namespace tenon::onednn {

/// The widest panel of any instruction set.
inline constexpr std::int64_t widest_panel = 32;

/// A number of rows that fills whole tiles on every instruction set.
inline constexpr std::int64_t whole_tile_rows = 24;

/// `c[rows, columns] = a[rows, depth] b[depth, columns]`, plus the old `c` if it accumulates, plus a row of `bias`.
/// `b` is a run of panels, `[panel][depth][width]` without gaps, of which the last is padded.
struct PanelProduct {
    std::int64_t rows;
    std::int64_t depth;
    const float* a;
    Steps a_steps;
    const float* panel;
    float* c;
    std::int64_t c_step;
    bool accumulates;
    /// 0 stands for one whole panel.
    std::int64_t columns = 0;
    const float* bias = nullptr;
    Lookahead* lookahead = nullptr;
};

struct PanelKernel {
    /// Two vectors.
    std::int64_t width;
    void (*multiply)(const PanelProduct& product);
    /// The same for an `a` whose columns are contiguous and far apart, which is first copied to `scratch`. That has
    /// room for its rows, rounded up to `whole_tile_rows`.
    void (*multiply_transposed)(const PanelProduct& product, float* scratch);
    /// Writes `b[depth, columns]` as panels that are `panel_step` apart, padded with zeros.
    void (*pack)(float* panels, std::int64_t panel_step, const float* b, Steps steps, std::int64_t depth,
                 std::int64_t columns);
};

PanelKernel panel_kernel();

}  // namespace tenon::onednn
