// `nll_loss`. Each block sums its share of the rows in f64, and `join_blocks` adds several blocks' sums in a fixed
// order. The limit is the latency of two loads.
#include "indices.cuh"
#include "lookup_parameters.hpp"
#include "teams.cuh"

using Wide = WideOf<Element>;
/// The losses, and the weights of the rows that count.
using Totals = Pack<f64, 2>;

struct Buffers {
    ErrorRecord* errors;
    const Element* scores;
    const i64* targets;
    /// May be null.
    const Wide* weight;
    Loss* loss;
    Wide* divisor;
    Totals* partials;
};

inline Totals sum_block(Totals totals) {
    return combine_team(totals, block_size, 0, [](const Totals& a, const Totals& b) { return a + b; });
}

inline void finish(const Buffers& buffers, const Likelihood& problem, Totals totals) {
    const f64 divisor = problem.reduction == LossReduction::mean ? totals[1] : 1;
    *buffers.divisor = Wide(divisor);
    if (problem.reduction != LossReduction::none) *buffers.loss = convert<Loss>(totals[0] / divisor);
}

KERNEL nll_loss(CONSTANT Buffers buffers, CONSTANT Likelihood problem) {
    const auto term = [&](Index row) {
        const i64 target = buffers.targets[row * problem.target_stride];
        const bool counts = target != problem.ignore_index && check(target, problem.targets, buffers.errors);
        const Wide share = !counts ? 0 : buffers.weight != nullptr ? buffers.weight[target * problem.weight_stride] : 1;
        const Wide loss =
            counts ? -convert<Wide>(buffers.scores[row * problem.scores.row + target * problem.scores.column]) * share
                   : 0;
        if (problem.reduction == LossReduction::none) buffers.loss[row * problem.loss_stride] = convert<Loss>(loss);
        return Totals{loss, share};
    };
    const Totals totals =
        sum_block(sum_over(thread_position(), problem.blocks * block_size, problem.targets.count, term));
    if (threadIdx.x != 0) return;
    if (problem.blocks > 1) buffers.partials[blockIdx.x] = totals;
    if (problem.blocks == 1) finish(buffers, problem, totals);
}

KERNEL join_blocks(CONSTANT Buffers buffers, CONSTANT Likelihood problem) {
    const Totals totals = sum_block(threadIdx.x < problem.blocks ? buffers.partials[threadIdx.x] : Totals{});
    if (threadIdx.x == 0) finish(buffers, problem, totals);
}
