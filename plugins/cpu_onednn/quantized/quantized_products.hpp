// Products with a quantised weight, in 16-bit integers.
#pragma once

#include <tenon/plugin/element.hpp>

#include <optional>

#include "runtime/threads.hpp"

namespace tenon::onednn {

inline constexpr std::int64_t group_size = 32;

/// Rows of x as integers below 2^14, with a power of two for each group. A group has its even elements first.
struct RoundedRows {
    std::int16_t* levels;
    float* scales;
    /// Both are `[tile][group][row of the tile]`.
    std::int64_t tile_rows;
};

/// `y[rows, columns] = x[rows, 32 groups] weight[columns, 32 groups]^T`. Steps are in elements.
struct QuantizedProduct {
    /// Of x and y.
    DType type;
    bool has_4_bits;
    std::int64_t groups;
    std::int64_t x_step;
    std::int64_t y_step;
    const void* x = nullptr;
    const std::uint8_t* codes = nullptr;
    const BFloat16* scales = nullptr;
    void* y = nullptr;
};

struct QuantizedKernels {
    /// The most that one call of `multiply_panel` takes.
    static constexpr std::int64_t panel_rows = 264;
    static constexpr std::int64_t panel_tile_rows = 6;
    std::int64_t panel_columns;

    void (*round)(const QuantizedProduct& product, Range rows, RoundedRows rounded);
    /// For a row or two, in tiles of one.
    void (*multiply_dots)(const QuantizedProduct& product, RoundedRows x, Range rows, Range columns);
    /// `rows` starts with a tile.
    void (*multiply_panel)(const QuantizedProduct& product, RoundedRows x, Range rows, Range columns);
};

/// Nothing below AVX2.
std::optional<QuantizedKernels> quantized_kernels();

}  // namespace tenon::onednn
