#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/data/loader.hpp>

#include "backends/backend.hpp"
#include "distributed/world.hpp"
#include "draws.hpp"
#include "ops/random/generator_scope.hpp"
#include "prefetcher.hpp"
#include "process/serial_scope.hpp"

namespace tenon::internal {
namespace {

enum class Purpose { order, sample, batch };

/// A stream of its own for each use, so that no draw depends on what was drawn before it, or on which thread.
Generator::State stream_for(Purpose purpose, const data::LoaderPosition& start, std::int64_t number = 0) {
    const auto words = plugin::philox(start.seed, start.epoch, number * 3 + static_cast<int>(purpose));
    return {.seed = std::uint64_t{words[1]} << 32 | words[0]};
}

}  // namespace

struct LoaderState {
    data::LoaderOptions options;
    Device device;
    std::int64_t dataset_size;
    /// The rank and the number of ranks; 0 and 1 without sharding.
    std::int64_t part;
    std::int64_t part_count;
    data::LoaderPosition position;
    /// The loop that moves `position`, which is the latest since any `seek`. It may have ended, and is only compared.
    const Epoch* leader = nullptr;

    /// This rank's places in the epoch's order, for one batch. They may lie past its end, and then wrap around.
    std::pair<std::int64_t, std::int64_t> places_of(std::int64_t batch, std::int64_t shift) const {
        const std::int64_t first = shift + batch * position.batch_size;
        std::int64_t size = std::min(position.batch_size, position.sample_count - first);
        if (options.equal_steps) size += (part_count - size % part_count) % part_count;
        const auto start_of = [&](std::int64_t rank) {
            return first + rank * (size / part_count) + std::min(rank, size % part_count);
        };
        return {start_of(part), start_of(part + 1)};
    }

    std::int64_t batch_count(std::int64_t shift) const {
        const std::int64_t whole = (position.sample_count - shift) / position.batch_size;
        const auto [first, stop] = places_of(whole, shift);
        return whole + (!options.drop_last && stop > first ? 1 : 0);
    }
};

class BatchJob {
public:
    data::LoaderPosition start;
    /// Among the batches of all ranks.
    std::int64_t number;
    std::int64_t first_place;
    std::span<const std::int64_t> indices;
    Device device;
    Generator generator;
};

class Epoch {
public:
    Epoch(std::shared_ptr<LoaderState> loader, std::function<std::any(BatchJob&)> make, bool reads_samples)
        : loader_(std::move(loader)), make_(std::move(make)), start_(loader_->position) {
        if (loader_->leader != nullptr && start_.batch > 0) {
            ++start_.epoch;
            start_.shift = 0;
            start_.batch = 0;
        }
        next_ = start_.batch;
        stop_ = loader_->batch_count(start_.shift);
        order_ = draw_order();
        for (std::int64_t at = 0; at + 1 < loader_->part_count && !order_.empty(); ++at) order_.push_back(order_[at]);
        // Scopes belong to a thread, so those that matter are opened again wherever a batch is made.
        outer_backend_ = Backend::current().selection();
        inner_backend_ = reads_samples ? Backend::on(Device::cpu()).selection() : outer_backend_;
        if (const data::LoaderOptions& options = loader_->options; options.num_workers > 0) {
            prefetcher_.emplace([this](std::int64_t number) { return make_batch(number); }, next_, stop_,
                                options.num_workers, std::int64_t{options.num_workers} * options.prefetch_factor);
        }
        loader_->leader = this;
        report(start_.epoch, next_);
    }

    /// The next batch, or nothing after the last.
    std::any advance() {
        if (next_ == stop_) {
            report(start_.epoch + 1, 0);
            return {};
        }
        const std::int64_t number = next_++;
        std::any batch = prefetcher_ ? prefetcher_->take() : make_batch(number);
        report(start_.epoch, next_);
        return batch;
    }

private:
    void report(std::int64_t epoch, std::int64_t batch) {
        if (loader_->leader != this) return;
        loader_->position.epoch = epoch;
        loader_->position.batch = batch;
        loader_->position.shift = epoch == start_.epoch ? start_.shift : 0;
    }

