// Samplers decide which samples make up an epoch, and in which order.
#pragma once

#include <tenon/ops/random.hpp>

#include <functional>

#pragma GCC visibility push(default)
namespace tenon::data {

/// A rule for the order of an epoch, which the loader cuts into batches.
struct Sampler {
    /// How many samples an epoch has.
    std::int64_t epoch_size = 0;
    /// Their indices. It must draw from `generator` alone, which the loader seeds for each epoch.
    std::function<std::vector<std::int64_t>(Generator& generator, std::int64_t batch_size)> order = {};
    /// If given, the loader refuses a dataset of another size.
    std::optional<std::int64_t> dataset_size = {};
};

/// Options of `weighted_sampler`.
struct WeightedSamplerOptions {
    /// The samples in an epoch; as many as there are weights if left out.
    std::optional<std::int64_t> num_samples = {};
    bool replacement = true;
};

/// Draws each sample with a probability in proportion to its weight. There is one weight per sample, not per class.
Sampler weighted_sampler(std::vector<double> weights, const WeightedSamplerOptions& options = {});

/// Puts samples of similar length in one batch, so that they need little padding. Each epoch shuffles the samples,
/// sorts each run of `batches_per_bucket` batches by length, and shuffles the batches.
Sampler bucket_sampler(std::vector<std::int64_t> lengths, std::int64_t batches_per_bucket = 100);

}  // namespace tenon::data
#pragma GCC visibility pop
