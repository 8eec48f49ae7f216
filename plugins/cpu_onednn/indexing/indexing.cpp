// `gather` and the scatters, bound by memory. They go run by run along the innermost axis. Where the index
// is the same along a run, as when whole rows are selected, it is checked once and the run moves as vectors.
#include <tenon/plugin/element.hpp>

#include <optional>

#include "base_copy.hpp"
#include "batches.hpp"
#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

// The operands of the loop over the index's shape. The *table* is the one that is indexed: what `gather` reads and
// `scatter` writes. Its stride along the op's axis is 0 in the loop, and the index supplies that part of the offset.
enum { table_operand, index_operand, list_operand };

Loop index_loop(const TensorInfo& table, const TensorInfo& index, const TensorInfo& list, std::int64_t axis) {
    Loop loop{index.shape, {table.strides, index.strides, list.strides}};
    loop.strides[table_operand][axis] = 0;
    return loop;
}

/// Out of line, so that the loops stay short.
[[gnu::noinline]] std::int64_t checked_apart(std::int64_t index, std::int64_t size, bool wraps) {
    return checked_index(index, size, wraps);
}

/// What both directions know of the indexed axis.
struct IndexedAxis {
    std::int64_t size;
    std::int64_t stride;
    bool wraps;

    IndexedAxis(const Problem& problem, const TensorInfo& table)
        : size(table.shape[problem.integer("axis")]),
          stride(table.strides[problem.integer("axis")]),
          wraps(problem.integer("wrap") != 0) {}

    [[gnu::always_inline]] std::int64_t position(std::int64_t index) const {
        if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size)) [[likely]]
            return index;
        return checked_apart(index, size, wraps);
    }

    [[gnu::always_inline]] std::int64_t offset(std::int64_t index) const { return position(index) * stride; }
};

/// A loop cut into runs along its innermost axis. If that is tiny, they go along the nearest axis that is not, and are
/// short enough to stay in the cache while the tiny ones take their turns.
class Runs {
public:
    Runs(const Loop& loop, std::int64_t longest) : grid_(loop.ordered_by(list_operand).coalesced()) {
        constexpr std::int64_t tiny = 16, strided_run = 128, short_row = 128, rows_at_once = 32;
        int axis = grid_.rank() - 1;
        const std::int64_t least_run = grid_.strides[index_operand][axis] == 0 ? tiny / 2 : tiny;
        for (std::int64_t inside = 1;
             axis > 0 && grid_.shape[axis] < least_run && inside * grid_.shape[axis] <= 2 * tiny;)
            inside *= grid_.shape[axis--];
        // Short rows that share their indices go column by column, so that each index is checked once for many.
        const Dims& index = grid_.strides[index_operand];
        const bool goes_down = axis > 0 && axis == grid_.rank() - 1 && index[axis] != 0 && index[axis - 1] == 0 &&
                               grid_.shape[axis] <= short_row && grid_.shape[axis - 1] >= rows_at_once;
        if (goes_down) --axis;
        level_ = grid_.rank() - 1 - axis;
        length_ = grid_.shape[axis];
        run_ = std::min(length_, level_ == 0 ? longest : goes_down ? rows_at_once : strided_run);
        for (int operand = 0; operand < 3; ++operand) steps_[operand] = grid_.strides[operand][axis];
        tile_axis(grid_, axis, run_);
    }

    std::int64_t count() const { return grid_.count(); }
    std::int64_t step(int operand) const { return steps_[operand]; }
    bool selects_rows() const { return steps_[index_operand] == 0; }

    /// Whether they go along the indexed axis, and all three operands are dense along it.
    bool are_dense(const IndexedAxis& axis) const {
        return axis.stride == 1 && steps_[table_operand] == 0 && steps_[index_operand] == 1 &&
               steps_[list_operand] == 1;
    }

    /// Calls `visit(cursor, length)` for each run of the range.
    template <class Visit>
    void for_each(Range range, const Visit& visit) const {
        Cursor<3> cursor(grid_, range.begin);
        for (std::int64_t left = range.size(); left > 0; --left, cursor.advance()) {
            visit(cursor, std::min(run_, length_ - cursor.inner_coordinate(level_) * run_));
        }
    }

private:
    Loop grid_;
    /// The axis of the runs, counted from the innermost.
    int level_;
    std::int64_t length_;
    std::int64_t run_;
    std::int64_t steps_[3];
};