    std::vector<std::int64_t> draw_order() const {
        const data::LoaderOptions& options = loader_->options;
        Generator generator(stream_for(Purpose::order, start_).seed);
        if (options.shuffle) return Draws(generator).permutation(start_.sample_count);
        std::vector<std::int64_t> order(start_.sample_count);
        std::iota(order.begin(), order.end(), 0);
        if (!options.sampler) return order;

        order = options.sampler->order(generator, start_.batch_size);
        if (order.size() != start_.sample_count)
            fail("Loader: the sampler gave ", order.size(), " indices, but its epoch_size is ", start_.sample_count);
        named("Loader: the sampler", [&] {
            for (const std::int64_t index : order) check_index(index, loader_->dataset_size);
        });
        return order;
    }

    std::any make_batch(std::int64_t batch) const {
        const auto [first, stop] = loader_->places_of(batch, start_.shift);
        const std::int64_t number = batch * loader_->part_count + loader_->part;
        BatchJob job{start_,          number,
                     first,           std::span(order_).subspan(first, stop - first),
                     loader_->device, Generator(stream_for(Purpose::batch, start_, number).seed)};
        const BackendScope outer(outer_backend_);
        const BackendScope inner(inner_backend_);
        const GeneratorScope randomness(job.generator);
        const NoGrad no_grad;
        const Autocast full_precision(std::nullopt);
        // A team of threads for each worker would fight the training step for the cores.
        const SerialScope serial;
        return make_(job);
    }

    std::shared_ptr<LoaderState> loader_;
    std::function<std::any(BatchJob&)> make_;
    data::LoaderPosition start_;
    std::int64_t next_ = 0;
    std::int64_t stop_ = 0;
    std::vector<std::int64_t> order_;
    std::string outer_backend_;
    std::string inner_backend_;
    /// Last, so that the workers end before what they read does.
    std::optional<Prefetcher> prefetcher_;
};

}  // namespace tenon::internal

