// The inner loops of `integer_matmul`.
#pragma once

#include <cstdint>

#include "simd/block_copy.hpp"

namespace tenon::onednn {

/// Bytes, and a zero point for each *line*: a row of the left matrix, or a column of the right one.
struct ByteLines {
    const std::uint8_t* elements;
    /// From one line to the next, and along one.
    Steps steps;
    const std::uint8_t* zeros;
    std::int64_t zero_step;
    bool is_signed;

    ByteLines from(std::int64_t line, std::int64_t depth) const {
        return {elements + line * steps.row + depth * steps.column, steps, zeros + line * zero_step, zero_step,
                is_signed};
    }
};

/// `c[rows, columns]` becomes the product of `a` and `b`, or has it added.
struct IntegerBlock {
    static constexpr std::int64_t most_rows = 132;
    static constexpr std::int64_t most_depth = 512;
    static constexpr std::int64_t columns_at_once = 64;

    /// The operands as the loops read them, with up to two bytes for an element.
    struct Scratch {
        alignas(64) std::byte a[2 * most_rows * most_depth];
        alignas(64) std::int32_t b[columns_at_once * most_depth / 2];
    };

    std::int64_t rows;
    std::int64_t columns;
    std::int64_t depth;
    ByteLines a;
    ByteLines b;
    std::int32_t* c;
    std::int64_t c_step;
    bool accumulates;
};

void multiply_integers(const IntegerBlock& block, IntegerBlock::Scratch& scratch);

}  // namespace tenon::onednn
