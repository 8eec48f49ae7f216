#include "lacked.hpp"

#include <tenon/core/base_ops.hpp>

#include "array/view_strides.hpp"
#include "backends/device_state.hpp"
#include "lacked_map.hpp"
#include "ops/core_ops.hpp"
#include "ops/lowering.hpp"
#include "ops/program_words.hpp"
#include "words.hpp"

namespace tenon::internal {
namespace {

using enum DType;

/// An index beyond i32 stays out of range, and so a fault.
Array narrowed_index(const Array& index) {
    if (!index.device().lacks(index.dtype())) return index;
    constexpr auto saturated = [](Value low, Value high) {
        return where(high == sign_word(low), low, where(high < 0, INT32_MIN, INT32_MAX));
    };
    const Array distinct = without_repeats(index), result = empty_like(distinct, i32);
    const auto [low, high] = words_of(distinct);
    base::map(expression::formula_of<decltype(saturated), 2>.program(i32), {low, high}, {result});
    return broadcast_to(result, index.shape());
}

bool has_long_axis(const Call& call) {
    return call.inputs[0]->shape()[call.attributes.integer("axis")] > INT32_MAX;
}

/// It only moves elements, so their bits will do.
bool run_gather(const Call& call) {
    if (has_long_axis(call)) return false;
    const Array &source = *call.inputs[0], &output = *call.outputs[0], index = narrowed_index(*call.inputs[1]);
    const auto gather = [&](const Array& from, const Array& to) {
        apply(base::gather_op, {from, index}, call.attributes, {to});
    };
    if (!source.device().lacks(source.dtype())) {
        gather(source, output);
    } else if (size_of(source.dtype()) == 2) {
        gather(bits_of(source, u16), bits_of(output, u16));
    } else {
        gather(words_of(source).low, words_of(output).low);
        gather(words_of(source).high, words_of(output).high);
    }
    return true;
}

bool run_scatter_add(const Call& call) {
    if (has_long_axis(call) || call.inputs[0]->device().lacks(call.inputs[0]->dtype())) return false;
    apply(base::scatter_add_op, {call.inputs[0], narrowed_index(*call.inputs[1]), call.inputs[2]}, call.attributes,
          call.outputs);
    return true;
}

bool surely_fits_i32(const Call& reduction) {
    const std::int64_t count = reduction.inputs[0]->numel() / reduction.outputs[0]->numel();
    const DType dtype = reduction.inputs[0]->dtype();
    const std::string& kind = reduction.attributes.text("kind");
    if (kind.starts_with("arg")) return count <= INT32_MAX;
    return kind == "sum" && count <= INT32_MAX / highest_whole(dtype) && (dtype == boolean || is_unsigned(dtype));
}

/// A `reduce` or `matmul` with f32 in place of 16 bits, and an i32 result in place of an i64.
bool run_in_32_bits(const Op& op, const Call& call) {
    const Array& output = *call.outputs[0];
    const Device device = output.device();
    if (device.lacks(compute_type(call.inputs[0]->dtype()))) return false;
    if (output.dtype() == i64 && device.lacks(i64) && !surely_fits_i32(call)) return false;

    std::vector<Array> inputs;
    for (const ArrayRef input : call.inputs) inputs.push_back(device.lacks(input->dtype()) ? in_f32(*input) : *input);
    const bool is_direct = !device.lacks(output.dtype());
    const Array result = is_direct ? output : empty_like(output, is_floating(output.dtype()) ? f32 : i32);
    apply(op, std::vector<ArrayRef>(inputs.begin(), inputs.end()), call.attributes, {result});
    if (!is_direct) base::copy(result, output);
    return true;
}

}  // namespace

bool needs_lacked_dtype(Device device, const Signature& signature, const Layouts& outputs) {
    if (device.state().table().lacked_dtypes == 0) return false;
    for (const DType dtype : dtypes_in(signature, outputs)) {
        if (device.lacks(dtype) || device.lacks(compute_type(dtype))) return true;
    }
    const List<Attribute> attributes = signature.attributes.all();
    const Attribute* program = std::ranges::find(attributes, "program", &Attribute::name);
    if (program == attributes.end()) return false;
    return std::ranges::any_of(decode_program(program->integers), [&](const plugin::Instruction& step) {
        return step.opcode == TENON_OP_INPUT && needs_converting(*signature.inputs[step.a], step.dtype, device);
    });
}

bool has_narrow_indices(const Op& op, const Signature& signature, const Layouts& outputs) {
    if (&op == &base::map_op) {
        return std::ranges::count(decode_program(signature.attributes.integers("program")),
                                  plugin::Instruction{TENON_OP_INDEX, i32}) > 0;
    }
    if (&op != &base::reduce_op) {
        const bool takes_index = op.index_range == base::positions_along_axis || &op == &base::gather_add_op;
        return takes_index && signature.input(1).dtype() == i32;
    }
    const std::string& kind = signature.attributes.text("kind");
    return outputs[0]->dtype() == i32 && kind != "max" && kind != "min";
}

bool can_avoid_lacked_dtypes(const Op& op) {
    return &op == &base::map_op || &op == &base::reduce_op || &op == &base::matmul_op || &op == &base::gather_op ||
           &op == &base::scatter_add_op;
}

bool run_without_lacked_dtypes(const Op& op, const Call& call) {
    if (&op == &base::map_op) return run_lacked_map(call);
    if (&op == &base::gather_op) return run_gather(call);
    return &op == &base::scatter_add_op ? run_scatter_add(call) : run_in_32_bits(op, call);
}

}  // namespace tenon::internal
