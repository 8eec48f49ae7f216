// Looking up rows of a table.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `embedding`.
struct EmbeddingOptions {
    /// A row that gets no gradient. A negative one counts from the end.
    std::optional<std::int64_t> padding_idx = {};
};

/// The row of `weight`, `[count, width]`, for each of the i64 or i32 indices in `input`: `[input's shape..., width]`.
/// On a GPU, an index out of range is reported by the next synchronisation.
Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
