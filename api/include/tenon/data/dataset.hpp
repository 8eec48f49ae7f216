// Datasets, and making new ones out of them.
#pragma once

#include <tenon/tensor.hpp>

#include <array>
#include <tuple>

#pragma GCC visibility push(default)
namespace tenon::internal {

/// Throws unless `index` is that of one of `size` samples.
void check_index(std::int64_t index, std::int64_t size);

/// The rows `samples` of `tensor`, on `device`.
Tensor take_samples(const Tensor& tensor, std::span<const std::int64_t> samples, Device device);

/// The length that the first axes of all `tensors` share. Throws if they differ.
std::int64_t sample_count(List<Tensor> tensors);

/// The numbers below `size`, dealt out at random by `shares`: counts that add up to `size`, or fractions that add up
/// to 1.
std::vector<std::vector<std::int64_t>> split_indices(std::int64_t size, const std::vector<double>& shares,
                                                     bool are_counts, std::uint64_t seed);

}  // namespace tenon::internal

namespace tenon::data {

/// Anything with `size()` and a const `operator[]`, such as a `std::vector`. Workers call the latter at the same time.
template <class D>
concept Dataset = requires(const D& dataset, std::int64_t index) {
    static_cast<std::int64_t>(dataset.size());
    dataset[index];
};

/// A dataset that also has a faster way to a whole batch, which a loader without a collate function takes.
template <class D>
concept BatchedDataset = Dataset<D> && requires(const D& dataset, std::span<const std::int64_t> indices,
                                                Device device) { dataset.batch(indices, device); };

/// What a dataset's `operator[]` gives.
template <Dataset D>
using SampleOf = std::decay_t<decltype(std::declval<const D&>()[0])>;

/// Tensors whose first axis numbers the samples. They may live on any device.
template <std::size_t Count>
class TensorDataset {
public:
    using Batch = std::array<Tensor, Count>;

    template <std::derived_from<Tensor>... Each>
    explicit TensorDataset(const Each&... tensors) : tensors_{tensors...}, size_(internal::sample_count(tensors_)) {}

    std::int64_t size() const { return size_; }

    /// Views, so a write to a sample changes the dataset.
    Batch operator[](std::int64_t index) const {
        internal::check_index(index, size_);
        Batch result;
        for (std::size_t at = 0; at < Count; ++at) result[at] = tensors_[at].select(0, index);
        return result;
    }

    Batch batch(std::span<const std::int64_t> samples, Device device) const {
        Batch result;
        for (std::size_t at = 0; at < Count; ++at) result[at] = internal::take_samples(tensors_[at], samples, device);
        return result;
    }

private:
    Batch tensors_;
    std::int64_t size_;
};

template <std::derived_from<Tensor>... Each>
TensorDataset(const Each&...) -> TensorDataset<sizeof...(Each)>;

/// Chosen samples of a dataset, which several subsets may share.
template <Dataset D>
class Subset {
public:
    Subset(D whole, std::vector<std::int64_t> indices)
        : Subset(std::make_shared<const D>(std::move(whole)), std::move(indices)) {}

    Subset(std::shared_ptr<const D> whole, std::vector<std::int64_t> indices)
        : whole_(std::move(whole)), indices_(std::move(indices)) {
        for (const std::int64_t index : indices_)
            internal::check_index(index, static_cast<std::int64_t>(whole_->size()));
    }

    std::int64_t size() const { return static_cast<std::int64_t>(indices_.size()); }

    /// Where each sample lies in the whole dataset.
    const std::vector<std::int64_t>& indices() const { return indices_; }

    SampleOf<D> operator[](std::int64_t index) const { return (*whole_)[in_whole(index)]; }

    auto batch(std::span<const std::int64_t> samples, Device device) const
        requires BatchedDataset<D>
    {
        std::vector<std::int64_t> places(samples.begin(), samples.end());
        for (std::int64_t& place : places) place = in_whole(place);
        return whole_->batch(places, device);
    }

private:
    std::int64_t in_whole(std::int64_t index) const {
        internal::check_index(index, size());
        return indices_[index];
    }

    std::shared_ptr<const D> whole_;
    std::vector<std::int64_t> indices_;
};

/// Disjoint subsets of the given fractions or counts: `auto [training, validation] = random_split(all, {0.9, 0.1}, 7)`.
template <Dataset D, class Share, std::size_t Count>
std::array<Subset<D>, Count> random_split(D dataset, const Share (&shares)[Count], std::uint64_t seed) {
    const auto whole = std::make_shared<const D>(std::move(dataset));
    auto parts = internal::split_indices(static_cast<std::int64_t>(whole->size()),
                                         std::vector<double>(shares, shares + Count), std::is_integral_v<Share>, seed);
    return [&]<std::size_t... At>(std::index_sequence<At...>) {
        return std::array<Subset<D>, Count>{Subset<D>(whole, std::move(parts[At]))...};
    }(std::make_index_sequence<Count>());
}

/// The result of `transform`.
template <Dataset D, class Function>
class Transformed {
public:
    Transformed(D dataset, Function function) : dataset_(std::move(dataset)), function_(std::move(function)) {}

    std::int64_t size() const { return static_cast<std::int64_t>(dataset_.size()); }

    auto operator[](std::int64_t index) const {
        if constexpr (std::is_invocable_v<const Function&, SampleOf<D>>) {
            return function_(dataset_[index]);
        } else {
            return std::apply(function_, dataset_[index]);
        }
    }

private:
    D dataset_;
    Function function_;
};

/// A dataset that passes each sample through `function` when it is read. The parts of a pair, tuple or array may be
/// taken as separate arguments.
template <Dataset D, class Function>
Transformed<D, Function> transform(D dataset, Function function) {
    return {std::move(dataset), std::move(function)};
}

}  // namespace tenon::data
#pragma GCC visibility pop
