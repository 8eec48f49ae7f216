// How one product is cut into a block for each thread.
#pragma once

#include "panel_gemm.hpp"

namespace tenon::onednn {

struct ThreadGrid {
    struct Block {
        Range rows;
        Range columns;
        Range depth;
        /// Which part of the depth that is. The sums of all but the first are kept apart, and added afterwards.
        std::int64_t layer;
    };

    static constexpr std::int64_t column_multiple = 16;

    std::int64_t row_parts = 1;
    std::int64_t column_parts = 1;
    std::int64_t layers = 1;

    /// The grid of `count` blocks in which each moves the fewest elements.
    static ThreadGrid of(const Gemm& gemm, std::int64_t count, bool may_have_layers);

    std::int64_t count() const { return row_parts * column_parts * layers; }

    Block block(const Gemm& gemm, std::int64_t index) const {
        const std::int64_t layer = index / (row_parts * column_parts);
        return {share(gemm.m, index / column_parts % row_parts, row_parts),
                share(gemm.n, index % column_parts, column_parts, column_multiple), share(gemm.k, layer, layers),
                layer};
    }

    /// The later layers' sums are dense f32 matrices, one after another in memory `apart`.
    std::int64_t floats_apart(const Gemm& gemm) const { return (layers - 1) * gemm.m * gemm.n; }
    static float* sums_of(const Gemm& gemm, std::int64_t layer, float* apart) {
        return apart + (layer - 1) * gemm.m * gemm.n;
    }
    void add_layers(const Gemm& gemm, Range rows, float* apart, float* c) const;
};

/// One block of an f32 product, by `panel_gemm`. The operands and the bias are those of the whole, and one that is
/// gathered is null.
void multiply_block(Gemm gemm, const ThreadGrid::Block& block, const float* a, const float* b, float* c,
                    GemmExtras extras = {});

}  // namespace tenon::onednn