constexpr std::int64_t longest_run = 4096;

double indexing_work(const TensorInfo& list) {
    return static_cast<double>(list.numel()) * static_cast<double>(2 * size_of(list.dtype) + sizeof(std::int64_t));
}

template <class T>
class GatherPlan : public Plan {
public:
    explicit GatherPlan(const Problem& problem)
        : axis_(problem, problem.input(0)),
          runs_(index_loop(problem.input(0), problem.input(1), problem.output(0), problem.integer("axis")),
                longest_run),
          copy_(block_copier(sizeof(T))),
          threads_(threads_for(indexing_work(problem.output(0)), problem.thread_count())) {}

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            runs_.for_each(share(runs_.count(), part, threads_), [&](const Cursor<3>& cursor, std::int64_t length) {
                gather_run(launch.input<T>(0) + cursor.offset(table_operand),
                           launch.input<std::int64_t>(1) + cursor.offset(index_operand),
                           launch.output<T>(0) + cursor.offset(list_operand), length);
            });
        });
    }

private:
    void gather_run(const T* table, const std::int64_t* index, T* list, std::int64_t length) const {
        const IndexedAxis axis = axis_;
        const std::int64_t table_step = runs_.step(table_operand);
        const std::int64_t index_step = runs_.step(index_operand);
        const std::int64_t list_step = runs_.step(list_operand);
        if (runs_.selects_rows())
            return copy_(list, {0, list_step}, table + axis.offset(*index), {0, table_step}, 1, length);
        const auto element_at = [table](std::int64_t place) { return table[place]; };
        if (runs_.are_dense(axis)) {
            return in_batches(
                {0, length}, [=](std::int64_t at) { return axis.position(index[at]); }, element_at,
                [=](std::int64_t at, std::int64_t, T element) { list[at] = element; });
        }
        in_batches(
            {0, length}, [=](std::int64_t at) { return at * table_step + axis.offset(index[at * index_step]); },
            element_at, [=](std::int64_t at, std::int64_t, T element) { list[at * list_step] = element; });
    }

    IndexedAxis axis_;
    Runs runs_;
    CopyBlock copy_;
    int threads_;
};

/// A scatter's opcode if it overwrites.
constexpr int assigns = TENON_OP_CAST;

template <int opcode, class T>
T combined(T old, T given) {
    if constexpr (opcode == TENON_OP_ADD) return old + given;
    if constexpr (opcode == TENON_OP_MAX) return larger(old, given);
    if constexpr (opcode == TENON_OP_MIN) return smaller(old, given);
    return given;
}

/// Each thread takes a slice of an axis other than the op's, so no two write the same element, and each element gets
/// its terms in the order of the index.
template <class T, int opcode>
class ScatterPlan : public Plan {
public:
    explicit ScatterPlan(const Problem& problem)
        : axis_(problem, problem.output(0)),
          combine_(opcode == assigns ? nullptr : arithmetic_function(opcode, problem.output(0).dtype)),
          copy_(block_copier(sizeof(T))),
          base_(problem) {
        const TensorInfo output = problem.output(0);
        const std::int64_t axis = problem.integer("axis");
        const Loop loop = index_loop(output, problem.input(1), problem.input(2), axis);
        // The axis that spans the most memory leaves the threads the fewest cache lines in common.
        const auto span = [&](int each) { return (loop.shape[each] - 1) * loop.strides[table_operand][each]; };
        int sliced = 0;
        for (int each = 1; each < loop.rank(); ++each) sliced = span(each) > span(sliced) ? each : sliced;
        const bool is_wide = span(sliced) * sizeof(T) >= 256;
        const int threads = is_wide ? threads_for(indexing_work(problem.input(2)), problem.thread_count()) : 1;
        const std::int64_t multiple = loop.strides[table_operand][sliced] == 1 ? 64 / sizeof(T) : 1;
        for (int part = 0; part < threads; ++part)
            add_slice(loop, sliced, share(loop.shape[sliced], part, threads, multiple));
    }

