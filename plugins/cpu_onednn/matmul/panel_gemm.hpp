// Our own f32 matrix product, on one thread.
#pragma once

#include <functional>
#include <span>

#include "gemm.hpp"
#include "matrix_view.hpp"

namespace tenon::onednn {

/// Told of each block of a result as soon as that is complete.
using FinishedBlock = std::function<void(Range rows, Range columns)>;

/// Writes a block of a matrix that is nowhere in memory, row-major and without gaps.
using GatherBlock = std::function<void(float* to, Range rows, Range columns)>;

struct GemmExtras {
    /// Contiguous, and added to each row.
    const float* bias = nullptr;
    FinishedBlock finished;
    /// Either stands in for that operand and its layout.
    GatherBlock gather_a;
    GatherBlock gather_b;
    /// What `finished` reads or writes beside the result, which is fetched for it.
    std::span<const MatrixView> beside;
};

/// Whether `b` is used by so few rows that `panel_gemm` reads it in place, as dot products.
bool is_better_unpacked(const Gemm& gemm);

void panel_gemm(const Gemm& gemm, const void* a, const void* b, float* c, const GemmExtras& extras = {});

}  // namespace tenon::onednn
