// Looking up rows of a table.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Options of `embedding`.
struct EmbeddingOptions {
    /// A row that gets no gradient. A negative one counts from the end.
    std::optional<std::int64_t> padding_idx = {};
    /// The rows that are looked up are first shortened to this norm, in the weight itself.
    std::optional<double> max_norm = {};
    double norm_type = 2;
    /// Divides a row's gradient by how often the row was looked up.
    bool scale_grad_by_freq = false;
};

/// The row of `weight`, `[count, width]`, for each of the i64 or i32 indices in `input`: `[input's shape..., width]`.
/// On a GPU, an index out of range is reported by the next synchronisation.
Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options = {});

/// How `embedding_bag` combines a bag's rows. An empty bag gives zeros.
enum class BagMode { sum, mean, max };

/// Options of `embedding_bag`.
struct EmbeddingBagFuncOptions {
    /// For a vector of indices, where each bag starts: ascending, from 0.
    Tensor offsets = {};
    BagMode mode = BagMode::mean;
    /// A factor for each index, in the mode `sum`.
    Tensor per_sample_weights = {};
    /// Whether `offsets` ends with where the last bag stops.
    bool include_last_offset = false;
    /// This row counts for no bag.
    std::optional<std::int64_t> padding_idx = {};
};

/// One row for each bag of indices, which are `[bags, n]`, or a vector with `offsets`.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const EmbeddingBagFuncOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