    void run(const Launch& launch) const override {
        base_.run(launch);
        parallel(static_cast<int>(slices_.size()), [&](int part) {
            if (slices_[part]) scatter_slice(launch, *slices_[part]);
        });
    }

private:
    struct Slice {
        Runs runs;
        std::array<std::int64_t, 3> offsets;
    };

    void add_slice(Loop loop, int axis, Range range) {
        std::optional<Slice>& slice = slices_.emplace_back();
        if (range.size() == 0) return;
        loop.shape[axis] = range.size();
        slice = Slice{Runs(loop, loop.count()), {}};
        for (int operand = 0; operand < 3; ++operand)
            slice->offsets[operand] = range.begin * loop.strides[operand][axis];
    }

    void scatter_slice(const Launch& launch, const Slice& slice) const {
        const IndexedAxis axis = axis_;
        const std::int64_t table_step = slice.runs.step(table_operand);
        const std::int64_t index_step = slice.runs.step(index_operand);
        const std::int64_t list_step = slice.runs.step(list_operand);
        const bool moves_rows = slice.runs.selects_rows() && table_step == 1 && list_step == 1;
        slice.runs.for_each({0, slice.runs.count()}, [&](const Cursor<3>& cursor, std::int64_t length) {
            const auto offset = [&](int operand) { return slice.offsets[operand] + cursor.offset(operand); };
            T* table = launch.output<T>(0) + offset(table_operand);
            const std::int64_t* index = launch.input<std::int64_t>(1) + offset(index_operand);
            const T* list = launch.input<T>(2) + offset(list_operand);
            if (moves_rows && length >= 8) {
                T* row = table + axis.offset(*index);
                if (opcode == assigns) return copy_(row, {}, list, {}, 1, length);
                return combine_(row, row, list, nullptr, nullptr, length);
            }
            if (slice.runs.selects_rows()) {
                T* const line = table + axis.offset(*index);
#pragma GCC unroll 4
                for (std::int64_t at = 0; at < length; ++at)
                    line[at * table_step] = combined<opcode>(line[at * table_step], list[at * list_step]);
                return;
            }
            const auto address_of = [table](std::int64_t place) { return table + place; };
            if (slice.runs.are_dense(axis)) {
                return in_batches(
                    {0, length}, [=](std::int64_t at) { return axis.position(index[at]); }, address_of,
                    [=](std::int64_t at, std::int64_t, T* element) {
                        *element = combined<opcode>(*element, list[at]);
                    });
            }
            in_batches(
                {0, length}, [=](std::int64_t at) { return at * table_step + axis.offset(index[at * index_step]); },
                address_of,
                [=](std::int64_t at, std::int64_t, T* element) {
                    *element = combined<opcode>(*element, list[at * list_step]);
                });
        });
    }

    IndexedAxis axis_;
    TileFunction combine_;
    CopyBlock copy_;
    BaseCopy base_;
    /// One for each thread; empty if there is nothing left for it.
    std::vector<std::optional<Slice>> slices_;
};

template <class T>
using AssigningPlan = ScatterPlan<T, assigns>;

}  // namespace

std::unique_ptr<Plan> prepare_gather(const Problem& problem) {
    return prepare_by_size<GatherPlan>(problem);
}

std::unique_ptr<Plan> prepare_scatter(const Problem& problem) {
    if (problem.op() == "scatter") return prepare_by_size<AssigningPlan>(problem);
    if (problem.op() == "scatter_extreme") {
        return visit_computed(problem.output(0).dtype, [&]<class T>(T) {
            return problem.integer("largest") != 0 ? prepare_as<ScatterPlan<T, TENON_OP_MAX>>(problem)
                                                   : prepare_as<ScatterPlan<T, TENON_OP_MIN>>(problem);
        });
    }
    switch (problem.output(0).dtype) {
        case DType::f32: return prepare_as<ScatterPlan<float, TENON_OP_ADD>>(problem);
        case DType::f64: return prepare_as<ScatterPlan<double, TENON_OP_ADD>>(problem);
        case DType::i32: return prepare_as<ScatterPlan<std::uint32_t, TENON_OP_ADD>>(problem);
        case DType::i64: return prepare_as<ScatterPlan<std::uint64_t, TENON_OP_ADD>>(problem);
        default: return nullptr;
    }
}

}  // namespace tenon::onednn
