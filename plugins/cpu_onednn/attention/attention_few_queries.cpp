// Attention of a few queries over a key-value cache in f32 or 16 bits, bound by reading the cache. Threads share the
// heads, and if those do not divide evenly, parts of their keys. All queries of a head go through its keys together,
// 256 at a time with a running softmax, and read none that the mask hides at either end.
#include "attention_few_queries.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

#include "cache_rows.hpp"
#include "elementwise/tile_functions.hpp"
#include "runtime/threads.hpp"
#include "score_rows.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

enum Operand { query_in, key_in, value_in, mask_in };

constexpr int most_queries = 8;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// Where a row of `[batch, heads, rows, ...]` starts. `head` counts through the whole batch.
std::byte* row_of(std::byte* data, const TensorInfo& tensor, std::int64_t head, std::int64_t row) {
    const std::int64_t start = head / tensor.shape[1] * tensor.strides[0] + head % tensor.shape[1] * tensor.strides[1];
    return data + (start + row * tensor.strides[2]) * size_of(tensor.dtype);
}

/// What the queries of a head make of some of its keys, before the division by the totals.
struct alignas(64) Partial {
    QueryRow results[most_queries];
    RunningSoftmax softmaxes[most_queries];
};

template <class T>
Range without_ends(Range keys, const T* mask, T hidden) {
    while (keys.size() > 0 && mask[keys.end - 1] == hidden) --keys.end;
    while (keys.size() > 0 && mask[keys.begin] == hidden) ++keys.begin;
    return keys;
}

class FewQueriesPlan : public Plan {
public:
    explicit FewQueriesPlan(const Problem& problem)
        : query_(problem.input(query_in)),
          key_(problem.input(key_in)),
          value_(problem.input(value_in)),
          result_(problem.output(0)),
          logsumexp_(problem.output(1)),
          scale_(static_cast<float>(problem.real("scale"))),
          is_causal_(problem.integer("causal") != 0),
          threads_(
              threads_for(static_cast<double>(key_.numel() + value_.numel()) * sizeof(float), problem.thread_count())),
          heads_(query_.shape[0] * query_.shape[1]),
          queries_(static_cast<int>(query_.shape[2])),
          parts_(heads_ >= 8 * std::int64_t{threads_}
                     ? 1
                     : std::min<std::int64_t>(threads_ / std::gcd(heads_, threads_), 8)) {
        if (problem.has_input(mask_in)) mask_ = problem.input(mask_in);
        if (problem.has_output(2)) correction_ = problem.output(2);
    }

    std::size_t workspace_size() const override { return parts_ > 1 ? heads_ * parts_ * sizeof(Partial) : 0; }

    void run(const Launch& launch) const override {
        auto* const partials = launch.workspace<Partial>();
        parallel(threads_, [&](int thread) {
            const Range tasks = share(heads_ * parts_, thread, threads_);
            Partial whole;
            for (std::int64_t task = tasks.begin; task < tasks.end; ++task) {
                const Range seen = seen_keys(launch, task / parts_);
                attend(launch, task / parts_, share(seen.size(), task % parts_, parts_, 8).shifted(seen.begin),
                       parts_ > 1 ? partials[task] : whole);
                if (parts_ == 1) finish(launch, task, whole);
            }
        });
        for (std::int64_t head = 0; head < heads_ && parts_ > 1; ++head) {
            for (std::int64_t part = 1; part < parts_; ++part)
                merge(partials[head * parts_], partials[head * parts_ + part]);
            finish(launch, head, partials[head * parts_]);
        }
    }

private:
    template <class T>
    const T* mask_row(const Launch& launch, std::int64_t head, int query) const {
        if (!mask_ || (mask_->dtype == DType::boolean) != std::is_integral_v<T>) return nullptr;
        return reinterpret_cast<const T*>(row_of(launch.operand(mask_in), *mask_, head, query));
    }

    Range seen_keys(const Launch& launch, std::int64_t head) const {
        const Range all{0, is_causal_ ? std::min<std::int64_t>(queries_, key_.shape[2]) : key_.shape[2]};
        if (!mask_) return all;
        Range seen{all.end, 0};
        for (int query = 0; query < (mask_->strides[2] == 0 ? 1 : queries_); ++query) {
            const Range own = mask_->dtype == DType::boolean
                                  ? without_ends<std::uint8_t>(all, mask_row<std::uint8_t>(launch, head, query), 0)
                                  : without_ends(all, mask_row<float>(launch, head, query), -infinity);
            if (own.size() > 0) seen = {std::min(seen.begin, own.begin), std::max(seen.end, own.end)};
        }
        return seen.size() > 0 ? seen : Range{};
    }

