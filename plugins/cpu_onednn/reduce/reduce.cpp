// `reduce`, bound by memory. A block is a *group* of neighbouring outputs by a stretch of one reduced axis,
// with its rows along whichever of the two is denser in memory. It is read in place if it can be, and else staged in
// L1. Threads share the groups or, when those are few, the stretches, whose totals are then merged in order.
#include <tenon/plugin/element.hpp>

#include "block_reduce.hpp"
#include "elementwise/tile_functions.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"

namespace tenon::onednn {
namespace {

// In elements.
constexpr std::int64_t staging_capacity = most_totals;
constexpr std::int64_t longest_row = 4096;
constexpr std::int64_t direct_block = 1 << 16;
/// Below these sizes, the work between blocks or rows costs more than staging a longer axis.
constexpr std::int64_t tiny_block = 32;
constexpr std::int64_t tiny_row = 12;

/// Room for `most_totals` elements of any dtype.
struct alignas(64) Buffer {
    std::int64_t words[most_totals];
};

Reduction parse_kind(std::string_view name) {
    constexpr std::string_view names[] = {"sum", "prod", "max", "min", "argmax", "argmin"};
    const auto* found = std::ranges::find(names, name);
    if (found == std::end(names)) throw std::invalid_argument("reduce has no kind '" + std::string(name) + "'");
    return static_cast<Reduction>(found - names);
}

/// The bits of the total, of `type`, from which a reduction starts.
std::int64_t identity(Reduction kind, DType type) {
    std::int64_t bits = 0;
    const double infinity = std::numeric_limits<double>::infinity();  // becomes an integer's limit
    const double extreme = kind == Reduction::max || kind == Reduction::argmax ? -infinity : infinity;
    store_element(type, &bits, 0, kind == Reduction::sum ? 0 : kind == Reduction::prod ? 1 : extreme);
    return bits;
}

/// Converts dense arrays between any two dtypes.
class Converter {
public:
    Converter(DType to, DType from) {
        const DType middle = size_of(to) == 2 || size_of(from) == 2 ? DType::f32 : from;
        if (from != middle) steps_.push_back(conversion_function(middle, from));
        if (middle != to) steps_.push_back(conversion_function(to, middle));
    }

    bool is_needed() const { return !steps_.empty(); }

    /// Returns the result's place: `data`, or one of the buffers. `data` may lie in `second`.
    const void* operator()(const void* data, std::int64_t count, void* first, void* second) const {
        for (const TileFunction step : steps_) {
            step(first, data, nullptr, nullptr, nullptr, count);
            data = first;
            std::swap(first, second);
        }
        return data;
    }

private:
    std::vector<TileFunction> steps_;
};

/// Ordered as the input lies, but with its broadcast axes outermost, where they do not cut its rows short.
Loop in_input_order(Loop loop) {
    Dims keys = loop.strides[0];
    std::ranges::replace(keys, 0, INT64_MAX);
    loop.strides.push_back(keys);
    loop = loop.ordered_by(static_cast<int>(loop.strides.size()) - 1);
    loop.strides.pop_back();
    return loop.coalesced();
}

class ReducePlan : public Plan {
public:
    explicit ReducePlan(const Problem& problem)
        : kind_(parse_kind(problem.text("kind"))),
          input_type_(problem.input(0).dtype),
          output_type_(problem.output(0).dtype),
          total_type_(is_floating(input_type_) ? DType::f64 : DType::i64),
          // A product of f32 values could overflow on the way to a result that does not.
          value_type_(is_floating(input_type_) && kind_ != Reduction::prod ? compute_type(input_type_) : total_type_),
          to_values_(value_type_, input_type_),
          to_output_(output_type_, locates() ? DType::i64 : total_type_),
          identity_(identity(kind_, total_type_)),
          stage_(block_copier(size_of(input_type_))),
          store_(block_copier(size_of(output_type_))),
          merge_(column_reducer(kind_, total_type_)) {
        const Loop loop = broadcast_loop(problem.input(0).shape, problem.operands());
        const Loop reduced = loop.over(problem.integers("axes"));
        groups_ = in_input_order(loop.without(problem.integers("axes")));
        stretches_ = locates() ? reduced.coalesced() : in_input_order(reduced);
        stretches_.strides[1] = row_major_strides(stretches_.shape);
        choose_block();
        reduce_ = reduces_rows_ ? row_reducer(kind_, value_type_) : column_reducer(kind_, value_type_);
        threads_ = threads_for(static_cast<double>(loop.count() * size_of(value_type_)), problem.thread_count());
        shares_stretches_ = threads_ > 1 && groups_.count() < 4 * threads_ && stretches_.count() > groups_.count();
    }

