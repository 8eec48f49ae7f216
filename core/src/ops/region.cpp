// The rules of `region`.
#include "region.hpp"

#include <tenon/core/error.hpp>
#include "core_ops.hpp"

#include <map>

#include "process/split.hpp"
#include "program_words.hpp"

namespace tenon {
namespace {

using internal::RegionStep;

LayoutPtr layout_of_value(const Attributes& attributes, std::int64_t value) {
    const Shape& words = attributes.integers(text_of("layout.", value));
    if (words.size() % 2 != 1 || !internal::is_dtype(words[0]))
        fail("the layout of value ", value, " is wrong: ", words);
    const std::size_t rank = words.size() / 2;
    return Layout::strided(static_cast<DType>(words[0]), words.part(1, 1 + rank), words.part(1 + rank, words.size()));
}

Array placeholder_for(const LayoutPtr& layout) {
    return {Storage::placeholder(Device::cpu(), layout->extent_bytes()), layout};
}

/// Regions can come from case files, and kernels trust them.
void check_step(const Op& op, const Call& call) {
    const Layouts results = named(op.name, [&] { return op.shape_rule({call.inputs, call.attributes, call.outputs}); });
    bool fits = results.size() == call.outputs.size();
    for (std::size_t at = 0; fits && at < results.size(); ++at) {
        const ArrayRef output = call.outputs[at];
        fits = !results[at] ? !output
                            : output && output->shape() == results[at]->shape() && output->numel() > 0 &&
                                  output->dtype() == results[at]->dtype() && !output->layout().may_overlap();
    }
    if (!fits) fail("the outputs of its ", op.name, " are not that op's");
    for (const ArrayRef input : call.inputs) {
        if (input && input->is_immediate() && !op.accepts_immediates) fail("its ", op.name, " takes no plain number");
    }
}

Layouts region_layouts(const Signature& signature) {
    for (std::size_t at = 0; at < signature.inputs.size(); ++at) signature.input(at);
    Layouts layouts;
    std::vector<Array> outputs;
    for (std::int64_t at = 0; at < signature.attributes.integer("output_count"); ++at) {
        layouts.push_back(
            layout_of_value(signature.attributes, static_cast<std::int64_t>(signature.inputs.size()) + at));
        outputs.push_back(placeholder_for(layouts.back()));
    }
    const std::vector<ArrayRef> references(outputs.begin(), outputs.end());
    internal::for_each_step({signature.inputs, signature.attributes, references}, placeholder_for, check_step);
    return layouts;
}

void decompose_region(const Call& call) {
    internal::for_each_step(
        call, [&](const LayoutPtr& layout) { return Array::empty(layout, call.outputs[0]->device()); },
        [](const Op& op, const Call& step) { apply(op, step.inputs, step.attributes, step.outputs); });
}

bool may_alias_within_step(const Signature& signature, std::size_t output, std::size_t input) {
    const auto place = [](const Shape& values, std::size_t value) -> std::size_t {
        return std::find(values.begin(), values.end(), value) - values.begin();
    };
    bool is_allowed = false;
    bool was_read = false;
    for (const RegionStep& step : internal::decode_region(signature.attributes)) {
        const std::size_t read = place(step.inputs, input);
        if (read == step.inputs.size()) continue;
        const std::size_t written = place(step.outputs, signature.inputs.size() + output);
        is_allowed = written < step.outputs.size() && step.op->may_alias != nullptr &&
                     !(was_read && step.op == &base::map_op) &&
                     step.op->may_alias({{}, step.attributes, {}}, written, read);
        was_read = true;
    }
    return is_allowed;
}

}  // namespace

const Op& base::region_op = define_op({
    .name = "region",
    .shape_rule = region_layouts,
    .decompose = decompose_region,
    .may_alias = may_alias_within_step,
    .accepts_immediates = true,
});

namespace internal {

Attributes encode_region(const std::vector<RegionStep>& steps, std::size_t input_count, std::size_t output_count,
                         const std::vector<LayoutPtr>& layouts) {
    std::vector<Attribute> attributes{{"output_count", output_count}};
    std::string names;
    for (std::size_t at = 0; at < steps.size(); ++at) {
        names += text_of(at > 0 ? "," : "", steps[at].op->name);
        attributes.emplace_back(text_of("inputs.", at), steps[at].inputs);
        attributes.emplace_back(text_of("outputs.", at), steps[at].outputs);
        for (const Attribute& own : steps[at].attributes.all())
            attributes.emplace_back(own).name = text_of(at, ".", own.name);
    }
    attributes.emplace_back("ops", names.c_str());
    for (std::size_t at = 0; at < layouts.size(); ++at) {
        Shape words = static_cast<int>(layouts[at]->dtype());
        words.append(layouts[at]->shape());
        words.append(layouts[at]->strides());
        attributes.emplace_back(text_of("layout.", input_count + at), words);
    }
    return Attributes(std::move(attributes));
}

std::vector<RegionStep> decode_region(const Attributes& attributes) {
    std::vector<RegionStep> steps;
    for (const std::string& name : split(attributes.text("ops"), ',')) {
        const std::size_t at = steps.size();
        const Op* op = find_op(name);
        if (op == nullptr || op->fusion == Fusion::never) fail("'", name, "' is no op that a region can hold");
        const std::string prefix = text_of(at, ".");
        std::vector<Attribute> own;
        for (const Attribute& attribute : attributes.all()) {
            if (attribute.name.starts_with(prefix)) own.emplace_back(attribute).name.erase(0, prefix.size());
        }
        steps.push_back({op, Attributes(std::move(own)), attributes.integers(text_of("inputs.", at)),
                         attributes.integers(text_of("outputs.", at))});
    }
    if (steps.empty()) fail("it has no steps");
    return steps;
}

void for_each_step(const Call& call, const std::function<Array(const LayoutPtr&)>& allocate,
                   const std::function<void(const Op&, const Call&)>& visit) {
    const std::size_t input_count = call.inputs.size();
    std::map<std::int64_t, Array> values{{-1, Array()}};
    for (std::size_t at = 0; at < input_count; ++at) values.emplace(at, *call.inputs[at]);

    for (const RegionStep& step : decode_region(call.attributes)) {
        std::vector<ArrayRef> inputs;
        for (const std::int64_t value : step.inputs) {
            if (!values.contains(value)) fail("value ", value, " is read before it is written");
            inputs.emplace_back(values[value]);
        }
        std::vector<ArrayRef> outputs;
        for (const std::int64_t value : step.outputs) {
            if (value != -1 && values.contains(value)) fail("value ", value, " is written twice");
            const std::size_t output = value - input_count;
            if (value != -1)
                values[value] = output < call.outputs.size() ? *call.outputs[output]
                                                             : allocate(layout_of_value(call.attributes, value));
            outputs.emplace_back(values[value]);
        }
        visit(*step.op, {inputs, step.attributes, outputs});
    }
    for (std::size_t at = 0; at < call.outputs.size(); ++at) {
        if (!values.contains(static_cast<std::int64_t>(input_count + at))) fail("no step writes output ", at);
    }
}

}  // namespace internal
}  // namespace tenon
