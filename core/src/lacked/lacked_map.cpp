// Conversions and draws become maps of their own, whose results the program then reads as inputs.
#include "lacked_map.hpp"

#include <tenon/core/base_ops.hpp>

#include "array/view_strides.hpp"
#include "draws.hpp"
#include "float_bits.hpp"
#include "ops/program_words.hpp"
#include "word_pairs.hpp"
#include "words.hpp"

namespace tenon::internal {
namespace {

using enum DType;
using plugin::Instruction;

bool is_lacked_float(const Array& array) {
    return array.storage() && is_floating(array.dtype()) && array.device().lacks(array.dtype());
}

/// A copy to f64 needs no arithmetic in it, unless the source is an integer that an f32 may not hold.
bool copy_to_f64(const Array& source, const Array& target) {
    if (source.is_immediate()) {
        base::copy(Array::immediate(constant_for(source, f64).a), bits_of(target, i64));
    } else if (source.dtype() == f64) {
        base::copy(bits_of(source, i64), bits_of(target, i64));
    } else if (traits_of(source.dtype()).digits <= traits_of(f32).digits) {
        const Array single = empty_like(target, f32);
        base::copy(source, single);
        convert_by_bits(single, target);
    } else {
        return false;
    }
    return true;
}

class Splitter {
public:
    explicit Splitter(const Call& call)
        : call_(call),
          device_(call.outputs[0]->device()),
          steps_(decode_program(call.attributes.integers("program"))),
          results_(call.attributes.integers("results")) {
        for (const ArrayRef input : call.inputs) inputs_.push_back(*input);
    }

    bool run() {
        if (device_.lacks(f64) && computes_in_f64()) {
            const bool is_copy = steps_.size() == 1 && steps_[0].opcode == TENON_OP_INPUT && steps_[0].dtype == f64 &&
                                 call_.outputs.size() == 1 && call_.outputs[0]->dtype() == f64;
            return is_copy && copy_to_f64(inputs_[steps_[0].a], *call_.outputs[0]);
        }
        if (device_.lacks(i64) &&
            std::ranges::any_of(steps_, [&](const Instruction& step) { return is_hard_draw(step); }))
            return false;

        for (Array& input : inputs_) {
            if (is_lacked_float(input)) input = in_f32(input);
        }
        for (Instruction& step : steps_) split(step);
        std::vector<Array> outputs;
        for (const ArrayRef output : call_.outputs)
            outputs.push_back(is_lacked_float(*output) ? empty_like(*output, f32) : *output);

        const auto is_converted = [](ArrayRef operand) { return is_lacked_float(*operand); };
        is_changed_ |=
            std::ranges::any_of(call_.inputs, is_converted) || std::ranges::any_of(call_.outputs, is_converted);
        if (!is_changed_) return run_on_word_pairs(call_);
        compute(inputs_, results_, outputs);
        for (std::size_t at = 0; at < outputs.size(); ++at) {
            if (is_converted(call_.outputs[at])) convert_by_bits(outputs[at], *call_.outputs[at]);
        }
        return true;
    }

private:
    /// An f64 that is only read as an f32, or stored from one, does not count.
    bool computes_in_f64() const {
        for (std::size_t at = 0; at < results_.size(); ++at) {
            if (call_.outputs[at]->dtype() == f64 && steps_[results_[at]].type() != f32) return true;
        }
        return std::ranges::any_of(steps_, [&](const Instruction& step) {
            const bool loads = step.opcode == TENON_OP_INPUT && inputs_[step.a].storage();
            return step.dtype == f64 || (loads && inputs_[step.a].dtype() == f64 && step.dtype != f32);
        });
    }

    bool is_hard_draw(const Instruction& step) const {
        return step.opcode == TENON_OP_RANDOM && (step.dtype == f64 || call_.outputs[0]->numel() > INT32_MAX);
    }

    /// Runs as much of the program as those results need.
    void compute(const std::vector<Array>& inputs, Shape results, const std::vector<Array>& outputs) const {
        Axes used;
        const Shape words = encode_program(steps_, results, used);
        std::vector<ArrayRef> operands;
        for (const std::int64_t at : used) operands.emplace_back(inputs[at]);
        apply(base::map_op, operands, {{"program", words}, {"results", results}},
              std::vector<ArrayRef>(outputs.begin(), outputs.end()));
    }

    void replace(Instruction& step, Array input) {
        step = {TENON_OP_INPUT, step.type(), std::ssize(inputs_)};
        inputs_.push_back(std::move(input));
        is_changed_ = true;
    }

    void split(Instruction& step) {
        if (step.opcode == TENON_OP_INPUT && needs_converting(inputs_[step.a], step.dtype, device_)) {
            const Instruction number = constant_for(inputs_[step.a], step.dtype);
            replace(step, is_floating(step.dtype) ? Array::immediate(number.real()) : Array::immediate(number.a));
            if (step.dtype == boolean) step = number;
        } else if (step.opcode == TENON_OP_CAST && is_floating(step.dtype) && device_.lacks(step.dtype)) {
            const Array rounded = empty_like(*call_.outputs[0], step.dtype);
            compute(inputs_, step.a, {rounded});
            replace(step, in_f32(rounded));
        } else if (step.opcode == TENON_OP_RANDOM && device_.lacks(i64)) {
            std::vector<Array> first_elements;
            for (const Array& input : inputs_) first_elements.push_back(input.storage() ? input.view({}, {}) : input);
            const Array seed = Array::empty(Layout::contiguous(i64, {}), device_), counter = empty_like(seed, i64);
            compute(first_elements, {step.a, step.b}, {seed, counter});
            replace(step, draw_by_words(seed, counter, step.dtype, call_.outputs[0]->shape()));
        }
    }

    const Call& call_;
    Device device_;
    std::vector<Instruction> steps_;
    Shape results_;
    std::vector<Array> inputs_;
    bool is_changed_ = false;
};

}  // namespace

bool needs_converting(const Array& input, DType read_as, Device device) {
    return input.is_immediate() && device.lacks(input.dtype()) && read_as != input.dtype() &&
           read_as != (input.dtype() == f64 ? f32 : i32);
}

Array in_f32(const Array& array) {
    const Array distinct = without_repeats(array), result = empty_like(distinct, f32);
    convert_by_bits(distinct, result);
    return broadcast_to(result, array.shape());
}

bool run_lacked_map(const Call& call) {
    return Splitter(call).run();
}

}  // namespace tenon::internal
