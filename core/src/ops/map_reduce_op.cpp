// The rules of `map_reduce`.
#include <tenon/core/error.hpp>
#include <tenon/plugin/map_reduce.hpp>
#include "core_ops.hpp"

#include "array/view_strides.hpp"
#include "program_words.hpp"

namespace tenon::base {
namespace {

using plugin::Instruction;

Shape shape_of_groups(const Attributes& attributes) {
    const Shape& shape = attributes.integers("shape");
    const Axes& axes = attributes.integers("axes");
    const bool ascends = std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) == axes.end();
    if (axes.empty() || !ascends || axes[0] < 0 || axes.back() >= shape.size() ||
        *std::min_element(shape.begin(), shape.end()) < 1) {
        fail("it cannot reduce axes ", axes, " of shape ", shape);
    }
    return internal::reduced_shape(shape, axes);
}

Layouts map_reduce_layouts(const Signature& signature) {
    const Attributes& attributes = signature.attributes;
    internal::check_program(attributes, signature.inputs.size(), true);
    const Shape& shape = attributes.integers("shape");
    const Shape groups = shape_of_groups(attributes);

    std::vector<bool> input_varies;
    for (std::size_t at = 0; at < signature.inputs.size(); ++at) {
        const Layout& input = signature.input(at);
        if (broadcast_shapes(input.shape(), shape) != shape) fail("input ", input, " does not broadcast to ", shape);
        input_varies.push_back(
            plugin::varies_along(input.shape(), input.strides(), shape.size(), attributes.integers("axes")));
    }
    const auto schedules = plugin::schedule(internal::decode_program(attributes.integers("program")), input_varies);

    const Shape& results = attributes.integers("results");
    const Shape& reduced = attributes.integers("reduced");
    Layouts outputs;
    for (std::size_t at = 0; at < results.size(); ++at) {
        if (at >= reduced.size() || at >= signature.destinations.size() || !signature.destinations[at])
            fail("output ", at, " needs a destination, and an entry in 'reduced'");
        if (reduced[at] != 0 && !schedules[results[at]].is_uniform)
            fail("output ", at, " is reduced, but its value varies within a group");
        outputs.push_back(Layout::contiguous(signature.destinations[at]->dtype(), reduced[at] != 0 ? groups : shape));
    }
    return outputs;
}

/// Stores one value of a program that needs no reduction for it.
void store_value(const std::vector<Instruction>& steps, std::int64_t value, const std::vector<Array>& inputs,
                 const Array& output) {
    Shape results = value;
    Axes used;
    const Shape words = internal::encode_program(steps, results, used);
    std::vector<Array> operands;
    for (const std::int64_t at : used) {
        // Without the axes that a stride of 0 repeats, which a reduced output does not have.
        operands.push_back(inputs[at].is_immediate() ? inputs[at] : internal::without_repeats(inputs[at]));
    }
    apply(map_op, std::vector<ArrayRef>(operands.begin(), operands.end()), {{"program", words}, {"results", results}},
          {output});
}

void decompose_map_reduce(const Call& call) {
    std::vector<Instruction> steps = internal::decode_program(call.attributes.integers("program"));
    std::vector<Array> inputs;
    for (const ArrayRef input : call.inputs) inputs.push_back(*input);

    for (Instruction& step : steps) {
        if (!step.is_reduction()) continue;
        const Array terms =
            Array::empty(Layout::contiguous(step.dtype, call.attributes.integers("shape")), call.outputs[0]->device());
        store_value(steps, step.a, inputs, terms);
        const char* kind = internal::reduction_kinds[step.opcode - TENON_OP_REDUCE_SUM];
        inputs.push_back(apply(reduce_op, {terms}, {{"axes", call.attributes.integers("axes")}, {"kind", kind}})[0]);
        step = {TENON_OP_INPUT, step.dtype, static_cast<std::int64_t>(inputs.size()) - 1};
    }
    for (std::size_t at = 0; at < call.outputs.size(); ++at)
        store_value(steps, call.attributes.integers("results")[at], inputs, *call.outputs[at]);
}

}  // namespace

const Op& map_reduce_op = define_op({
    .name = "map_reduce",
    .shape_rule = map_reduce_layouts,
    .decompose = decompose_map_reduce,
    .accepts_immediates = true,
});

}  // namespace tenon::base