    void attend(const Launch& launch, std::int64_t head, Range keys, Partial& partial) const {
        alignas(64) QueryRow queries[most_queries], scores[most_queries];
        const std::int64_t width = result_.shape[3];
        for (int query = 0; query < queries_; ++query) {
            widen_(queries[query], row_of(launch.operand(query_in), query_, head, query), nullptr, nullptr, nullptr,
                   query_.shape[3]);
            std::fill_n(scores[query], query_row_length, 0.0F);
            std::fill_n(partial.results[query], width, 0.0F);
            partial.softmaxes[query] = {-infinity, 0};
        }
        for (std::int64_t first = keys.begin; first < keys.end; first += query_row_length) {
            const std::int64_t count = std::min(query_row_length, keys.end - first);
            const auto rows_of = [&](int operand, const TensorInfo& tensor) {
                return CacheRows{row_of(launch.operand(operand), tensor, head, first), tensor.strides[2], count,
                                 tensor.shape[3]};
            };
            const CacheRows values = rows_of(value_in, value_);
            kernels_.score(queries, queries_, rows_of(key_in, key_), values, scores);
            for (int query = 0; query < queries_; ++query) {
                ScoreRow row{scores[query], count,
                             is_causal_ ? std::clamp<std::int64_t>(query + 1 - first, 0, count) : count, scale_};
                if (const auto* allowed = mask_row<std::uint8_t>(launch, head, query)) row.allowed = allowed + first;
                if (const auto* bias = mask_row<float>(launch, head, query)) row.bias = bias + first;
                rows_.scale(partial.results[query], width, rows_.exponentiate(row, partial.softmaxes[query]));
            }
            kernels_.blend(scores, queries_, values, partial.results);
        }
    }

    void merge(Partial& into, const Partial& other) const {
        for (int query = 0; query < queries_; ++query) {
            const RunningSoftmax first = into.softmaxes[query], second = other.softmaxes[query];
            const float largest = std::max(first.largest, second.largest);
            const auto shrinkage = [&](float own) { return own == -infinity ? 1 : std::exp(own - largest); };
            const float kept = shrinkage(first.largest), added = shrinkage(second.largest);
            into.softmaxes[query] = {largest, first.total * kept + second.total * added};
#pragma omp simd
            for (std::int64_t at = 0; at < result_.shape[3]; ++at)
                into.results[query][at] = into.results[query][at] * kept + other.results[query][at] * added;
        }
    }

    void finish(const Launch& launch, std::int64_t head, Partial& partial) const {
        for (int query = 0; query < queries_; ++query) {
            const auto output = [&](int index, const TensorInfo& tensor) {
                return row_of(launch.output<std::byte>(index), tensor, head, query);
            };
            const RunningSoftmax& softmax = partial.softmaxes[query];
            if (softmax.total != 0) rows_.scale(partial.results[query], result_.shape[3], 1 / softmax.total);
            narrow_(output(0, result_), partial.results[query], nullptr, nullptr, nullptr, result_.shape[3]);
            const float logsumexp = softmax.largest + std::log(softmax.total);
            *reinterpret_cast<float*>(output(1, logsumexp_)) = logsumexp;
            if (correction_) *reinterpret_cast<float*>(output(2, *correction_)) = correction_of(softmax, logsumexp);
        }
    }

    TensorInfo query_;
    TensorInfo key_;
    TensorInfo value_;
    std::optional<TensorInfo> mask_;
    TensorInfo result_;
    TensorInfo logsumexp_;
    std::optional<TensorInfo> correction_;
    float scale_;
    bool is_causal_;
    int threads_;
    std::int64_t heads_;
    int queries_;
    /// Of each head's keys.
    std::int64_t parts_;
    CacheKernels kernels_ = cache_kernels(key_.dtype);
    TileFunction widen_ = conversion_function(DType::f32, query_.dtype);
    TileFunction narrow_ = conversion_function(result_.dtype, DType::f32);
    ScoreRows rows_ = score_rows();
};

}  // namespace

std::unique_ptr<Plan> prepare_few_queries_attention(const Problem& problem) {
    const auto has_whole_vectors = [](const TensorInfo& tensor) {
        return tensor.strides[3] == 1 && tensor.shape[3] <= query_row_length &&
               tensor.shape[3] % cache_kernels(tensor.dtype).lanes == 0;
    };
    const TensorInfo rows[] = {problem.input(query_in), problem.input(key_in), problem.input(value_in),
                               problem.output(0)};
    if (rows[0].shape[2] > most_queries || problem.real("dropout") != 0 ||
        !std::ranges::all_of(rows, has_whole_vectors))
        return nullptr;
    if (problem.has_input(mask_in) && problem.input(mask_in).strides[3] != 1) return nullptr;
    return prepare_as<FewQueriesPlan>(problem);
}

}  // namespace tenon::onednn
