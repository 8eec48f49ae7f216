// Attention of one query over a key-value cache, bound by reading the cache. Threads share the heads. A head goes
// through its keys 256 at a time with a running softmax, and reads none that the mask hides at either end.
#include "attention_one_query.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "cache_rows.hpp"
#include "runtime/threads.hpp"
#include "score_rows.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

enum Operand { query_in, key_in, value_in, mask_in };

constexpr std::int64_t most_keys = 256;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Where a head of `[batch, heads, ...]` starts, counting through the whole batch.
template <class T>
T* head_of(T* data, const TensorInfo& tensor, std::int64_t head) {
    return data + head / tensor.shape[1] * tensor.strides[0] + head % tensor.shape[1] * tensor.strides[1];
}

template <class T>
Range without_ends(Range keys, const T* mask, T hidden) {
    while (keys.size() > 0 && mask[keys.end - 1] == hidden) --keys.end;
    while (keys.size() > 0 && mask[keys.begin] == hidden) ++keys.begin;
    return keys;
}

class OneQueryPlan : public Plan {
public:
    explicit OneQueryPlan(const Problem& problem)
        : query_(problem.input(query_in)),
          key_(problem.input(key_in)),
          value_(problem.input(value_in)),
          result_(problem.output(0)),
          logsumexp_(problem.output(1)),
          scale_(static_cast<float>(problem.real("scale"))),
          key_count_(problem.integer("causal") != 0 ? 1 : key_.shape[2]),
          threads_(
              threads_for(static_cast<double>(key_.numel() + value_.numel()) * sizeof(float), problem.thread_count())) {
        if (problem.has_input(mask_in)) mask_ = problem.input(mask_in);
        if (problem.has_output(2)) correction_ = problem.output(2);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range heads = share(query_.shape[0] * query_.shape[1], part, threads_);
            for (std::int64_t head = heads.begin; head < heads.end; ++head) attend(launch, head);
        });
    }

private:
    void attend(const Launch& launch, std::int64_t head) const {
        Range seen{0, key_count_};
        const std::uint8_t* allowed = nullptr;
        const float* bias = nullptr;
        if (mask_ && mask_->dtype == DType::boolean) {
            allowed = head_of(launch.input<std::uint8_t>(mask_in), *mask_, head);
            seen = without_ends<std::uint8_t>(seen, allowed, 0);
        } else if (mask_) {
            bias = head_of(launch.input<float>(mask_in), *mask_, head);
            seen = without_ends(seen, bias, -infinity);
        }

        float* result = head_of(launch.output<float>(0), result_, head);
        const std::int64_t width = result_.shape[3];
        std::fill_n(result, width, 0.0F);
        RunningSoftmax softmax{-infinity, 0};
        for (std::int64_t first = seen.begin; first < seen.end; first += most_keys) {
            const std::int64_t count = std::min(most_keys, seen.end - first);
            const auto rows_of = [&](int operand, const TensorInfo& tensor) {
                const float* data = head_of(launch.input<float>(operand), tensor, head) + first * tensor.strides[2];
                return CacheRows{data, tensor.strides[2], count, tensor.shape[3]};
            };
            alignas(64) float scores[most_keys] = {};
            const CacheRows values = rows_of(value_in, value_);
            kernels_.score(head_of(launch.input<float>(query_in), query_, head), rows_of(key_in, key_), values, scores);
            const ScoreRow row{scores,
                               count,
                               count,
                               scale_,
                               allowed != nullptr ? allowed + first : nullptr,
                               bias != nullptr ? bias + first : nullptr};
            rows_.scale(result, width, rows_.exponentiate(row, softmax));
            kernels_.blend(scores, values, result);
        }
        if (softmax.total != 0) rows_.scale(result, width, 1 / softmax.total);
        *head_of(launch.output<float>(1), logsumexp_, head) = softmax.largest + std::log(softmax.total);
        if (correction_) *head_of(launch.output<float>(2), *correction_, head) = correction_of(softmax);
    }

    TensorInfo query_;
    TensorInfo key_;
    TensorInfo value_;
    std::optional<TensorInfo> mask_;
    TensorInfo result_;
    TensorInfo logsumexp_;
    std::optional<TensorInfo> correction_;
    float scale_;
    std::int64_t key_count_;
    int threads_;
    CacheKernels kernels_ = cache_kernels();
    ScoreRows rows_ = score_rows();
};

}  // namespace

std::unique_ptr<Plan> prepare_one_query_attention(const Problem& problem) {
    const auto has_whole_vectors = [](const TensorInfo& tensor) {
        return tensor.strides[3] == 1 && tensor.shape[3] % cache_kernels().lanes == 0;
    };
    const TensorInfo rows[] = {problem.input(query_in), problem.input(key_in), problem.input(value_in),
                               problem.output(0)};
    if (rows[0].shape[2] != 1 || problem.real("dropout") != 0 || !std::ranges::all_of(rows, has_whole_vectors))
        return nullptr;
    if (problem.has_input(mask_in) && problem.input(mask_in).strides[3] != 1) return nullptr;
    return prepare_as<OneQueryPlan>(problem);
}

}  // namespace tenon::onednn