    /// For each thread the values of all groups, and then the same for positions.
    std::size_t workspace_size() const override {
        return shares_stretches_ ? 2 * threads_ * partial_step() * sizeof(std::int64_t) : 0;
    }

    void run(const Launch& launch) const override {
        parallel(threads_,
                 [&](int part) { shares_stretches_ ? run_stretches(launch, part) : run_groups(launch, part); });
        if (shares_stretches_) merge_stretches(launch);
    }

private:
    bool locates() const { return kind_ == Reduction::argmax || kind_ == Reduction::argmin; }
    std::int64_t partial_step() const { return round_up(groups_.count() * group_size_, 8); }

    std::int64_t outputs_in(const Cursor<2>& group) const {
        return std::min(group_size_, outputs_ - group.inner_coordinate(group_level_) * group_size_);
    }

    /// The innermost axes, unless they make a tiny block. Positions have to come in order.
    std::pair<int, int> block_axes() const {
        const int across = groups_.rank() - 1, along = stretches_.rank() - 1;
        if (groups_.shape[across] * stretches_.shape[along] >= tiny_block) return {across, along};
        const int wide = longest_axis(groups_), deep = locates() ? along : longest_axis(stretches_);
        return groups_.shape[wide] > stretches_.shape[deep] ? std::pair(wide, along) : std::pair(across, deep);
    }

    void choose_block() {
        const auto [group_axis, stretch_axis] = block_axes();
        group_level_ = groups_.rank() - 1 - group_axis;
        stretch_level_ = stretches_.rank() - 1 - stretch_axis;
        outputs_ = groups_.shape[group_axis];
        length_ = stretches_.shape[stretch_axis];
        output_step_ = groups_.strides[1][group_axis];
        const Steps across{stretches_.strides[0][stretch_axis], groups_.strides[0][group_axis]};
        const bool has_tiny_rows = length_ == 1 || (length_ < tiny_row && outputs_ >= tiny_block);
        const bool rows_are_denser = across.column == 0 || (across.row != 0 && across.row < across.column);
        const bool has_few_columns = outputs_ == 1 || (locates() && outputs_ < 4 && length_ >= tiny_block);
        reduces_rows_ = has_few_columns || (!has_tiny_rows && rows_are_denser);
        steps_ = reduces_rows_ ? across.transposed() : across;
        const bool is_direct = steps_.column == 1 && !to_values_.is_needed();
        const std::int64_t capacity = is_direct ? direct_block : staging_capacity;
        if (reduces_rows_) {
            stretch_size_ = std::min({length_, longest_row, capacity});
            group_size_ = stretch_size_ < length_ ? 1 : std::min({outputs_, capacity / 4 / length_ + 1, most_totals});
        } else {
            group_size_ = std::min(outputs_, is_direct ? most_totals : 128);
            stretch_size_ = std::min(length_, capacity / group_size_ * (is_direct && group_size_ > 256 ? 4 : 1));
        }
        tile_axis(groups_, group_axis, group_size_);
        tile_axis(stretches_, stretch_axis, stretch_size_);
    }

    void run_groups(const Launch& launch, int part) const {
        Buffer values, positions;
        const Totals totals{&values, positions.words};
        const Range mine = share(groups_.count(), part, threads_);
        Cursor<2> group(groups_, mine.begin);
        for (std::int64_t index = mine.begin; index < mine.end; ++index, group.advance()) {
            accumulate(launch, group, {0, stretches_.count()}, totals);
            write(launch, group, totals);
        }
    }

