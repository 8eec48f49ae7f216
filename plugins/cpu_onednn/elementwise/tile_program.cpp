#include "tile_program.hpp"

#include <algorithm>
#include <numeric>

namespace tenon::onednn {

using Kind = TileNode::Kind;

/// Gives each live node a slot and writes the steps. A register is free again after the last step that reads it.
class TileProgram::Allocator {
public:
    Allocator(TileProgram& program, const TileGraph& graph, std::span<const TileOperand> outputs)
        : program_(program),
          nodes_(graph.nodes()),
          end_(static_cast<int>(nodes_.size())),
          first_output_(program.operand_count_ - static_cast<int>(outputs.size())),
          slots_(end_, -1),
          last_use_(end_, -1) {
        find_last_uses(graph.results());
        place_outputs(graph.results(), outputs);
        // Broadcasts are filled once, so they get their registers before any is reused.
        for_each_live([&](int node) { place_fixed(node); });
        for_each_live([&](int node) {
            if (nodes_[node].kind == Kind::broadcast) slots_[node] = take_register(nodes_[node].dtype);
        });
        for_each_live([&](int node) { emit(node); });
        for (int output = 0; output < static_cast<int>(outputs.size()); ++output) {
            const int from = slots_[graph.results()[output]];
            if (from == first_output_ + output) continue;
            const TileFunction copy = conversion_function(outputs[output].dtype, outputs[output].dtype);
            program.tile_steps_.push_back({copy, first_output_ + output, {from, from, from, from}});
        }
    }

private:
    template <class Action>
    void for_each_live(const Action& action) {
        for (int node = 0; node < end_; ++node) {
            if (last_use_[node] >= 0) action(node);
        }
    }

    void find_last_uses(const std::vector<int>& results) {
        for (const int result : results) last_use_[result] = end_;
        for (int node = end_ - 1; node >= 0; --node) {
            for (const int argument : nodes_[node].arguments) {
                if (argument >= 0 && last_use_[node] >= 0) last_use_[argument] = std::max(last_use_[argument], node);
            }
        }
    }

    /// A result is computed straight into its output, unless that could overwrite an input that is still to be read.
    void place_outputs(const std::vector<int>& results, std::span<const TileOperand> outputs) {
        const int last_load =
            std::accumulate(last_use_.begin(), last_use_.begin() + first_output_, -1, std::ranges::max);
        for (int output = 0; output < static_cast<int>(outputs.size()); ++output) {
            const int node = results[output];
            const bool is_safe = !outputs[output].may_alias || node >= last_load;
            if (nodes_[node].kind == Kind::call && is_safe) slots_[node] = first_output_ + output;
        }
    }

    void place_fixed(int node) {
        if (nodes_[node].kind == Kind::input) {
            slots_[node] = node;
        } else if (nodes_[node].kind == Kind::positions) {
            slots_[node] = program_.operand_count_;
        } else if (nodes_[node].is_uniform) {
            slots_[node] = static_cast<int>(program_.slot_count());
            program_.scalars_.push_back(nodes_[node].bits);
        }
    }

    int first_register() const { return program_.operand_count_ + 1 + static_cast<int>(program_.scalars_.size()); }

    int take_register(DType dtype) {
        std::vector<int>& free = free_registers_[size_of(dtype)];
        if (free.empty()) {
            program_.register_sizes_.push_back(size_of(dtype));
            return static_cast<int>(program_.slot_count()) - 1;
        }
        const int slot = free.back();
        free.pop_back();
        return slot;
    }

    void emit(int node) {
        const TileNode& each = nodes_[node];
        if (each.function == nullptr) return;
        Step step{each.function, -1, {}};
        for (std::size_t at = 0; at < step.arguments.size(); ++at) {
            const int argument = each.arguments[each.arguments[at] < 0 ? 0 : at];
            step.arguments[at] = slots_[argument];
            if (last_use_[argument] == node && nodes_[argument].kind == Kind::call &&
                slots_[argument] >= first_register()) {
                free_registers_[size_of(nodes_[argument].dtype)].push_back(slots_[argument]);
                last_use_[argument] = -1;
            }
        }
        if (slots_[node] < 0) slots_[node] = take_register(each.dtype);
        step.result = slots_[node];
        if (each.dtype == DType::f32 && can_fuse(each.opcode)) step.opcode = each.opcode;
        if (each.kind == Kind::broadcast) return program_.broadcast_steps_.push_back(step);
        (each.is_uniform ? program_.scalar_steps_ : program_.tile_steps_).push_back(step);
    }