namespace tenon::data {
namespace {

constexpr int most_workers = 1024;

void check_options(const LoaderOptions& options, std::int64_t dataset_size) {
    if (dataset_size < 0) fail("the dataset's size is ", dataset_size);
    if (options.batch_size < 1) fail("batch_size is ", options.batch_size);
    if (options.num_workers < 0 || options.num_workers > most_workers)
        fail("num_workers is ", options.num_workers, ", not from 0 to ", most_workers);
    if (options.prefetch_factor < 1) fail("prefetch_factor is ", options.prefetch_factor);
    if (!options.sampler) return;
    if (options.shuffle) fail("shuffle and sampler both decide the order; give one");
    if (!options.sampler->order) fail("the sampler has no order function");
    if (options.sampler->epoch_size < 0) fail("the sampler's epoch_size is ", options.sampler->epoch_size);
    if (options.sampler->dataset_size.value_or(dataset_size) != dataset_size)
        fail("the sampler is for ", *options.sampler->dataset_size, " samples, but the dataset has ", dataset_size);
}

/// Ranks cut up one order, so they need one seed, and the same sizes.
std::uint64_t shared_seed(std::uint64_t own, const LoaderOptions& options, std::int64_t samples) {
    const std::string call = text_of("a Loader of ", samples, options.shuffle ? " shuffled" : "", " samples in ",
                                     options.drop_last ? "whole " : "", "batches of ", options.batch_size);
    return named("Loader", [&] { return internal::from_first_rank({static_cast<std::int64_t>(own)}, call)[0]; });
}

/// The same point in the epoch, counted in this loader's batches.
LoaderPosition adapted(LoaderPosition position, const internal::LoaderState& loader) {
    const LoaderPosition& own = loader.position;
    std::int64_t taken = 0;
    const bool is_valid = position.batch >= 0 && position.batch_size > 0 && position.shift >= 0 &&
                          !__builtin_mul_overflow(position.batch, position.batch_size, &taken) &&
                          !__builtin_add_overflow(taken, position.shift, &taken);
    const bool is_alike =
        is_valid && position.batch_size == own.batch_size && position.batch <= loader.batch_count(position.shift);
    if (!loader.options.shard || !is_valid || position.sample_count != own.sample_count || is_alike ||
        taken - position.batch_size >= own.sample_count) {
        return position;
    }
    taken = std::min(taken, own.sample_count);  // the last batch may have been short
    position.batch_size = own.batch_size;
    position.batch = taken / own.batch_size;
    position.shift = taken % own.batch_size;
    return position;
}

}  // namespace

LoaderBase::LoaderBase(std::int64_t dataset_size, const LoaderOptions& options) {
    named("Loader", [&] { check_options(options, dataset_size); });
    const std::int64_t samples = options.sampler ? options.sampler->epoch_size : dataset_size;
    const internal::World world = options.shard ? internal::world() : internal::World();
    if (options.batch_size > INT64_MAX / world.size) fail("Loader: batch_size is ", options.batch_size);
    std::uint64_t seed = options.seed ? *options.seed : internal::Draws(default_generator()).below(INT64_MAX);
    if (world.is_launched) seed = shared_seed(seed, options, samples);
    state_ = std::make_shared<internal::LoaderState>(internal::LoaderState{
        .options = options,
        .device = options.device ? *options.device : current_device(),
        .dataset_size = dataset_size,
        .part = world.rank,
        .part_count = world.size,
        .position = {.seed = seed, .sample_count = samples, .batch_size = options.batch_size * world.size}});
}

std::int64_t LoaderBase::size() const {
    return state_->batch_count(state_->position.shift);
}

LoaderPosition LoaderBase::position() const {
    return state_->position;
}

void LoaderBase::check(const LoaderPosition& given) const {
    const LoaderPosition position = adapted(given, *state_);
    const LoaderPosition& own = state_->position;
    // Between two epochs, the dataset may grow or the batch size change.
    const bool has_begun = position.batch > 0 || position.shift > 0;
    if (has_begun && (position.sample_count != own.sample_count || position.batch_size != own.batch_size)) {
        fail("Loader: the position is in the middle of ", position.sample_count, " samples in batches of ",
             position.batch_size, ", but this loader has ", own.sample_count, " in batches of ", own.batch_size);
    }
    if (position.shift < 0 || position.shift > std::min(own.batch_size - 1, own.sample_count))
        fail("Loader: an epoch's batches cannot start at sample ", position.shift);
    const std::int64_t count = state_->batch_count(position.shift);
    if (position.epoch < 0 || position.epoch > INT64_MAX / 2 || position.batch < 0 || position.batch > count) {
        fail("Loader: there is no batch ", position.batch, " of epoch ", position.epoch, "; an epoch has ", count,
             " batches");
    }
}

void LoaderBase::seek(const LoaderPosition& given) {
    check(given);
    const LoaderPosition position = adapted(given, *state_);
    state_->position.shift = position.shift;
    state_->position.seed = position.seed;
    state_->position.epoch = position.epoch;
    state_->position.batch = position.batch;
    state_->leader = nullptr;
}

std::span<const std::int64_t> LoaderBase::indices(const Job& job) {
    return job.indices;
}

Device LoaderBase::device(const Job& job) {
    return job.device;
}

void LoaderBase::for_each_sample(Job& job, const std::function<void(std::int64_t)>& read) {
    using internal::Purpose;
    // By its place in the epoch and not by its index, so that a sample that is drawn twice is augmented in two ways.
    std::int64_t place = job.first_place;
    for (const std::int64_t index : job.indices) {
        job.generator.set_state(internal::stream_for(Purpose::sample, job.start, place++));
        read(index);
    }
    job.generator.set_state(internal::stream_for(Purpose::batch, job.start, job.number));
}

LoaderBase::Cursor::Cursor(LoaderBase& loader, Maker make, bool reads_samples)
    : epoch_(std::make_unique<internal::Epoch>(loader.state_, std::move(make), reads_samples)),
      batch_(epoch_->advance()) {}

LoaderBase::Cursor::Cursor(Cursor&& other) noexcept = default;
LoaderBase::Cursor::~Cursor() = default;

void LoaderBase::Cursor::operator++() {
    batch_ = epoch_->advance();
}

const std::any& LoaderBase::Cursor::batch() const {
    if (!batch_.has_value()) fail("Loader: the epoch has no more batches");
    return batch_;
}

}  // namespace tenon::data
