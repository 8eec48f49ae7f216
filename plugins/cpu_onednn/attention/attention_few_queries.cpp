// Attention of a few queries over a key-value cache in f32 or 16 bits, bound by reading the cache. Threads share the
// queries of all heads. Each goes through its keys 256 at a time with a running softmax, and reads none that the mask
// hides at either end.
#include "attention_few_queries.hpp"

#include <cmath>
#include <limits>
#include <optional>

#include "cache_rows.hpp"
#include "elementwise/tile_functions.hpp"
#include "runtime/threads.hpp"
#include "score_rows.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;

enum Operand { query_in, key_in, value_in, mask_in };

constexpr std::int64_t most_keys = 256;
constexpr std::int64_t widest_head = 256;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// A query of `[batch, heads, queries, ...]`.
struct Place {
    std::int64_t sequence;
    std::int64_t head;
    std::int64_t query;
};

/// Where a row of that head starts.
std::byte* row_of(std::byte* data, const TensorInfo& tensor, Place place, std::int64_t row) {
    return data + (place.sequence * tensor.strides[0] + place.head * tensor.strides[1] + row * tensor.strides[2]) *
                      size_of(tensor.dtype);
}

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
              threads_for(static_cast<double>(key_.numel() + value_.numel()) * sizeof(float), problem.thread_count())) {
        if (problem.has_input(mask_in)) mask_ = problem.input(mask_in);
        if (problem.has_output(2)) correction_ = problem.output(2);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const std::int64_t heads = query_.shape[1], queries = query_.shape[2];
            const Range mine = share(query_.shape[0] * heads * queries, part, threads_);
            for (std::int64_t at = mine.begin; at < mine.end; ++at)
                attend(launch, {at / queries / heads, at / queries % heads, at % queries});
        });
    }

private:
    void attend(const Launch& launch, Place place) const {
        const auto own_row = [&](int operand, const TensorInfo& tensor) {
            return row_of(launch.operand(operand), tensor, place, place.query);
        };
        const auto own_output = [&](int output, const TensorInfo& tensor) {
            return row_of(launch.output<std::byte>(output), tensor, place, place.query);
        };
        Range seen{0, is_causal_ ? std::min(place.query + 1, key_.shape[2]) : key_.shape[2]};
        const std::uint8_t* allowed = nullptr;
        const float* bias = nullptr;
        if (mask_ && mask_->dtype == DType::boolean) {
            allowed = reinterpret_cast<const std::uint8_t*>(own_row(mask_in, *mask_));
            seen = without_ends<std::uint8_t>(seen, allowed, 0);
        } else if (mask_) {
            bias = reinterpret_cast<const float*>(own_row(mask_in, *mask_));
            seen = without_ends(seen, bias, -infinity);
        }

        alignas(64) float query[widest_head], result[widest_head];
        widen_(query, own_row(query_in, query_), nullptr, nullptr, nullptr, query_.shape[3]);
        const std::int64_t width = result_.shape[3];
        std::fill_n(result, width, 0.0F);
        RunningSoftmax softmax{-infinity, 0};
        for (std::int64_t first = seen.begin; first < seen.end; first += most_keys) {
            const std::int64_t count = std::min(most_keys, seen.end - first);
            const auto rows_of = [&](int operand, const TensorInfo& tensor) {
                return CacheRows{row_of(launch.operand(operand), tensor, place, first), tensor.strides[2], count,
                                 tensor.shape[3]};
            };
            alignas(64) float scores[most_keys] = {};
            const CacheRows values = rows_of(value_in, value_);
            kernels_.score(query, rows_of(key_in, key_), values, scores);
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
        narrow_(own_output(0, result_), result, nullptr, nullptr, nullptr, width);
        *reinterpret_cast<float*>(own_output(1, logsumexp_)) = softmax.largest + std::log(softmax.total);
        if (correction_) *reinterpret_cast<float*>(own_output(2, *correction_)) = correction_of(softmax);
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
    CacheKernels kernels_ = cache_kernels(key_.dtype);
    TileFunction widen_ = conversion_function(DType::f32, query_.dtype);
    TileFunction narrow_ = conversion_function(result_.dtype, DType::f32);
    ScoreRows rows_ = score_rows();
};

}  // namespace

std::unique_ptr<Plan> prepare_few_queries_attention(const Problem& problem) {
    const auto has_whole_vectors = [](const TensorInfo& tensor) {
        return tensor.strides[3] == 1 && tensor.shape[3] <= widest_head &&
               tensor.shape[3] % cache_kernels(tensor.dtype).lanes == 0;
    };
    const TensorInfo rows[] = {problem.input(query_in), problem.input(key_in), problem.input(value_in),
                               problem.output(0)};
    // With more, tiles do better in f32, and the decomposition in 16 bits.
    const std::int64_t most_queries = rows[0].dtype == DType::f32 ? 3 : 8;
    if (rows[0].shape[2] > most_queries || problem.real("dropout") != 0 ||
        !std::ranges::all_of(rows, has_whole_vectors))
        return nullptr;
    if (problem.has_input(mask_in) && problem.input(mask_in).strides[3] != 1) return nullptr;
    return prepare_as<FewQueriesPlan>(problem);
}

}  // namespace tenon::onednn
