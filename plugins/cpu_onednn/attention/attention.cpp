// Attention and its gradient in tiles of 64 queries by 256 keys, whose scores stay in the second-level cache, so that
// it is bound by the FMA units and never stores a whole matrix of scores. Forward keeps a running softmax for each
// query, and backward gets the probabilities back from the logsumexp. Keys that no query of a tile may see are cut from
// its ends. Forward shares tiles of queries among the threads, and backward whole heads, so no sum depends on timing.
#include <cmath>
#include <limits>

#include "matmul/gemm.hpp"
#include "matmul/panel_products.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "score_rows.hpp"

namespace tenon::onednn {
namespace {

enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

constexpr std::int64_t tile_queries = 64;
constexpr std::int64_t tile_keys = 256;
/// Not a power of two, so that the columns of a tile do not share cache sets.
constexpr std::int64_t tile_leading = tile_keys + score_padding;
constexpr std::int64_t tile_size = tile_queries * tile_leading;
constexpr float infinity = std::numeric_limits<float>::infinity();

/// A part of a matrix.
struct Block {
    float* data;
    std::int64_t rows;
    std::int64_t columns;
    MatrixLayout layout;

    float* row(std::int64_t index) const { return data + index * layout.leading; }
    Block part(Range range) const { return {row(range.begin), range.size(), columns, layout}; }
    Block transposed() const { return {data, columns, rows, {true, layout.leading}}; }

    void clear() const {
        for (std::int64_t index = 0; index < rows; ++index) std::fill_n(row(index), columns, 0);
    }
};

/// One thread's products, which meanwhile fetch the next head: rows so short and far apart are not foreseen.
struct Multiplier {
    const PanelKernel& kernel;
    /// Room for the panels of any `b`.
    float* panels;
    Lookahead lookahead;

    void operator()(const Block& a, const Block& b, const Block& c, bool accumulates) {
        // Packing pays only for a few rows or more, and our products only with vectors.
        if (c.rows < 8 || kernel.width < 16) {
            return multiply({DType::f32, c.rows, c.columns, a.columns, a.layout, b.layout, c.layout, accumulates},
                            a.data, b.data, c.data);
        }
        kernel.pack(panels, b.rows * kernel.width, {b.data, b.layout.steps()}, b.rows, b.columns);
        kernel.multiply({.rows = c.rows,
                         .depth = b.rows,
                         .a = a.data,
                         .a_steps = a.layout.steps(),
                         .panel = panels,
                         .c = c.data,
                         .c_step = c.layout.leading,
                         .accumulates = accumulates,
                         .columns = c.columns,
                         .lookahead = &lookahead});
    }
};

/// An operand of `[batch, heads, ...]`.
struct Heads {
    TensorInfo tensor;
    int launch_index = 0;

    /// `head` counts through the whole batch.
    std::int64_t offset(std::int64_t head) const {
        return head / tensor.shape[1] * tensor.strides[0] + head % tensor.shape[1] * tensor.strides[1];
    }

    std::optional<MatrixLayout> layout() const {
        return MatrixLayout::of(tensor.shape[2], tensor.shape[3], {tensor.strides[2], tensor.strides[3]});
    }

    Block matrix(const Launch& launch, std::int64_t head) const {
        return {launch.operand<float>(launch_index) + offset(head), tensor.shape[2], tensor.shape[3], *layout()};
    }

    /// As much of a head as is worth fetching early; nothing for the one after the last.
    StridedRows rows_of(const Launch& launch, std::int64_t head) const {
        if (head == tensor.shape[0] * tensor.shape[1]) return {};
        return {launch.operand<float>(launch_index) + offset(head), tensor.shape[3],
                std::min(tensor.shape[2], tile_keys), tensor.strides[2]};
    }

