// A strided matrix in whichever dtype it lies.
#pragma once

#include <tenon/plugin/dtype.hpp>

#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"
#include "simd/lookahead.hpp"

namespace tenon::onednn {

struct MatrixView {
    const void* data = nullptr;
    Steps steps;
    DType type = DType::f32;

    /// The matrix that starts at that element.
    MatrixView from(std::int64_t row, std::int64_t column) const {
        return {static_cast<const std::byte*>(data) + bytes(row * steps.row + column * steps.column), steps, type};
    }

    /// The memory of a part, to be fetched. One of the steps is 1. There is none if the matrix is nowhere.
    StridedRows memory_of(Range rows, Range columns) const {
        if (data == nullptr) return {};
        const auto* first = static_cast<const float*>(from(rows.begin, columns.begin).data);
        const auto floats = [&](std::int64_t count) { return divide_up(bytes(count), sizeof(float)); };
        return steps.column == 1 ? StridedRows{first, floats(columns.size()), rows.size(), floats(steps.row)}
                                 : StridedRows{first, floats(rows.size()), columns.size(), floats(steps.column)};
    }

private:
    std::int64_t bytes(std::int64_t count) const { return count * static_cast<std::int64_t>(size_of(type)); }
};

/// Copies between matrices whose rows are contiguous. One is in f32, and the other too or in 16 bits.
void convert_rows(const MatrixView& to, const MatrixView& from, std::int64_t rows, std::int64_t columns);

}  // namespace tenon::onednn
