// Going through a dataset in batches: `for (auto [x, labels] : loader)`.
#pragma once

#include <tenon/data/collate.hpp>
#include <tenon/data/dataset.hpp>
#include <tenon/data/sampler.hpp>

#include <any>

namespace tenon::internal {
class BatchJob;
class Epoch;
struct LoaderState;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon::data {

/// Options of Loader.
struct LoaderOptions {
    std::int64_t batch_size = 1;
    /// Takes the samples in a new order each epoch.
    bool shuffle = false;
    /// Decides the order instead of `shuffle`.
    std::optional<Sampler> sampler = {};
    /// Leaves out a last batch that is short.
    bool drop_last = false;
    /// Threads that make batches ahead of the loop. With none, the loop makes each itself. The batches are the same.
    int num_workers = 0;
    /// The batches that may be ready or in the making, per worker.
    int prefetch_factor = 2;
    /// Decides the orders, and what the dataset and the collate function draw. If left out, it is drawn from the
    /// default generator.
    std::optional<std::uint64_t> seed = {};
    /// Where batches go; the current device if left out.
    std::optional<Device> device = {};
    /// Gives each rank of a distributed job its own part of a joint batch, of `batch_size` samples for each rank. All
    /// ranks must make the loader at the same point, and take rank 0's seed.
    bool shard = false;
    /// With `shard`, repeats samples to fill the last joint batch, so that all ranks take as many steps, of one size.
    /// Turn it off to see each sample exactly once, in a loop without collectives.
    bool equal_steps = true;
};

/// All that a loader needs to go on from where another was.
struct LoaderPosition {
    std::uint64_t seed = 0;
    /// Counted from 0.
    std::int64_t epoch = 0;
    /// The batches of that epoch that have been handed out.
    std::int64_t batch = 0;
    /// The samples in an epoch and in a joint batch, by which a position from a different loader is noticed.
    std::int64_t sample_count = 0;
    std::int64_t batch_size = 0;
    /// The samples before batch 0, in an epoch that a sharded loader has taken over with another joint batch size.
    std::int64_t shift = 0;

    bool operator==(const LoaderPosition& other) const = default;
};

/// The part of a Loader that does not depend on its dataset's type.
class LoaderBase {
public:
    /// The number of batches in an epoch.
    std::int64_t size() const;

    /// The epoch that is under way, or that comes next.
    std::int64_t epoch() const { return position().epoch; }

    /// Inside a loop, it lies after the batch at hand.
    LoaderPosition position() const;

    /// Makes the next loop go on from `position`. Without that, a loop after one that was left early starts a new
    /// epoch.
    void seek(const LoaderPosition& position);

    /// Throws if `seek` would.
    void check(const LoaderPosition& position) const;

    std::default_sentinel_t end() const { return {}; }

protected:
    using Job = internal::BatchJob;
    using Maker = std::function<std::any(Job&)>;

    /// One pass through the batches. Its workers end with it.
    class Cursor {
    public:
        Cursor(LoaderBase& loader, Maker make, bool reads_samples);
        Cursor(Cursor&& other) noexcept;
        ~Cursor();

        void operator++();
        bool operator==(std::default_sentinel_t) const { return !batch_.has_value(); }

    protected:
        const std::any& batch() const;

    private:
        std::unique_ptr<internal::Epoch> epoch_;
        std::any batch_;
    };

    LoaderBase(std::int64_t dataset_size, const LoaderOptions& options);
    LoaderBase(LoaderBase&&) noexcept = default;
    LoaderBase& operator=(LoaderBase&&) noexcept = default;
    ~LoaderBase() = default;

    static std::span<const std::int64_t> indices(const Job& job);
    static Device device(const Job& job);
    /// Calls `read` with each index, and the default generator seeded for that sample.
    static void for_each_sample(Job& job, const std::function<void(std::int64_t)>& read);

private:
    std::shared_ptr<internal::LoaderState> state_;
};

/// Batches of a dataset. Each loop over it is one epoch. Samples are read and collated with the CPU as the current
/// device and without gradients; then the batch's tensors go to the loader's device. What the dataset or `collate`
/// throws reaches the loop when that batch is due.
template <Dataset D, class Collate = DefaultCollate>
class Loader : public LoaderBase {
    static constexpr bool is_batched = BatchedDataset<D> && std::is_same_v<Collate, DefaultCollate>;

    struct Source {
        D dataset;
        Collate collate;
    };

    static auto make(const Source& source, Job& job) {
        if constexpr (is_batched) {
            return source.dataset.batch(indices(job), device(job));
        } else {
            std::vector<SampleOf<D>> samples;
            for_each_sample(job, [&](std::int64_t index) { samples.push_back(source.dataset[index]); });
            auto batch = source.collate(std::move(samples));
            internal::move_to(device(job), batch);
            return batch;
        }
    }

public:
    /// A position in one epoch.
    class Iterator : public Cursor {
    public:
        using Cursor::Cursor;

        auto operator*() const {
            return std::any_cast<decltype(make(std::declval<Source>(), std::declval<Job&>()))>(this->batch());
        }
    };

    /// `collate` turns a `std::vector` of samples into a batch of any type that can be copied. A struct's tensors are
    /// moved to the device only if it has a `to(Device)`.
    explicit Loader(D dataset, const LoaderOptions& options = {}, Collate collate = {})
        : LoaderBase(static_cast<std::int64_t>(dataset.size()), options),
          source_(std::make_shared<const Source>(Source{std::move(dataset), std::move(collate)})) {}

    const D& dataset() const { return source_->dataset; }

    Iterator begin() {
        return Iterator(*this, [source = source_](Job& job) { return std::any(make(*source, job)); }, !is_batched);
    }

private:
    std::shared_ptr<const Source> source_;
};

}  // namespace tenon::data
#pragma GCC visibility pop
