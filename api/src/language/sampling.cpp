#include "sampling.hpp"

#include <tenon/ops.hpp>

#include <cmath>

namespace tenon::language {
namespace {

/// The least score of a row that top-k, top-p and min-p all keep. The largest is 0.
Operand cutoff(const Tensor& scores, const Sampling& sampling) {
    const double least = std::log(sampling.min_p);
    const std::int64_t count = scores.size(1), kept = sampling.top_k > 0 ? std::min(sampling.top_k, count) : count;
    if (kept == count && sampling.top_p == 1) return least;
    const Tensor best = kept < count ? topk(scores, kept, 1).values : sort(scores, 1, true).values;
    if (sampling.top_p == 1) return maximum(best.slice(1, kept - 1), least);
    const Tensor weights = exp(best), sums = cumsum(weights, 1);
    const Tensor is_needed = sums - weights < sampling.top_p * sums.slice(1, kept - 1);
    return maximum(amin(where(is_needed, best, 0), 1, true), least);
}

}  // namespace

void check_sampling(const Sampling& sampling) {
    if (!(sampling.temperature >= 0 && sampling.temperature < 1e30))
        fail("the temperature is ", sampling.temperature, ", but must be 0 or more");
    if (!(sampling.repetition_penalty > 0 && sampling.repetition_penalty < 1e30))
        fail("repetition_penalty is ", sampling.repetition_penalty, ", but must be above 0");
    if (sampling.top_k < 0) fail("top_k is ", sampling.top_k, ", but must be 0 or more");
    if (!(sampling.top_p >= 0 && sampling.top_p <= 1)) fail("top_p is ", sampling.top_p, ", but must be in [0, 1]");
    if (!(sampling.min_p >= 0 && sampling.min_p <= 1)) fail("min_p is ", sampling.min_p, ", but must be in [0, 1]");
}

Tensor sample(const Tensor& logits, const Tensor& seen, const Sampling& sampling, Generator& generator) {
    Tensor scores = logits.to(DType::f32);
    if (const double penalty = sampling.repetition_penalty; penalty != 1)
        scores = where(seen, where(scores > 0, scores / penalty, scores * penalty), scores);
    const Tensor largest = amax(scores, 1, true);
    if (sampling.temperature > 0) {
        scores = (scores - largest) / std::max(sampling.temperature, 1e-30);
        // The largest of the scores plus Gumbel noise is a draw from their softmax.
        const Tensor uniform = rand(scores.shape(), {.device = scores.device(), .generator = &generator});
        const Tensor noise = -log(-log(maximum(uniform, 0x1p-25)));
        scores = where(scores >= cutoff(scores, sampling), scores + noise, -INFINITY);
    }
    return where(isfinite(largest), argmax(scores, 1, true), -1);
}

}  // namespace tenon::language
