// Reductions of a two-dimensional block into running totals.
#pragma once

#include <tenon/plugin/dtype.hpp>

namespace tenon::onednn {

enum class Reduction { sum, prod, max, min, argmax, argmin };

/// Rows of contiguous f32, f64 or i64 values.
struct Block {
    const void* data = nullptr;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::int64_t row_step = 0;
    /// What argmax and argmin report for the first element along the reduced axis.
    std::int64_t first_position = 0;
};

inline constexpr std::int64_t most_totals = 2048;

/// Running results: f64 for floating values, else i64. Only argmax and argmin keep positions, and as they replace a
/// total only by a better one, they must see the blocks in order.
struct Totals {
    void* values;
    std::int64_t* positions;
};

using ReduceBlock = void (*)(const Block& block, Totals totals);

/// Reduces each row, of which there are at most `most_totals`, into a total.
ReduceBlock row_reducer(Reduction kind, DType type);

/// Reduces each column, of which there are at most `most_totals`, into a total.
ReduceBlock column_reducer(Reduction kind, DType type);

}  // namespace tenon::onednn
