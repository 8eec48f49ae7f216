// Several f32 steps of a TileProgram as one loop of generated code, in which their values stay in registers.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace tenon::onednn {

/// Steps over *values*, each of which stands for one slot of the program.
struct FusedSteps {
    /// What the processor has registers for.
    static constexpr std::size_t most_values = 14;
    static constexpr int most_in_memory = 12;

    struct Value {
        int slot;
        /// Whether its tile is read before the first step, and whether that is one number throughout.
        bool is_loaded = false;
        bool is_uniform = false;
        /// Whether its tile is written after the last step.
        bool is_stored = false;

        bool is_in_memory() const { return (is_loaded && !is_uniform) || is_stored; }
        bool operator==(const Value&) const = default;
    };

    struct Step {
        int opcode;
        int result;
        std::array<int, 4> arguments;

        bool operator==(const Step&) const = default;
    };

    std::vector<Value> values;
    std::vector<Step> steps;

    bool operator==(const FusedSteps&) const = default;
};

/// Whether this processor can run generated code, and that has this opcode for f32.
bool can_fuse(int opcode);

/// The machine code of some FusedSteps. It rounds just as their tile functions do.
class FusedLoop {
public:
    /// Equal steps share their code while it is in use.
    explicit FusedLoop(const FusedSteps& steps);

    void operator()(void* const* slots, std::int64_t count) const { function_(slots, count); }

private:
    class Code;

    std::shared_ptr<const Code> code_;
    void (*function_)(void* const* slots, std::int64_t count);
};

}  // namespace tenon::onednn
