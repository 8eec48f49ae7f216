#include <tenon/plugin/map_reduce.hpp>

#include "elementwise/expression.hpp"
#include "elementwise/fused_map.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {
namespace {

/// The bytes of inputs that one thread may hold in registers, and the items.
constexpr i64 most_held_bytes = 256;
constexpr i64 most_resident_items = 8;

/// A reduction, as a carried input for its result and a carried output for its argument.
struct Fold {
    int input;
    int output;
    Instruction instruction;
    int pass;
};

const char* kind_of(const Instruction& reduction) {
    return reduction.opcode == TENON_OP_REDUCE_SUM ? "sum" : reduction.opcode == TENON_OP_REDUCE_MAX ? "max" : "min";
}

std::string initializer_of(const Lines& lines) {
    const auto list = [](std::initializer_list<u64> numbers) {
        std::string text;
        for (const u64 number : numbers) text.append(std::to_string(number)).append("U, ");
        return text;
    };
    const Divisor& groups = lines.groups;
    return "{" + list({lines.count, lines.length, lines.chunk}) + "{" +
           list({groups.value, groups.multiplier64, groups.multiplier32, groups.shift}) + "}, " +
           list({lines.splits, lines.team_size, lines.member_shift, lines.team_shift}) + "}";
}

/// Early passes run the whole program on results that are not known yet, which must not make it report a fault.
bool may_fault_early(const MapReduce& op) {
    for (std::size_t at = 0; at < op.schedules.size(); ++at) {
        if (may_fault(op.program.instructions[at]) && op.schedules[at].passes > 0) return true;
    }
    return false;
}

class MapReducePlanner {
public:
    MapReducePlanner(const Problem& problem, const MapReduce& op, const Gpu& gpu) : gpu_(gpu), map_(op.shape) {
        translate(problem, op);
        tensors_ = map_.tensors();
        const Loop loop = map_.loop();
        const int lead = largest_operand(loop);
        kept_ = loop.without(op.axes).ordered_by(lead).coalesced();
        reduced_ = loop.over(op.axes).ordered_by(lead).coalesced();
        is_wide_ = needs_wide_index(tensors_) || loop.count() >= i64{1} << 31;
        work_ = work_for(lead);
        lines_ = share_lines(work_, gpu);
    }

    std::optional<Recipe> recipe() const {
        if (folds_.empty()) return std::nullopt;
        Recipe recipe;
        std::vector<Binding> buffers = map_.bindings();
        if (lines_.splits == 1) {
            buffers.resize(buffers.size() + 2);
            recipe.launch(source(0, last_pass_), "map_reduce", blocks_for(lines_), buffers);
            return recipe;
        }

        const i64 teams = work_.count / work_.across;
        std::size_t widest = 0;
        for (const Fold& fold : folds_) widest = std::max(widest, size_of(fold.instruction.dtype));
        const int element_size = work_.across * static_cast<int>(widest);
        const std::size_t totals_size = folds_.size() * element_size;
        buffers.push_back(recipe.reserve(teams * totals_size));
        buffers.push_back(recipe.reserve(lines_.splits * teams * totals_size));
        const Lines joined = share_lines(
            {.count = teams, .length = lines_.splits, .runs_along = teams < 8, .element_size = element_size}, gpu_);
        for (int pass = 0; pass <= last_pass_; ++pass) {
            Source one_pass = source(pass, pass);
            if (pass < pass_count_) one_pass.macro("JOIN_LINES", initializer_of(joined));
            recipe.launch(one_pass, "map_reduce", blocks_for(lines_), buffers);
            if (pass < pass_count_) recipe.launch(one_pass, "join", blocks_for(joined), buffers);
        }
        return recipe;
    }

private:
    /// Makes a plain map of the program, instruction for instruction.
    void translate(const Problem& problem, const MapReduce& op) {
        for (std::size_t at = 0; at < op.schedules.size(); ++at) {
            const Instruction& step = op.program.instructions[at];
            if (step.opcode == TENON_OP_INPUT) {
                const TensorInfo input = problem.input(static_cast<int>(step.a));
                map_.read(input, map_binding(step.a, input), step.dtype);
            } else if (step.is_reduction()) {
                folds_.push_back(
                    {map_.input_count(), map_.hand_over(step.a, step.dtype), step, op.schedules[at].passes - 1});
                map_.receive(step.dtype);
                pass_count_ = std::max(pass_count_, op.schedules[at].passes);
            } else {
                map_.add(step);
            }
        }
        passes_.resize(map_.input_count() + folds_.size());
        for (int at = 0; at < problem.output_count(); ++at) {
            const i64 result = op.program.results[at];
            map_.write(result, problem.output(at), operand(problem.input_count() + at));
            passes_.push_back(op.reduced[at] != 0 ? -1 : op.schedules[result].passes);
        }
        last_pass_ = std::max(pass_count_ - 1, *std::max_element(passes_.begin(), passes_.end()));
    }

