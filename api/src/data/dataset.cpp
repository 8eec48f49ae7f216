#include <tenon/data/dataset.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/indexing.hpp>

#include <cmath>

#include "draws.hpp"

namespace tenon::internal {
namespace {

/// As in PyTorch, fractions are rounded down, and what is left over is dealt out from the first part on.
std::vector<std::int64_t> part_sizes(std::int64_t size, const std::vector<double>& shares, bool are_counts) {
    const double whole = are_counts ? static_cast<double>(size) : 1;
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    if (shares.empty() || !(std::abs(total - whole) <= 1e-6))
        fail("random_split: the ", are_counts ? "counts" : "fractions", " add up to ", total, ", not ", whole);
    std::vector<std::int64_t> sizes;
    std::int64_t left = size;
    for (const double share : shares) {
        if (share < 0) fail("random_split: a share is ", share);
        sizes.push_back(std::min(left, static_cast<std::int64_t>(are_counts ? share : share * size)));
        left -= sizes.back();
    }
    for (std::int64_t at = 0; at < left; ++at) ++sizes[at % sizes.size()];
    return sizes;
}

}  // namespace

void check_index(std::int64_t index, std::int64_t size) {
    if (index < 0 || index >= size) fail("there is no sample ", index, " in a dataset of ", size);
}

Tensor take_samples(const Tensor& tensor, std::span<const std::int64_t> samples, Device device) {
    const std::int64_t size = tensor.size(0);
    for (const std::int64_t index : samples) check_index(index, size);
    if (!tensor.device().is_cpu() || !tensor.is_contiguous() || tensor.numel() == 0)
        return index_select(tensor.detach(), 0, tenon::tensor(samples, {.device = tensor.device()})).to(device);

    // Plain copies, so that a program on a GPU needs no fast CPU plugin.
    Shape shape = tensor.shape();
    shape[0] = static_cast<std::int64_t>(samples.size());
    const Tensor batch = empty(shape, {.dtype = tensor.dtype(), .device = Device::cpu()});
    const std::size_t row_bytes = tensor.numel() / size * size_of(tensor.dtype());
    const auto* rows = static_cast<const std::byte*>(tensor.array().own_address());
    auto* target = static_cast<std::byte*>(batch.array().own_address());
    for (const std::int64_t index : samples) target = std::copy_n(rows + index * row_bytes, row_bytes, target);
    return batch.to(device);
}

std::int64_t sample_count(List<Tensor> tensors) {
    if (tensors.empty()) fail("TensorDataset: there are no tensors");
    for (const Tensor& tensor : tensors) {
        if (tensor.dim() == 0 || tensor.size(0) != tensors[0].size(0)) {
            fail("TensorDataset: shapes ", tensors[0].shape(), " and ", tensor.shape(),
                 " do not start with one number of samples");
        }
    }
    return tensors[0].size(0);
}

std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size, const std::vector<double>& shares,
                                                     bool are_counts, std::uint64_t seed) {
    Generator generator(seed);
    const std::vector<std::int64_t> order = internal::Draws(generator).permutation(size);
    std::vector<std::vector<std::int64_t>> parts;
    auto next = order.begin();
    for (const std::int64_t count : part_sizes(size, shares, are_counts)) {
        parts.emplace_back(next, next + count);
        next += count;
    }
    return parts;
}

}  // namespace tenon::internal
