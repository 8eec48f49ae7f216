// The inner loops of our own f32 matrix products: any strided matrix times narrow panels that stay in the cache.
#pragma once

#include <cstdint>

#include "matrix_view.hpp"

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
    /// If not 0, `b` is a plain matrix instead, whose rows are this far apart and can be read in whole vectors.
    std::int64_t b_step = 0;
};

struct PanelKernel {
    /// Two vectors.
    std::int64_t width;
    void (*multiply)(const PanelProduct& product);
    /// The same for another `a`, whose columns are contiguous and far apart. It is first copied to `scratch`, which has
    /// room for its rows, rounded up to `whole_tile_rows`.
    void (*multiply_transposed)(const PanelProduct& product, const MatrixView& a, float* scratch);
    /// Writes `b[depth, columns]`, in f32 or 16 bits, as panels that are `panel_step` apart, padded with zeros.
    void (*pack)(float* panels, std::int64_t panel_step, const MatrixView& b, std::int64_t depth, std::int64_t columns);
};

PanelKernel panel_kernel();

}  // namespace tenon::onednn