    /// The start of a row, or for the logsumexp the one number of that query.
    template <class T>
    T* row(const Launch& launch, std::int64_t head, std::int64_t index) const {
        return launch.operand<T>(launch_index) + offset(head) + index * tensor.strides[2];
    }
};

Heads input_heads(const Problem& problem, int index) {
    return {problem.input(index), index};
}

Heads output_heads(const Problem& problem, int index) {
    return {problem.output(index), problem.input_count() + index};
}

/// Some queries of one head against some of its keys.
struct Tile {
    std::int64_t head;
    Range queries;
    Range keys;
};

/// What both ways share: which tiles there are, and their scores.
class AttentionPlan : public Plan {
public:
    std::size_t workspace_size() const override { return threads_ * floats_per_thread_ * sizeof(float); }

protected:
    AttentionPlan(const Problem& problem, int tile_count)
        : query_(input_heads(problem, query_in)),
          key_(input_heads(problem, key_in)),
          value_(input_heads(problem, value_in)),
          head_count_(query_.tensor.shape[0] * query_.tensor.shape[1]),
          query_tiles_(divide_up(query_.tensor.shape[2], tile_queries)),
          key_count_(key_.tensor.shape[2]),
          scale_(static_cast<float>(problem.real("scale"))),
          is_causal_(problem.integer("causal") != 0),
          panel_floats_(tile_keys * round_up(std::max(key_.tensor.shape[3], value_.tensor.shape[3]), widest_panel)),
          floats_per_thread_(panel_floats_ + tile_count * tile_size) {
        if (problem.has_input(mask_in)) mask_ = input_heads(problem, mask_in);
        const double multiply_adds = static_cast<double>(query_.tensor.numel()) * static_cast<double>(key_count_);
        threads_ = threads_for(2 * multiply_adds, problem.thread_count());
    }

    Range queries_of(std::int64_t tile) const {
        return {tile * tile_queries, std::min(query_.tensor.shape[2], (tile + 1) * tile_queries)};
    }

    float* tile_memory(const Launch& launch, int part, int index) const {
        return launch.workspace<float>() + part * floats_per_thread_ + panel_floats_ + index * tile_size;
    }

    /// For the products of one head.
    Multiplier multiplier(const Launch& launch, int part, std::initializer_list<StridedRows> next_head,
                          int products) const {
        const std::int64_t multiply_adds = products * query_.tensor.shape[2] * query_.tensor.shape[3] * key_count_;
        return {kernel_, launch.workspace<float>() + part * floats_per_thread_, {next_head, multiply_adds / 2}};
    }

    static Block tile_block(float* memory, const Tile& tile) {
        return {memory, tile.queries.size(), tile.keys.size(), {false, tile_leading}};
    }

    /// Calls `visit(tile)` for each tile of these queries that is not wholly masked.
    template <class Visit>
    void for_each_tile(const Launch& launch, std::int64_t head, Range queries, const Visit& visit) const {
        const std::int64_t end = is_causal_ ? std::min(key_count_, queries.end) : key_count_;
        for (std::int64_t start = 0; start < end; start += tile_keys) {
            Tile tile{head, queries, {start, std::min(end, start + tile_keys)}};
            if (mask_)
                tile.keys = has_bool_mask() ? trim<std::uint8_t>(launch, tile, 0) : trim(launch, tile, -infinity);
            if (tile.keys.size() > 0) visit(tile);
        }
    }

    ScoreRow score_row(const Launch& launch, const Tile& tile, const Block& products, std::int64_t index) const {
        const std::int64_t query = tile.queries.begin + index;
        const std::int64_t count = tile.keys.size();
        const std::int64_t visible =
            is_causal_ ? std::clamp<std::int64_t>(query + 1 - tile.keys.begin, 0, count) : count;
        ScoreRow row{products.row(index), count, visible, scale_};
        if (!mask_) return row;
        if (has_bool_mask()) {
            row.allowed = mask_->row<std::uint8_t>(launch, tile.head, query) + tile.keys.begin;
        } else {
            row.bias = mask_->row<float>(launch, tile.head, query) + tile.keys.begin;
        }
        return row;
    }