    TileProgram& program_;
    const std::vector<TileNode>& nodes_;
    int end_;
    int first_output_;
    std::vector<int> slots_;
    /// The last node that reads each node: `end_` for a result, and -1 if none is left.
    std::vector<int> last_use_;
    /// By element size.
    std::array<std::vector<int>, sizeof(double) + 1> free_registers_;
};

TileProgram::TileProgram(const plugin::Program& program, std::span<const TileOperand> inputs,
                         std::span<const TileOperand> outputs)
    : operand_count_(static_cast<int>(inputs.size() + outputs.size())) {
    const TileGraph graph(program, inputs, outputs);
    const Allocator allocator(*this, graph, outputs);
    step_count_ = tile_steps_.size();
    fuse_steps();
}

FusedSteps TileProgram::fused_form(std::size_t first, std::size_t end) const {
    FusedSteps fused;
    const auto value_of = [&](int slot, bool is_read) {
        const auto known = std::ranges::find(fused.values, slot, &FusedSteps::Value::slot);
        if (known != fused.values.end()) return static_cast<int>(known - fused.values.begin());
        fused.values.push_back({slot, is_read, std::ranges::count(broadcast_steps_, slot, &Step::result) > 0});
        return static_cast<int>(fused.values.size()) - 1;
    };
    const auto is_needed_later = [&](int slot) {
        for (const Step& later : std::span(tile_steps_).subspan(end)) {
            if (std::ranges::count(later.arguments, slot) > 0) return true;
            if (later.result == slot) return false;
        }
        return false;
    };
    for (const Step& step : std::span(tile_steps_).subspan(first, end - first)) {
        FusedSteps::Step& own = fused.steps.emplace_back(FusedSteps::Step{step.opcode.value_or(0), 0, {}});
        std::ranges::transform(step.arguments, own.arguments.begin(), [&](int slot) { return value_of(slot, true); });
        own.result = value_of(step.result, false);
        const bool is_output = step.result < operand_count_;
        fused.values[own.result].is_stored = is_output || is_needed_later(step.result);
    }
    return fused;
}

/// Each run of steps grows for as long as the registers last.
void TileProgram::fuse_steps() {
    constexpr std::size_t longest_run = 64;
    std::vector<Step> passes;
    for (std::size_t first = 0; first < tile_steps_.size();) {
        FusedSteps best;
        for (std::size_t last = first; last < std::min(first + longest_run, tile_steps_.size()); ++last) {
            if (!tile_steps_[last].opcode) break;
            FusedSteps longer = fused_form(first, last + 1);
            if (longer.values.size() > FusedSteps::most_values ||
                std::ranges::count_if(longer.values, &FusedSteps::Value::is_in_memory) > FusedSteps::most_in_memory)
                break;
            best = std::move(longer);
        }
        passes.push_back(tile_steps_[first]);
        if (best.steps.size() > 1) passes.back().fused.emplace(best);
        first += std::max<std::size_t>(best.steps.size(), 1);
    }
    tile_steps_ = std::move(passes);
}

std::size_t TileProgram::bytes_per_element() const {
    return std::accumulate(register_sizes_.begin(), register_sizes_.end(), std::size_t{0});
}

std::size_t TileProgram::memory_size(std::int64_t capacity) const {
    return bytes_per_element() * capacity + scalars_.size() * sizeof(std::uint64_t);
}

void TileProgram::start(void** slots, std::byte* memory, std::int64_t capacity, const TilePositions* positions) const {
    slots[operand_count_] = const_cast<TilePositions*>(positions);  // like an input, it is never the result of a step
    void** scalar_slots = slots + operand_count_ + 1;
    void** register_slots = scalar_slots + scalars_.size();
    for (const std::size_t size : register_sizes_) {
        *register_slots++ = memory;
        memory += size * capacity;
    }
    for (const std::uint64_t& bits : scalars_) {
        *scalar_slots++ = std::memcpy(memory, &bits, sizeof bits);
        memory += sizeof bits;
    }
    perform(scalar_steps_, slots, 1);
    perform(broadcast_steps_, slots, capacity);
}

}  // namespace tenon::onednn
