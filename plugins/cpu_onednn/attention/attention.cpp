// Attention in tiles, bound by the FMA units. Each query keeps a running softmax while the keys pass. Threads share the
// tiles of queries.
#include <cmath>
#include <limits>

#include "attention_tiles.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace attention {
namespace {

struct ForwardMemory {
    ForwardMemory(const Attention& attention, Scratch& scratch)
        : walker(attention, 2, scratch),
          sums(scratch.take(attention.value.columns(), tile_queries)),
          results(scratch.take(tile_queries, attention.value.columns())) {}

    TileWalker walker;
    Block sums;
    Block results;
};

class ForwardPlan : public Plan {
public:
    explicit ForwardPlan(const Problem& problem)
        : attention_(problem), result_(Heads::output(problem, 0)), logsumexp_(Heads::output(problem, 1)) {
        if (problem.has_output(2)) correction_ = Heads::output(problem, 2);
        Scratch counted;
        const ForwardMemory memory(attention_, counted);
        floats_per_thread_ = counted.size();
    }

    std::size_t workspace_size() const override { return attention_.threads * floats_per_thread_ * sizeof(float); }

    void run(const Launch& launch) const override {
        parallel(attention_.threads, [&](int part) {
            Scratch scratch(launch.workspace<float>() + part * floats_per_thread_);
            ForwardMemory memory(attention_, scratch);
            const Range tasks = share(attention_.task_count(), part, attention_.threads);
            for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
                memory.walker.start(launch, task,
                                    {attention_.memory_of(result_, launch, task),
                                     attention_.memory_of(attention_.query, launch, task + 1)});
                attend(launch, attention_.head_of(task), attention_.queries_of(task), memory);
            }
        });
    }

private:
    void attend(const Launch& launch, std::int64_t head, Range queries, ForwardMemory& memory) const {
        TileWalker& walker = memory.walker;
        const Block& sums = memory.sums;
        float largest[tile_queries], totals[tile_queries]{}, logsumexps[tile_queries];
        std::ranges::fill(largest, -std::numeric_limits<float>::infinity());
        const auto running_from = [&](std::int64_t query) {
            return RunningColumns{largest + query, totals + query, sums.data + query, sums.rows};
        };
        sums.clear();
        while (walker.next_tile()) {
            walker.for_each_strip([&](const Strip& strip) {
                attention_.strips.exponentiate(walker.products_of(strip), running_from(strip.queries.begin));
                walker.multiply(walker.values().rows_in(strip.keys).transposed(),
                                walker.columns_of(walker.scores(), strip.queries).rows_in(strip.keys),
                                walker.columns_of(sums, strip.queries), true);
            });
        }
        attention_.strips.conclude(running_from(0), sums.steps.row, queries.size(), logsumexps);
        walker.transpose(sums.columns_in({0, queries.size()}), memory.results);
        result_.store(launch, head, queries.begin, memory.results.rows_in({0, queries.size()}));
        attention_.copy(logsumexp_.row(launch, head, queries.begin), {0, logsumexp_.tensor.strides[2]}, logsumexps, {},
                        1, queries.size());
        for (std::int64_t at = 0; correction_ && at < queries.size(); ++at)
            *correction_->row<float>(launch, head, queries.begin + at) =
                correction_of({largest[at], totals[at]}, logsumexps[at]);
    }

    Attention attention_;
    Heads result_;
    Heads logsumexp_;
    std::optional<Heads> correction_;
    std::int64_t floats_per_thread_;
};

}  // namespace
}  // namespace attention

std::unique_ptr<Plan> prepare_attention(const Problem& problem) {
    using namespace attention;
    const auto has_dense_rows = [](const TensorInfo& tensor) { return tensor.shape[3] == 1 || tensor.strides[3] == 1; };
    for (const int at : {query_in, key_in, value_in, result_in, grad_in}) {
        if (problem.has_input(at) && (problem.input(at).numel() == 0 || !has_dense_rows(problem.input(at))))
            return nullptr;
    }
    for (int at = 0; at < problem.output_count(); ++at) {
        if (problem.has_output(at) && problem.output(at).rank() == 4 && !has_dense_rows(problem.output(at)))
            return nullptr;
    }
    return problem.op() == "attention" ? prepare_as<ForwardPlan>(problem) : prepare_backward(problem);
}

}  // namespace tenon::onednn
