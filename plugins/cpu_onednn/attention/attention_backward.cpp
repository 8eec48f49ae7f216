// The gradients of attention in tiles, bound by the FMA units. The probabilities come back from the logsumexp. Threads
// share the tiles of queries, and each sums the gradients of a head's keys and values for itself. Where several have
// shared a head, the first of them adds up their sums afterwards, so none depends on timing.
#include <utility>

#include "attention_tiles.hpp"

namespace tenon::onednn::attention {
namespace {

using namespace plugin;

/// The gradients of all keys and values of one head.
struct HeadSums {
    HeadSums(const Attention& attention, Scratch& scratch)
        : keys(scratch.take(attention.key.rows(), attention.key.columns())),
          values(scratch.take(attention.value.rows(), attention.value.columns())) {}

    Block keys;
    Block values;
};

struct BackwardMemory {
    BackwardMemory(const Attention& attention, Scratch& scratch)
        : walker(attention, 5, scratch),
          grad_rows(scratch.take(tile_queries, attention.value.columns())),
          grad_columns(scratch.take(attention.value.columns(), tile_queries)),
          results(scratch.take(tile_queries, attention.value.columns())),
          derivatives(scratch.take(tile_keys, tile_queries)),
          query_sums(scratch.take(attention.query.columns(), tile_queries)),
          own(attention, scratch),
          joined(attention, scratch) {}

    TileWalker walker;
    Block grad_rows, grad_columns, results, derivatives, query_sums;
    /// For a head that this thread has begun, and for one that an earlier thread has.
    HeadSums own, joined;
    float logsumexps[tile_queries]{};
    /// The mean of a query's derivatives under its probabilities, which equals its gradient times its result.
    float mean_derivatives[tile_queries]{};
};

class BackwardPlan : public Plan {
public:
    explicit BackwardPlan(const Problem& problem)
        : attention_(problem),
          result_(Heads::input(problem, result_in)),
          logsumexp_(Heads::input(problem, logsumexp_in)),
          grad_(Heads::input(problem, grad_in)),
          query_grad_(Heads::output(problem, query_in)),
          key_grad_(Heads::output(problem, key_in)),
          value_grad_(Heads::output(problem, value_in)),
          workers_(std::min({std::int64_t{attention_.threads}, attention_.task_count(),
                             most_workers_per_head * attention_.head_count})) {
        if (problem.has_output(mask_in)) mask_grad_ = Heads::output(problem, mask_in);
        Scratch counted;
        const BackwardMemory memory(attention_, counted);
        floats_per_worker_ = counted.size();
        for (int part = 0; part < workers_; ++part) shares_heads_ |= tasks_of(part).begin % attention_.query_tiles != 0;
    }

    std::size_t workspace_size() const override { return workers_ * floats_per_worker_ * sizeof(float); }

    void run(const Launch& launch) const override {
        parallel(attention_.threads, [&](int part) {
            if (part < workers_) run_tasks(launch, part);
        });
        if (shares_heads_)
            parallel(attention_.threads, [&](int part) {
                if (part < workers_) finish_last_head(launch, part);
            });
    }

private:
    /// Each needs memory for the sums of all keys.
    static constexpr std::int64_t most_workers_per_head = 4;

    Range tasks_of(std::int64_t part) const { return share(attention_.task_count(), part, workers_); }

    BackwardMemory memory_of(const Launch& launch, std::int64_t part) const {
        Scratch scratch(launch.workspace<float>() + part * floats_per_worker_);
        return {attention_, scratch};
    }

    void run_tasks(const Launch& launch, int part) const {
        BackwardMemory memory = memory_of(launch, part);
        const Range tasks = tasks_of(part);
        for (std::int64_t task = tasks.begin; task < tasks.end;) {
            const std::int64_t head = task / attention_.query_tiles, end = (head + 1) * attention_.query_tiles;
            const bool begins = task % attention_.query_tiles == 0;
            const HeadSums& sums = begins ? memory.own : memory.joined;
            sums.keys.clear();
            sums.values.clear();
            for (; task < std::min(end, tasks.end); ++task) {
                const auto next = [&](const Heads& each) { return attention_.memory_of(each, launch, task + 1); };
                const Range stored{0, task + 1 == end ? tile_keys : 0};
                memory.walker.start(launch, task,
                                    {attention_.memory_of(query_grad_, launch, task), next(attention_.query),
                                     next(result_), next(grad_), key_grad_.memory_of(launch, head, stored),
                                     value_grad_.memory_of(launch, head, stored)});
                add_queries(launch, head, attention_.queries_of(task), memory, sums);
            }
            if (begins && task == end) store_head(launch, head, sums);
        }
    }