    Heads query_;
    Heads key_;
    Heads value_;
    std::int64_t head_count_;
    std::int64_t query_tiles_;
    int threads_ = 1;
    ScoreRows rows_ = score_rows();

private:
    bool has_bool_mask() const { return mask_->tensor.dtype == DType::boolean; }

    /// The tile's keys without those at either end whose mask is `hidden` for all of its queries.
    template <class T>
    Range trim(const Launch& launch, const Tile& tile, T hidden) const {
        Range seen{tile.keys.end, tile.keys.begin};
        const std::int64_t distinct = mask_->tensor.strides[2] == 0 ? 1 : tile.queries.size();
        for (std::int64_t index = 0; index < distinct; ++index) {
            const T* const mask = mask_->row<T>(launch, tile.head, tile.queries.begin + index);
            Range own = tile.keys;
            while (own.begin < seen.begin && mask[own.begin] == hidden) ++own.begin;
            while (own.end > seen.end && mask[own.end - 1] == hidden) --own.end;
            seen = own;
        }
        return seen;
    }

    std::optional<Heads> mask_;
    std::int64_t key_count_;
    float scale_;
    bool is_causal_;
    std::int64_t panel_floats_;
    std::int64_t floats_per_thread_;
    PanelKernel kernel_ = panel_kernel();
};

class ForwardPlan : public AttentionPlan {
public:
    explicit ForwardPlan(const Problem& problem)
        : AttentionPlan(problem, 1), result_(output_heads(problem, 0)), logsumexp_(output_heads(problem, 1)) {
        if (problem.has_output(2)) correction_ = output_heads(problem, 2);
    }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range tasks = share(head_count_ * query_tiles_, part, threads_);
            for (std::int64_t task = tasks.begin; task < tasks.end;) {
                const std::int64_t head = task / query_tiles_;
                const auto next = [&](const Heads& each) { return each.rows_of(launch, head + 1); };
                Multiplier product =
                    multiplier(launch, part, {next(query_), next(key_), next(value_), next(result_)}, 2);
                for (std::int64_t turn = task % query_tiles_; turn < query_tiles_ && task < tasks.end; ++turn, ++task) {
                    // Early and late tiles take turns, which evens out the shares under a causal mask.
                    const std::int64_t tile = turn % 2 == 0 ? turn / 2 : query_tiles_ - 1 - turn / 2;
                    attend(launch, head, queries_of(tile), tile_memory(launch, part, 0), product);
                }
            }
        });
    }

private:
    void attend(const Launch& launch, std::int64_t head, Range queries, float* memory, Multiplier& product) const {
        const Block query = query_.matrix(launch, head).part(queries);
        const Block result = result_.matrix(launch, head).part(queries);
        RunningSoftmax softmaxes[tile_queries];
        std::fill_n(softmaxes, query.rows, RunningSoftmax{-infinity, 0});
        result.clear();
        for_each_tile(launch, head, queries, [&](const Tile& tile) {
            const Block scores = tile_block(memory, tile);
            product(query, key_.matrix(launch, head).part(tile.keys).transposed(), scores, false);
            for (std::int64_t index = 0; index < query.rows; ++index) {
                const float shrinkage = rows_.exponentiate(score_row(launch, tile, scores, index), softmaxes[index]);
                if (shrinkage != 1) rows_.scale(result.row(index), result.columns, shrinkage);
            }
            product(scores, value_.matrix(launch, head).part(tile.keys), result, true);
        });
        for (std::int64_t index = 0; index < query.rows; ++index) {
            const RunningSoftmax& softmax = softmaxes[index];
            if (softmax.total != 0) rows_.scale(result.row(index), result.columns, 1 / softmax.total);
            *logsumexp_.row<float>(launch, head, queries.begin + index) = softmax.largest + std::log(softmax.total);
            if (correction_) *correction_->row<float>(launch, head, queries.begin + index) = correction_of(softmax);
        }
    }

    Heads result_;
    Heads logsumexp_;
    std::optional<Heads> correction_;
};

