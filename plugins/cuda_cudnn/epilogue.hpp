// What the libraries can do to an op's result before they store it.
#pragma once

#include <optional>

#include "runtime/timing.hpp"

namespace tenon::cudnn {

/// An op, alone or at the start of a region, whose one output is `relu(result + addend)` or a part of that. The output
/// of a 16-bit matmul may be f32, and the result is then not rounded on the way.
struct Fusion {
    /// What the kernel was asked, and the op within it.
    Problem whole;
    Problem op;
    /// For each of the op's inputs, its number in `whole`.
    Dims inputs;
    /// The input of `whole` that is added. It is laid out like the output.
    std::optional<int> addend;
    bool has_relu = false;

    static Fusion alone(const Problem& problem) { return {problem, problem, {0, 1, 2}}; }
};

/// As `fastest`, but declines a relu that does not pass NaN and infinity on, which the libraries do not promise.
std::unique_ptr<Plan> fastest_fusion(const Fusion& fusion, int limit, const Propose& propose,
                                     const Judge& is_right = {});

}  // namespace tenon::cudnn