    void run_stretches(const Launch& launch, int part) const {
        std::int64_t* values = launch.workspace<std::int64_t>() + part * partial_step();
        Cursor<2> group(groups_, 0);
        for (std::int64_t left = groups_.count(); left > 0; --left, group.advance(), values += group_size_) {
            const Totals totals{values, values + threads_ * partial_step()};
            accumulate(launch, group, share(stretches_.count(), part, threads_), totals);
        }
    }

    void merge_stretches(const Launch& launch) const {
        Buffer values, positions;
        const Totals totals{&values, positions.words};
        const std::int64_t* partial = launch.workspace<std::int64_t>();
        Cursor<2> group(groups_, 0);
        for (std::int64_t left = groups_.count(); left > 0; --left, group.advance(), partial += group_size_) {
            reset(totals, outputs_in(group));
            merge_({partial, threads_, outputs_in(group), partial_step()}, totals);
            for (std::int64_t at = 0; locates() && at < outputs_in(group); ++at) {
                const std::int64_t winning_part = positions.words[at];
                positions.words[at] = partial[(threads_ + winning_part) * partial_step() + at];
            }
            write(launch, group, totals);
        }
    }

    void reset(Totals totals, std::int64_t count) const {
        std::fill_n(static_cast<std::int64_t*>(totals.values), count, identity_);
        if (locates()) std::fill_n(totals.positions, count, 0);
    }

    void accumulate(const Launch& launch, const Cursor<2>& group, Range range, Totals totals) const {
        Buffer first, second;
        const std::int64_t outputs = outputs_in(group);
        reset(totals, outputs);
        Cursor<2> stretch(stretches_, range.begin);
        for (std::int64_t left = range.size(); left > 0; --left, stretch.advance()) {
            const std::int64_t length =
                std::min(stretch_size_, length_ - stretch.inner_coordinate(stretch_level_) * stretch_size_);
            Block block{launch.input(0) + (group.offset(0) + stretch.offset(0)) * size_of(input_type_),
                        reduces_rows_ ? outputs : length, reduces_rows_ ? length : outputs, steps_.row,
                        stretch.offset(1)};
            if (steps_.column != 1 || (to_values_.is_needed() && block.rows > 1 && steps_.row != block.columns)) {
                stage_(&second, {block.columns, 1}, block.data, steps_, block.rows, block.columns);
                block.data = &second;
                block.row_step = block.columns;
            }
            block.data = to_values_(block.data, block.rows * block.columns, &first, &second);
            reduce_(block, totals);
        }
    }

    void write(const Launch& launch, const Cursor<2>& group, Totals totals) const {
        Buffer spare;
        void* results = locates() ? totals.positions : totals.values;
        store_(launch.output(0) + group.offset(1) * size_of(output_type_), {0, output_step_},
               to_output_(results, outputs_in(group), &spare, results), {0, 1}, 1, outputs_in(group));
    }

    Reduction kind_;
    DType input_type_;
    DType output_type_;
    DType total_type_;
    DType value_type_;
    Converter to_values_;
    Converter to_output_;
    std::int64_t identity_;
    CopyBlock stage_;
    CopyBlock store_;
    ReduceBlock merge_;
    ReduceBlock reduce_ = nullptr;

    /// Over the input and the output. The axis at `group_level_` has `outputs_` elements, in groups of `group_size_`.
    Loop groups_;
    int group_level_ = 0;
    std::int64_t outputs_ = 1;
    std::int64_t group_size_ = 1;
    std::int64_t output_step_ = 0;
    /// Over the input and the position. The axis at `stretch_level_` has `length_` elements, in stretches of
    /// `stretch_size_`.
    Loop stretches_;
    int stretch_level_ = 0;
    std::int64_t length_ = 1;
    std::int64_t stretch_size_ = 1;
    /// Of a block in the input.
    Steps steps_;
    bool reduces_rows_ = false;
    bool shares_stretches_ = false;
    int threads_ = 1;
};

}  // namespace

std::unique_ptr<Plan> prepare_reduce(const Problem& problem) {
    return prepare_as<ReducePlan>(problem);
}

}  // namespace tenon::onednn