    /// If this thread has begun it and others have gone on.
    void finish_last_head(const Launch& launch, int part) const {
        const Range tasks = tasks_of(part);
        const std::int64_t head = tasks.end / attention_.query_tiles, first = head * attention_.query_tiles;
        if (first == tasks.end || first < tasks.begin) return;
        const HeadSums sums = memory_of(launch, part).own;
        const TileFunction add = arithmetic_function(TENON_OP_ADD, DType::f32);
        for (int other = part + 1; other < workers_ && tasks_of(other).begin / attention_.query_tiles == head;
             ++other) {
            const HeadSums more = memory_of(launch, other).joined;
            for (const auto& [to, from] : {std::pair{sums.keys, more.keys}, {sums.values, more.values}})
                add(to.data, to.data, from.data, nullptr, nullptr, to.rows * to.steps.row);
        }
        store_head(launch, head, sums);
    }

    void scale(const Block& block) const {
        attention_.rows.scale(block.data, block.rows * block.steps.row, attention_.scale);
    }

    void store_head(const Launch& launch, std::int64_t head, const HeadSums& sums) const {
        scale(sums.keys);
        key_grad_.store(launch, head, 0, sums.keys);
        value_grad_.store(launch, head, 0, sums.values);
    }

    void add_queries(const Launch& launch, std::int64_t head, Range queries, BackwardMemory& memory,
                     const HeadSums& sums) const {
        TileWalker& walker = memory.walker;
        const Range all{0, queries.size()};
        const Block grad = memory.grad_rows.rows_in(all), result = memory.results.rows_in(all);
        grad_.load(launch, head, queries.begin, grad);
        result_.load(launch, head, queries.begin, result);
        walker.transpose(grad, memory.grad_columns);
        attention_.copy(memory.logsumexps, {}, logsumexp_.row(launch, head, queries.begin),
                        {0, logsumexp_.tensor.strides[2]}, 1, all.end);
        for (std::int64_t at = 0; at < all.end; ++at) {
            memory.mean_derivatives[at] = attention_.rows.dot(grad.row(at), result.row(at), grad.columns);
            if (mask_grad_)
                std::fill_n(mask_grad_->row<float>(launch, head, queries.begin + at), attention_.key.rows(), 0.0F);
        }
        memory.query_sums.clear();
        while (walker.next_tile()) {
            walker.for_each_strip([&](const Strip& strip) {
                const Block derivatives = differentiate(strip, memory);
                if (!mask_grad_) return;
                float* const to = mask_grad_->row<float>(launch, head, queries.begin + strip.queries.begin);
                attention_.copy(to + walker.key_range().begin, {mask_grad_->tensor.strides[2], 1}, derivatives.data,
                                derivatives.steps.transposed(), strip.queries.size(), strip.keys.size());
            });
            add_keys(memory, sums);
        }
        scale(memory.query_sums);
        walker.transpose(memory.query_sums.columns_in(all), walker.queries());
        query_grad_.store(launch, head, queries.begin, walker.queries());
    }

    /// Leaves the strip's weights in place of its scores, adds to its queries' sums, and returns its scores' gradients.
    Block differentiate(const Strip& strip, BackwardMemory& memory) const {
        TileWalker& walker = memory.walker;
        const Block derivatives = walker.columns_of(memory.derivatives.rows_in(strip.keys), strip.queries);
        walker.multiply(walker.values().rows_in(strip.keys), walker.columns_of(memory.grad_columns, strip.queries),
                        derivatives, false);
        attention_.strips.differentiate(walker.products_of(strip), memory.logsumexps + strip.queries.begin,
                                        memory.mean_derivatives + strip.queries.begin, derivatives.data);
        walker.multiply(walker.keys().rows_in(strip.keys).transposed(), derivatives,
                        walker.columns_of(memory.query_sums, strip.queries), true);
        return derivatives;
    }

    /// The keys that a strip is the first to see meet its queries and all later ones.
    static void add_keys(BackwardMemory& memory, const HeadSums& sums) {
        TileWalker& walker = memory.walker;
        std::int64_t done = 0;
        walker.for_each_strip([&](const Strip& strip) {
            const Range keys{std::exchange(done, strip.keys.end), strip.keys.end};
            const Range queries{strip.queries.begin, walker.queries().rows},
                place = keys.shifted(walker.key_range().begin);
            if (keys.size() == 0) return;
            walker.multiply(memory.derivatives.rows_in(keys).columns_in(queries), walker.queries().rows_in(queries),
                            sums.keys.rows_in(place), true);
            walker.multiply(walker.scores().rows_in(keys).columns_in(queries), memory.grad_rows.rows_in(queries),
                            sums.values.rows_in(place), true);
        });
    }

    Attention attention_;
    Heads result_;
    Heads logsumexp_;
    Heads grad_;
    Heads query_grad_;
    Heads key_grad_;
    Heads value_grad_;
    std::optional<Heads> mask_grad_;
    std::int64_t workers_;
    std::int64_t floats_per_worker_;
    bool shares_heads_ = false;
};

}  // namespace

std::unique_ptr<Plan> prepare_backward(const Problem& problem) {
    return std::make_unique<BackwardPlan>(problem);
}

}  // namespace tenon::onednn::attention
