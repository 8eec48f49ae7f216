// The rules of `map` and `map_each`.
#include <tenon/core/error.hpp>
#include "core_ops.hpp"

#include "program_words.hpp"

namespace tenon::base {
namespace {

using internal::check_program;
using internal::is_dtype;

/// The input whose axis order the outputs take, so that a channels-last image stays one.
const Layout* order_model(const Signature& signature, const Shape& shape) {
    const Layout* model = nullptr;
    for (const ArrayRef input : signature.inputs) {
        if (input->shape() != shape) continue;
        if (!input->layout().may_overlap()) return &input->layout();
        if (model == nullptr) model = &input->layout();
    }
    return model;
}

Layouts one_map_layouts(const Signature& signature) {
    Shape shape;
    for (std::size_t at = 0; at < signature.inputs.size(); ++at)
        shape = broadcast_shapes(shape, signature.input(at).shape());
    for (const ArrayRef destination : signature.destinations) {
        if (!destination) continue;
        if (broadcast_shapes(shape, destination->shape()) != destination->shape()) {
            fail("a result of shape ", shape, " does not fit in a tensor of shape ", destination->shape());
        }
        shape = destination->shape();
    }

    const Layout* model = order_model(signature, shape);
    Layouts outputs;
    for (std::size_t at = 0; at < signature.attributes.integers("results").size(); ++at) {
        if (at < signature.destinations.size() && signature.destinations[at]) {
            outputs.push_back(Layout::contiguous(signature.destinations[at]->dtype(), shape));
            continue;
        }
        const Shape& dtypes = signature.attributes.integers("dtypes");
        if (at >= dtypes.size() || !is_dtype(dtypes[at])) fail("output ", at, " has no dtype");
        const auto dtype = static_cast<DType>(dtypes[at]);
        outputs.push_back(model != nullptr ? Layout::ordered_like(dtype, shape, *model)
                                           : Layout::contiguous(dtype, shape));
    }
    return outputs;
}

Layouts map_layouts(const Signature& signature) {
    check_program(signature.attributes, signature.inputs.size());
    return one_map_layouts(signature);
}

/// Calls `visit` with the inputs and the outputs of each map of a `map_each`.
template <class Visit>
void for_each_map(const Attributes& attributes, List<ArrayRef> inputs, List<ArrayRef> outputs, Visit&& visit) {
    const std::size_t count = attributes.integer("count");
    const std::size_t input_count = inputs.size() / count;
    const std::size_t output_count = outputs.size() / count;
    for (std::size_t at = 0; at < count; ++at) {
        visit(inputs.part(at * input_count, input_count), outputs.part(at * output_count, output_count));
    }
}

Layouts map_each_layouts(const Signature& signature) {
    const std::int64_t count = signature.attributes.integer("count");
    if (count < 1 || signature.inputs.size() % count != 0 || signature.destinations.size() % count != 0) {
        fail(signature.inputs.size(), " inputs and ", signature.destinations.size(), " destinations do not make ",
             count, " maps");
    }
    check_program(signature.attributes, signature.inputs.size() / count);
    Layouts outputs;
    for_each_map(signature.attributes, signature.inputs, signature.destinations, [&](auto inputs, auto destinations) {
        outputs.append(one_map_layouts({inputs, signature.attributes, destinations}));
    });
    return outputs;
}

void decompose_map_each(const Call& call) {
    for_each_map(call.attributes, call.inputs, call.outputs,
                 [&](auto inputs, auto outputs) { apply(map_op, inputs, call.attributes, outputs); });
}

bool belong_to_one_map(const Signature& signature, std::size_t output, std::size_t input) {
    const std::size_t count = signature.attributes.integer("count");
    return output * count / signature.destinations.size() == input * count / signature.inputs.size();
}

}  // namespace

const Op& map_op = define_op({
    .name = "map",
    .shape_rule = map_layouts,
    .may_alias = [](const Signature&, std::size_t, std::size_t) { return true; },
    .accepts_immediates = true,
    .fusion = Fusion::anywhere,
});

const Op& map_each_op = define_op({.name = "map_each",
                                   .shape_rule = map_each_layouts,
                                   .decompose = decompose_map_each,
                                   .may_alias = belong_to_one_map,
                                   .accepts_immediates = true});

Arrays map(const expression::Program& program, List<ArrayRef> arguments, List<ArrayRef> destinations) {
    SmallVector<ArrayRef, 8> inputs;
    for (const std::int64_t argument : program.inputs) {
        inputs.push_back(argument < arguments.size() ? arguments[argument] : ArrayRef());
    }
    return apply(map_op, inputs, program.attributes, destinations);
}

void copy(const Array& source, const Array& destination) {
    constexpr auto identity = [](Value x) { return x; };
    constexpr auto truth = [](Value x) { return x.as(DType::boolean); };
    const DType dtype = destination.dtype();
    const auto& formula = dtype == DType::boolean ? expression::formula_of<decltype(truth), 1>
                                                  : expression::formula_of<decltype(identity), 1>;
    // A float above the largest i64 has to reach a u64 directly.
    const DType working = dtype == DType::u64 && is_floating(source.dtype()) ? source.dtype() : dtype;
    map(formula.program(working), {source}, {destination});
}

Array copy_as(const Array& source, LayoutPtr layout) {
    Array result = Array::empty(std::move(layout), source.device());
    copy(source, result);
    return result;
}

}  // namespace tenon::base