    /// The operand with the most distinct elements, whose order in memory the threads follow.
    int largest_operand(const Loop& loop) const {
        Dims counts(tensors_.size(), 1);
        for (std::size_t at = 0; at < counts.size(); ++at) {
            for (int axis = 0; axis < loop.rank(); ++axis)
                counts[at] *= loop.strides[at][axis] != 0 ? loop.shape[axis] : 1;
        }
        return static_cast<int>(std::max_element(counts.begin(), counts.end()) - counts.begin());
    }

    const Loop& rows(const LineWork& work) const { return work.runs_along ? kept_ : reduced_; }
    const Loop& columns(const LineWork& work) const { return work.runs_along ? reduced_ : kept_; }

    LineWork work_for(int lead) const {
        const TensorInfo& tensor = tensors_[lead];
        LineWork work{
            .count = kept_.count(), .length = reduced_.count(), .may_split = true, .has_passes = last_pass_ > 0};
        work.element_size = static_cast<int>(size_of(tensor.dtype));
        work.runs_along = work.count == 1 || (work.length > 1 && reduced_.strides[lead].back() <=
                                                                     std::max<i64>(kept_.strides[lead].back(), 1));
        const auto packs = [&](int width) {
            return columns(work).shape.back() % width == 0 && is_packed(columns(work), lead, tensor, width) &&
                   keeps_alignment(rows(work), rows(work).rank(), lead, tensor, width);
        };
        int width = std::min(full_width(tensor.dtype), 8);
        while (width > 1 && !packs(width)) width /= 2;
        (work.runs_along ? work.along : work.across) = width;
        return work;
    }

    /// What one item holds of the inputs that change along a line.
    i64 item_bytes() const {
        i64 bytes = 0;
        for (int at = 0; at < map_.input_count(); ++at) {
            const bool varies = reduced_.strides[at] != Dims(reduced_.rank(), 0);
            if (varies) bytes += static_cast<i64>(size_of(tensors_[at].dtype)) * work_.along * work_.across;
        }
        return std::max<i64>(bytes, 1);
    }

    Source source(int first_pass, int last_pass) const {
        const i64 rounds = ceil_divide(static_cast<i64>(lines_.chunk), i64{lines_.team_size} * work_.along);
        const i64 room = std::max<i64>(most_held_bytes / item_bytes(), 1);
        const bool is_resident = rounds <= std::min(room, most_resident_items);

        std::string reductions;
        for (const Fold& fold : folds_) {
            reductions += "X(" + std::to_string(fold.input) + ", " + std::to_string(map_.input_count() + fold.output) +
                          ", " + name_of(fold.instruction.dtype) + ", " + kind_of(fold.instruction) + ", " +
                          std::to_string(fold.pass) + ") ";
        }
        std::string passes;
        for (const int pass : passes_) passes.append(std::to_string(pass)).append(", ");

        Source source = Addressing(is_wide_).source("map_reduce.cu");
        source.constant("along", work_.along).constant("across", work_.across).flag("runs_along", work_.runs_along);
        source.constant("unroll", is_resident ? rounds : std::min<i64>(room, 4)).flag("is_resident", is_resident);
        source.constant("first_pass", first_pass).constant("last_pass", last_pass).constant("pass_count", pass_count_);
        source.macro("REDUCTIONS(X)", reductions)
            .macro("OPERAND_PASSES", passes)
            .macro("LINES", initializer_of(lines_));
        map_.define_plane(source, rows(work_), columns(work_), work_.along * work_.across);
        return source;
    }

    Gpu gpu_;
    FusedMap map_;
    std::vector<TensorInfo> tensors_;
    std::vector<Fold> folds_;
    /// For each output among the map's operands, the pass that stores it, or -1 if it is reduced.
    std::vector<int> passes_;
    /// The passes that reduce, and the number of the last pass, which may only store.
    int pass_count_ = 0;
    int last_pass_ = 0;
    bool is_wide_ = false;
    Loop kept_;
    Loop reduced_;
    LineWork work_;
    Lines lines_{};
};

}  // namespace

std::optional<Recipe> plan_map_reduce(const Problem& problem, const Gpu& gpu) {
    const MapReduce op(problem);
    if (may_fault_early(op)) return std::nullopt;
    return MapReducePlanner(problem, op, gpu).recipe();
}

}  // namespace tenon::cuda_custom