class BackwardPlan : public AttentionPlan {
public:
    explicit BackwardPlan(const Problem& problem)
        : AttentionPlan(problem, 2),
          result_(input_heads(problem, result_in)),
          logsumexp_(input_heads(problem, logsumexp_in)),
          grad_(input_heads(problem, grad_in)),
          query_grad_(output_heads(problem, query_in)),
          key_grad_(output_heads(problem, key_in)),
          value_grad_(output_heads(problem, value_in)) {}

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            const Range heads = share(head_count_, part, threads_);
            for (std::int64_t head = heads.begin; head < heads.end; ++head) {
                for (const Heads* each : {&query_grad_, &key_grad_, &value_grad_}) each->matrix(launch, head).clear();
                const auto next = [&](const Heads& each) { return each.rows_of(launch, head + 1); };
                Multiplier product = multiplier(launch, part,
                                                {next(query_), next(key_), next(value_), next(result_), next(grad_),
                                                 next(query_grad_), next(key_grad_), next(value_grad_)},
                                                5);
                for (std::int64_t tile = 0; tile < query_tiles_; ++tile)
                    add_gradients(launch, head, queries_of(tile), part, product);
            }
        });
    }

private:
    void add_gradients(const Launch& launch, std::int64_t head, Range queries, int part, Multiplier& product) const {
        const Block query = query_.matrix(launch, head).part(queries);
        const Block grad = grad_.matrix(launch, head).part(queries);
        const Block result = result_.matrix(launch, head).part(queries);
        float mean_derivatives[tile_queries];
        for (std::int64_t index = 0; index < query.rows; ++index)
            mean_derivatives[index] = rows_.dot(grad.row(index), result.row(index), grad.columns);

        for_each_tile(launch, head, queries, [&](const Tile& tile) {
            const auto of_keys = [&](const Heads& operand) { return operand.matrix(launch, head).part(tile.keys); };
            const Block scores = tile_block(tile_memory(launch, part, 0), tile);
            const Block derivatives = tile_block(tile_memory(launch, part, 1), tile);
            product(query, of_keys(key_).transposed(), scores, false);
            product(grad, of_keys(value_).transposed(), derivatives, false);
            for (std::int64_t index = 0; index < query.rows; ++index) {
                const float logsumexp = *logsumexp_.row<float>(launch, head, queries.begin + index);
                rows_.differentiate(score_row(launch, tile, scores, index), logsumexp, mean_derivatives[index],
                                    derivatives.row(index));
            }
            product(derivatives, of_keys(key_), query_grad_.matrix(launch, head).part(queries), true);
            product(derivatives.transposed(), query, of_keys(key_grad_), true);
            product(scores.transposed(), grad, of_keys(value_grad_), true);
        });
    }

    Heads result_;
    Heads logsumexp_;
    Heads grad_;
    Heads query_grad_;
    Heads key_grad_;
    Heads value_grad_;
};

bool has_plain_rows(const Heads& operand) {
    return operand.layout() && !operand.layout()->is_transposed;
}

}  // namespace

std::unique_ptr<Plan> prepare_attention(const Problem& problem) {
    if (problem.real("dropout") != 0 || problem.has_output(mask_in)) return nullptr;
    if (problem.has_input(mask_in)) {
        const TensorInfo mask = problem.input(mask_in);
        if (mask.shape[3] > 1 && mask.strides[3] != 1) return nullptr;
    }
    const bool is_backward = problem.op() == "attention_backward";
    for (const int at : {query_in, key_in, value_in, result_in, grad_in}) {
        if (problem.has_input(at) && !has_plain_rows(input_heads(problem, at))) return nullptr;
    }
    for (int at = 0; at < (is_backward ? 3 : 1); ++at) {
        if (!has_plain_rows(output_heads(problem, at))) return nullptr;
    }
    return is_backward ? prepare_as<BackwardPlan>(problem) : prepare_as<ForwardPlan>(problem);
}

}  // namespace tenon::onednn
