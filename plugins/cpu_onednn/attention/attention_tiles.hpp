// What attention and its gradient share. A *tile* is 64 queries of a head against 256 of its keys, whose operands are
// copied as dense f32 and stay in L2. A *strip* is as many of those queries as a panel is wide, with the keys that they
// may see, and stays in L1. No whole matrix of scores is ever stored.
#pragma once

#include <tenon/plugin/kernel.hpp>

#include <optional>

#include "elementwise/tile_functions.hpp"
#include "matmul/panel_products.hpp"
#include "score_rows.hpp"
#include "score_strips.hpp"

namespace tenon::onednn::attention {

enum Input { query_in, key_in, value_in, mask_in, seed_in, result_in, logsumexp_in, grad_in };

inline constexpr std::int64_t tile_queries = 64;
inline constexpr std::int64_t tile_keys = 256;

/// A matrix in a thread's scratch memory, or a part of one. Its rows reach to whole vectors.
struct Block {
    float* data;
    std::int64_t rows;
    std::int64_t columns;
    Steps steps;

    float* row(std::int64_t index) const { return data + index * steps.row; }
    Block rows_in(Range range) const { return {row(range.begin), range.size(), columns, steps}; }
    Block columns_in(Range range) const { return transposed().rows_in(range).transposed(); }
    Block transposed() const { return {data, columns, rows, steps.transposed()}; }
    void clear() const { std::fill_n(data, rows * steps.row, 0.0F); }
};

/// Hands out blocks one after another. Without memory it only counts.
class Scratch {
public:
    explicit Scratch(float* memory = nullptr) : memory_(memory) {}

    Block take(std::int64_t rows, std::int64_t columns);
    std::int64_t size() const { return size_; }

private:
    float* memory_;
    std::int64_t size_ = 0;
};

/// An operand of `[batch, heads, rows, ...]`. Heads are numbered through the whole batch.
class Heads {
public:
    static Heads input(const plugin::Problem& problem, int index) { return {problem.input(index), index}; }
    static Heads output(const plugin::Problem& problem, int index) {
        return {problem.output(index), problem.input_count() + index};
    }

    /// The start of a row, or for the logsumexp the one number of that query.
    template <class T = std::byte>
    T* row(const plugin::Launch& launch, std::int64_t head, std::int64_t index) const {
        const plugin::Dims& strides = tensor.strides;
        const std::int64_t start = head / tensor.shape[1] * strides[0] + head % tensor.shape[1] * strides[1];
        return reinterpret_cast<T*>(launch.operand(launch_index_) +
                                    (start + index * strides[2]) * size_of(tensor.dtype));
    }

    std::int64_t rows() const { return tensor.shape[2]; }
    std::int64_t columns() const { return tensor.shape[3]; }
    Steps steps() const { return {tensor.strides[2], tensor.strides[3]}; }

    /// Each copies as many rows as the block has, from `first` on.
    void load(const plugin::Launch& launch, std::int64_t head, std::int64_t first, const Block& to) const;
    void store(const plugin::Launch& launch, std::int64_t head, std::int64_t first, const Block& from) const;

    /// To be fetched; nothing beyond the last row or head.
    StridedRows memory_of(const plugin::Launch& launch, std::int64_t head, Range range) const;

    plugin::TensorInfo tensor;

private:
    Heads(plugin::TensorInfo info, int launch_index) : tensor(std::move(info)), launch_index_(launch_index) {}

    int launch_index_;
};

/// The problem that both ways have in common.
struct Attention {
    explicit Attention(const plugin::Problem& problem);

    /// Tiles of queries are numbered through all heads.
    std::int64_t task_count() const { return head_count * query_tiles; }

    std::int64_t head_of(std::int64_t task) const { return task / query_tiles; }

    /// Early and late queries take turns, which evens out the threads' shares under a causal mask.
    Range queries_of(std::int64_t task) const;

    StridedRows memory_of(const Heads& operand, const plugin::Launch& launch, std::int64_t task) const {
        return operand.memory_of(launch, head_of(task), queries_of(task));
    }

    Heads query;
    Heads key;
    Heads value;
    std::optional<Heads> mask;
    std::int64_t head_count;
    std::int64_t query_tiles;
    float scale;
    bool is_causal;
    double dropout;
    int threads;

    PanelKernel kernel = panel_kernel();
    ScoreStrips strips = score_strips();
    ScoreRows rows = score_rows();
    CopyBlock copy = block_copier(sizeof(float));
    TileFunction draw = random_function(DType::f32);
};

struct Strip {
    /// Counted from the tile's first.
    Range queries;
    Range keys;
};

/// One thread's walk through the tiles.
class TileWalker {
public:
    /// Each tile has so many `products`.
    TileWalker(const Attention& attention, int products, Scratch& scratch);

    /// Loads the task's queries. The products of its last tile fetch `wanted`, and each tile's fetch the keys and
    /// values of the next: rows so short and far apart are not foreseen.
    void start(const plugin::Launch& launch, std::int64_t task, std::initializer_list<StridedRows> wanted);

    /// Moves on to the next keys that these queries may see, without those that the mask hides at either end.
    bool next_tile();

    /// Calls `visit(strip)` for each that has keys. A later one has all keys of an earlier one.
    template <class Visit>
    void for_each_strip(const Visit& visit) const {
        const std::int64_t width = std::max<std::int64_t>(attention_.kernel.width, 16);
        for (std::int64_t first = 0; first < queries_.size(); first += width) {
            const std::int64_t end = std::min(queries_.size(), first + width);
            const std::int64_t seen = attention_.is_causal ? std::min(keys_.end, queries_.begin + end) : keys_.end;
            if (seen > keys_.begin) visit(Strip{{first, end}, {0, seen - keys_.begin}});
        }
    }

    /// Multiplies the strip's keys and queries into its part of `scores()`.
    ScoreStrip products_of(const Strip& strip);

    void multiply(const Block& a, const Block& b, const Block& c, bool accumulates);

    /// Also zeroes the rest of the last vector of each of the rows that it writes.
    void transpose(const Block& from, const Block& to) const;

    /// The part of a block with a column for each query, in whole vectors.
    Block columns_of(const Block& block, Range queries) const;

    Range key_range() const { return keys_; }
    Block queries() const { return query_rows_.rows_in({0, queries_.size()}); }
    Block keys() const { return key_rows_.rows_in(keys_.shifted(-loaded_.begin)); }
    Block values() const { return value_rows_.rows_in(keys_.shifted(-loaded_.begin)); }
    Block scores() const { return scores_; }

private:
    template <class T>
    Range without_hidden(Range keys, T hidden) const;
    void load_keys();
    void look_ahead(bool is_last);
    void load_bias(const Strip& strip, ScoreStrip& scores) const;
    void draw(const Strip& strip, ScoreStrip& scores) const;

    const Attention& attention_;
    int products_;
    Block query_rows_, query_columns_, key_rows_, value_rows_, scores_;
    /// A strip's bias or draws with a row for each query, and then as its scores lie.
    Block staged_, bias_, draws_;
    const plugin::Launch* launch_ = nullptr;
    std::int64_t head_ = -1;
    std::int64_t next_head_ = 0;
    Range queries_;
    Range keys_;
    std::int64_t next_key_ = 0;
    /// The keys and values that are in their blocks.
    Range loaded_;
    /// The first two are for keys and values.
    StridedRows wanted_[Lookahead::most_blocks];
    Lookahead lookahead_{wanted_, 0};
};

std::unique_ptr<plugin::Plan> prepare_backward(const plugin::Problem& problem);

}  // namespace tenon::onednn::attention
