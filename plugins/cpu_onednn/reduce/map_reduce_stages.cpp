#include "map_reduce_stages.hpp"

namespace tenon::onednn {
namespace {

using namespace plugin;
using Kind = StagePlace::Kind;

bool is_costly(const Instruction& step) {
    const bool is_function = step.opcode >= TENON_OP_SQRT && step.opcode <= TENON_OP_ERF;
    return is_function || step.opcode == TENON_OP_RANDOM ||
           (step.opcode >= TENON_OP_DIV && step.opcode <= TENON_OP_POW);
}

Reduction kind_of(const Instruction& step) {
    if (step.opcode == TENON_OP_REDUCE_SUM) return Reduction::sum;
    return step.opcode == TENON_OP_REDUCE_MAX ? Reduction::max : Reduction::min;
}

/// A value that an earlier stage has stored has a *home*, from which later ones load it. Others are computed again.
class Cutter {
public:
    Cutter(const MapReduce& problem, const std::vector<bool>& is_dense, std::vector<StagePlace>& places)
        : problem_(problem),
          steps_(problem.program.instructions),
          is_dense_(is_dense),
          places_(places),
          first_output_(static_cast<int>(places.size() - problem.reduced.size())),
          values_(steps_.size()) {
        for (int value = 0; value < std::ssize(steps_); ++value) study(value);
        for (std::size_t output = 0; output < problem.reduced.size(); ++output) {
            if (problem.reduced[output] == 0) values_[problem.program.results[output]].is_read_by_elements = true;
        }
    }

    StagePass cut(int pass) {
        StagePass result;
        store_outputs(result.groups, pass, true);
        for (int value = 0; value < std::ssize(steps_); ++value) {
            const bool is_shared = schedule(value).is_uniform && !values_[value].is_scalar;
            if (schedule(value).passes == pass && is_shared && values_[value].is_read_by_elements) {
                stored_.emplace_back(value, store(result.groups, value, Kind::group));
            }
        }
        finish_stage();

        store_outputs(result.elements, pass, false);
        for (int value = 0; value < std::ssize(steps_); ++value) {
            const bool is_wanted = values_[value].is_costly && values_[value].is_read_later;
            if (schedule(value).passes == pass && is_wanted && dense_place(value) < 0) {
                stored_.emplace_back(value, store(result.elements, value, Kind::kept));
            }
        }
        for (int value = 0; value < std::ssize(steps_); ++value) {
            if (!steps_[value].is_reduction() || schedule(value).passes != pass + 1) continue;
            const auto operand = static_cast<int>(steps_[value].a);
            const int term =
                dense_place(operand) >= 0 ? dense_place(operand) : store(result.elements, operand, Kind::term);
            values_[value].home = add_place(Kind::total, DType::f64);
            result.reductions.push_back({kind_of(steps_[value]), term, values_[value].home});
        }
        finish_stage();
        return result;
    }

private:
    struct Value {
        bool is_scalar = false;
        /// It varies within a group, and it or something that its pass computes for it is slow.
        bool is_costly = false;
        bool is_read_by_elements = false;
        bool is_read_later = false;
        int home = -1;
        /// Its instruction in the stage that is being built.
        int copy = -1;
    };

    const Schedule& schedule(std::int64_t value) const { return problem_.schedules[value]; }

    void study(int index) {
        const Instruction& step = steps_[index];
        Value& value = values_[index];
        value.is_scalar =
            step.opcode == TENON_OP_INPUT ? places_[step.a].is_scalar : !step.is_positional() && !step.is_reduction();
        value.is_costly = is_costly(step);
        const bool varies = !schedule(index).is_uniform;
        const std::int64_t operands[] = {step.a, step.b, step.c};
        for (const std::int64_t at : std::span(operands).first(step.arity())) {
            const bool is_earlier = schedule(at).passes < schedule(index).passes;
            value.is_scalar &= values_[at].is_scalar;
            value.is_costly |= values_[at].is_costly && !is_earlier;
            values_[at].is_read_by_elements |= varies || step.is_reduction();
            values_[at].is_read_later |= varies && is_earlier;
        }
        value.is_costly &= varies;
    }

    int add_place(Kind kind, DType dtype) {
        places_.push_back({kind, dtype});
        return static_cast<int>(places_.size()) - 1;
    }

    /// Where a block of `value` lies with contiguous rows once the current stage has run, or -1.
    int dense_place(int value) const {
        const Instruction& step = steps_[value];
        if (step.opcode == TENON_OP_INPUT && is_dense_[step.a] && places_[step.a].dtype == step.dtype) {
            return static_cast<int>(step.a);
        }
        const auto found = std::ranges::find(stored_, value, &std::pair<int, int>::first);
        return found == stored_.end() ? -1 : found->second;
    }

    void store_outputs(Stage& stage, int pass, bool are_reduced) {
        for (int output = 0; output < std::ssize(problem_.reduced); ++output) {
            const auto value = static_cast<int>(problem_.program.results[output]);
            if ((problem_.reduced[output] != 0) != are_reduced || schedule(value).passes != pass) continue;
            const int place = first_output_ + output;
            store_at(stage, value, place);
            if (!schedule(value).is_uniform && is_dense_[place] && places_[place].dtype == steps_[value].type()) {
                stored_.emplace_back(value, place);
            }
        }
    }

    int store(Stage& stage, int value, Kind kind) {
        const int place = add_place(kind, steps_[value].type());
        store_at(stage, value, place);
        return place;
    }

    void store_at(Stage& stage, int value, int place) {
        stage.program.results.push_back(copy_into(stage, value));
        stage.outputs.push_back(place);
    }

    int copy_into(Stage& stage, std::int64_t index) {
        Value& value = values_[index];
        if (value.copy >= 0) return value.copy;
        Instruction step = steps_[index];
        if (value.home >= 0) step = {TENON_OP_INPUT, step.type(), value.home};
        if (step.opcode == TENON_OP_INPUT) {
            if (std::ranges::count(stage.inputs, step.a) == 0) stage.inputs.push_back(static_cast<int>(step.a));
            step.a = std::ranges::find(stage.inputs, step.a) - stage.inputs.begin();
        }
        std::int64_t* operands[] = {&step.a, &step.b, &step.c};
        for (std::int64_t* operand : std::span(operands).first(step.arity())) *operand = copy_into(stage, *operand);
        stage.program.instructions.push_back(step);
        return value.copy = static_cast<int>(stage.program.instructions.size()) - 1;
    }

    void finish_stage() {
        for (Value& value : values_) value.copy = -1;
        for (const auto& [value, place] : stored_) values_[value].home = place;
        stored_.clear();
    }

    const MapReduce& problem_;
    const std::vector<Instruction>& steps_;
    const std::vector<bool>& is_dense_;
    std::vector<StagePlace>& places_;
    int first_output_;
    std::vector<Value> values_;
    /// The values that the current stage gives a home, with their places.
    std::vector<std::pair<int, int>> stored_;
};

}  // namespace

MapReduceStages::MapReduceStages(const MapReduce& problem, std::span<const TensorInfo> operands,
                                 const std::vector<bool>& is_dense) {
    for (const TensorInfo& operand : operands) places.push_back({Kind::operand, operand.dtype, operand.extent() == 1});
    Cutter cutter(problem, is_dense, places);
    const int last = std::ranges::max(problem.schedules, {}, &Schedule::passes).passes;
    for (int pass = 0; pass <= last; ++pass) passes.push_back(cutter.cut(pass));
}

}  // namespace tenon::onednn
