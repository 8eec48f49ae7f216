#include "attention_tiles.hpp"

#include <limits>
#include <utility>

#include "matmul/gemm.hpp"

namespace tenon::onednn::attention {
namespace {

using namespace plugin;

constexpr std::int64_t widest_vector = widest_panel / 2;

/// What lies there would be multiplied too, and if it were subnormal, slowly.
void clear_padding(const Block& block) {
    const std::int64_t padding = round_up(block.columns, widest_vector) - block.columns;
    for (std::int64_t row = 0; padding > 0 && row < block.rows; ++row)
        std::fill_n(block.row(row) + block.columns, padding, 0.0F);
}

/// All of a head's keys and values are copied only once, unless that would take much memory on every thread.
std::int64_t kept_keys(const Attention& attention) {
    const std::int64_t keys = attention.key.rows(),
                       floats = keys * (attention.key.columns() + attention.value.columns());
    return floats <= 1 << 19 ? keys : std::min(keys, tile_keys);
}

}  // namespace

Block Scratch::take(std::int64_t rows, std::int64_t columns) {
    const std::int64_t step = round_up(columns, widest_vector) | widest_vector;  // an odd number of cache lines
    size_ += rows * step;
    return {memory_ != nullptr ? memory_ + size_ - rows * step : nullptr, rows, columns, {step, 1}};
}

void Heads::load(const Launch& launch, std::int64_t head, std::int64_t first, const Block& to) const {
    convert_rows({to.data, to.steps}, {row(launch, head, first), {tensor.strides[2], 1}, tensor.dtype}, to.rows,
                 to.columns);
    clear_padding(to);
}

void Heads::store(const Launch& launch, std::int64_t head, std::int64_t first, const Block& from) const {
    convert_rows({row(launch, head, first), {tensor.strides[2], 1}, tensor.dtype}, {from.data, from.steps}, from.rows,
                 from.columns);
}

StridedRows Heads::memory_of(const Launch& launch, std::int64_t head, Range range) const {
    if (head == tensor.shape[0] * tensor.shape[1] || range.size() == 0) return {};
    return MatrixView{row(launch, head, 0), {tensor.strides[2], 1}, tensor.dtype}.memory_of(
        {range.begin, std::min(rows(), range.end)}, {0, columns()});
}

Attention::Attention(const Problem& problem)
    : query(Heads::input(problem, query_in)),
      key(Heads::input(problem, key_in)),
      value(Heads::input(problem, value_in)),
      head_count(query.tensor.shape[0] * query.tensor.shape[1]),
      query_tiles(divide_up(query.rows(), tile_queries)),
      scale(static_cast<float>(problem.real("scale"))),
      is_causal(problem.integer("causal") != 0),
      dropout(problem.real("dropout")),
      threads(threads_for(2 * static_cast<double>(query.tensor.numel()) * static_cast<double>(key.rows()),
                          problem.thread_count())) {
    if (problem.has_input(mask_in)) mask = Heads::input(problem, mask_in);
}

Range Attention::queries_of(std::int64_t task) const {
    const std::int64_t turn = task % query_tiles;
    return share(query.rows(), turn % 2 == 0 ? turn / 2 : query_tiles - 1 - turn / 2, query_tiles,
                 std::max(kernel.width, widest_vector));
}

TileWalker::TileWalker(const Attention& attention, int products, Scratch& scratch)
    : attention_(attention),
      products_(products),
      query_rows_(scratch.take(tile_queries, attention.query.columns())),
      query_columns_(scratch.take(attention.query.columns(), tile_queries)),
      key_rows_(scratch.take(kept_keys(attention), attention.key.columns())),
      value_rows_(scratch.take(kept_keys(attention), attention.value.columns())),
      scores_(scratch.take(tile_keys, tile_queries)),
      staged_(scratch.take(widest_panel, tile_keys)),
      bias_(scratch.take(attention.mask ? tile_keys : 0, tile_queries)),
      draws_(scratch.take(attention.dropout != 0 ? tile_keys : 0, tile_queries)) {}

void TileWalker::start(const Launch& launch, std::int64_t task, std::initializer_list<StridedRows> wanted) {
    launch_ = &launch;
    if (std::exchange(head_, attention_.head_of(task)) != attention_.head_of(task)) loaded_ = {};
    next_head_ = attention_.head_of(task + 1);
    queries_ = attention_.queries_of(task);
    next_key_ = 0;
    std::ranges::copy(wanted, wanted_ + 2);
    attention_.query.load(launch, head_, queries_.begin, queries());
    transpose(queries(), query_columns_);
}

bool TileWalker::next_tile() {
    const std::int64_t count = attention_.key.rows(),
                       end = attention_.is_causal ? std::min(count, queries_.end) : count;
    for (keys_ = {}; keys_.size() <= 0; next_key_ += tile_keys) {
        if (next_key_ >= end) return false;
        keys_ = {next_key_, std::min(end, next_key_ + tile_keys)};
        if (!attention_.mask) continue;
        keys_ = attention_.mask->tensor.dtype == DType::boolean
                    ? without_hidden<std::uint8_t>(keys_, 0)
                    : without_hidden(keys_, -std::numeric_limits<float>::infinity());
    }
    load_keys();
    look_ahead(next_key_ >= end);
    return true;
}

void TileWalker::look_ahead(bool is_last) {
    const std::int64_t head = is_last ? next_head_ : head_, first = is_last ? 0 : next_key_;
    const bool are_kept = head == head_ && first >= loaded_.begin && first < loaded_.end;
    const Range coming{first, are_kept ? first : first + tile_keys};
    wanted_[0] = attention_.key.memory_of(*launch_, head, coming);
    wanted_[1] = attention_.value.memory_of(*launch_, head, coming);
    lookahead_ = {std::span(wanted_, is_last ? std::size(wanted_) : 2),
                  products_ * queries_.size() * attention_.query.columns() * keys_.size()};
}

template <class T>
Range TileWalker::without_hidden(Range keys, T hidden) const {
    Range seen{keys.end, keys.begin};
    const auto [step, key_step] = attention_.mask->steps();
    const T* mask = attention_.mask->row<T>(*launch_, head_, queries_.begin);
    for (std::int64_t index = 0; index < (step == 0 ? 1 : queries_.size()); ++index, mask += step) {
        Range own = keys;
        while (own.begin < seen.begin && mask[own.begin * key_step] == hidden) ++own.begin;
        while (own.end > seen.end && mask[(own.end - 1) * key_step] == hidden) --own.end;
        seen = own;
    }
    return seen;
}

void TileWalker::load_keys() {
    if (keys_.begin < loaded_.begin || keys_.begin > loaded_.end || keys_.end > loaded_.begin + key_rows_.rows)
        loaded_ = {keys_.begin, keys_.begin};
    if (keys_.end <= loaded_.end) return;
    const Range missing = Range{loaded_.end, keys_.end}.shifted(-loaded_.begin);
    attention_.key.load(*launch_, head_, loaded_.end, key_rows_.rows_in(missing));
    attention_.value.load(*launch_, head_, loaded_.end, value_rows_.rows_in(missing));
    loaded_.end = keys_.end;
}

ScoreStrip TileWalker::products_of(const Strip& strip) {
    const Block products = columns_of(scores_.rows_in(strip.keys), strip.queries);
    multiply(keys().rows_in(strip.keys), columns_of(query_columns_, strip.queries), products, false);
    ScoreStrip scores{
        .values = products.data,
        .step = products.steps.row,
        .keys = products.rows,
        .queries = strip.queries.size(),
        .scale = attention_.scale,
        .diagonal = attention_.is_causal ? queries_.begin + strip.queries.begin - keys_.begin : tile_keys};
    if (attention_.mask) load_bias(strip, scores);
    if (attention_.dropout != 0) draw(strip, scores);
    return scores;
}

void TileWalker::load_bias(const Strip& strip, ScoreStrip& scores) const {
    const Heads& mask = *attention_.mask;
    const MatrixView part = MatrixView{mask.row(*launch_, head_, queries_.begin), mask.steps(), mask.tensor.dtype}.from(
        strip.queries.begin, keys_.begin);
    scores.shares_bias = part.steps.row == 0;
    scores.bias = bias_.data;
    const Block rows{scores.shares_bias ? bias_.data : staged_.data, scores.shares_bias ? 1 : scores.queries,
                     scores.keys, staged_.steps};
    if (part.type == DType::f32) attention_.copy(rows.data, rows.steps, part.data, part.steps, rows.rows, rows.columns);
    for (std::int64_t at = 0; part.type == DType::boolean && at < rows.rows; ++at) {
        attention_.strips.bias_of(rows.row(at), static_cast<const std::uint8_t*>(part.from(at, 0).data),
                                  part.steps.column, rows.columns);
    }
    if (!scores.shares_bias) transpose(rows, bias_);
}

void TileWalker::draw(const Strip& strip, ScoreStrip& scores) const {
    const std::int64_t query = head_ * attention_.query.rows() + queries_.begin + strip.queries.begin;
    const std::int64_t counter = 0, all_keys = attention_.key.rows();
    const TilePositions positions{scores.queries, scores.keys, query * all_keys + keys_.begin, all_keys, 1};
    attention_.draw(staged_.data, launch_->input(seed_in), &counter, &positions, nullptr, scores.queries * scores.keys);
    transpose({staged_.data, scores.queries, scores.keys, {scores.keys, 1}}, draws_);
    scores.draws = draws_.data;
    scores.dropout = static_cast<float>(attention_.dropout);
    scores.kept = static_cast<float>(attention_.dropout < 1 ? 1 / (1 - attention_.dropout) : 0);
}

void TileWalker::multiply(const Block& a, const Block& b, const Block& c, bool accumulates) {
    if (attention_.kernel.width < 16) {  // our own products pay only with vectors
        const auto layout = [](const Block& each) { return *MatrixLayout::of(each.rows, each.columns, each.steps); };
        return onednn::multiply(
            {DType::f32, c.rows, c.columns, a.columns, layout(a), layout(b), layout(c), accumulates}, a.data, b.data,
            c.data);
    }
    attention_.kernel.multiply({.rows = c.rows,
                                .depth = a.columns,
                                .a = a.data,
                                .a_steps = a.steps,
                                .panel = b.data,
                                .c = c.data,
                                .c_step = c.steps.row,
                                .accumulates = accumulates,
                                .columns = c.columns,
                                .lookahead = &lookahead_,
                                .b_step = b.steps.row});
}

void TileWalker::transpose(const Block& from, const Block& to) const {
    attention_.copy(to.data, to.steps, from.data, from.steps.transposed(), from.columns, from.rows);
    clear_padding({to.data, from.columns, from.rows, to.steps});
}

Block TileWalker::columns_of(const Block& block, Range queries) const {
    return block.columns_in({queries.begin, round_up(queries.end, attention_.kernel.width / 2)});
}

}  // namespace tenon::onednn::attention
