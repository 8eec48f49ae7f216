// The inner loop of layers whose weights are packed ahead: rows gathered from anywhere, times a panel that streams in
// from memory, with the layer's ending applied in registers.
#pragma once

#include <cstdint>
#include <span>

#include "matmul/ending.hpp"

namespace tenon::onednn {

/// Consecutive elements of a row, which start `offset` after the row itself.
struct Stretch {
    std::int64_t offset;
    std::int64_t length;
};

/// `c[rows, columns] = a[rows, depth] panel[depth, columns]`, plus the old `c` if it accumulates. Row `r` of `a` is the
/// stretches from `a + row_offsets[r]`. The panel's rows are padded to whole vectors. As much memory again after the
/// panel is prefetched, so panels should lie in the order of their use.
struct PackedProduct {
    std::int64_t rows;
    std::int64_t columns;
    const float* a;
    const std::int64_t* row_offsets;
    std::span<const Stretch> stretches;
    const float* panel;
    float* c;
    std::int64_t c_step;
    bool accumulates = false;
    Ending ending;
};

struct PackedKernel {
    /// The elements of a vector, and the most columns of a panel.
    std::int64_t lanes;
    std::int64_t width;
    void (*multiply)(const PackedProduct& product);
    /// Applies an ending to `count` elements, a whole number of vectors.
    void (*finish)(float* values, std::int64_t count, const Ending& ending);
};

/// The most rows that are multiplied at a time.
inline constexpr std::int64_t packed_tile_rows = 6;

PackedKernel packed_kernel();

}  // namespace tenon::onednn
