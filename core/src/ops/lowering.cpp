#include "lowering.hpp"

#include <tenon/core/base_ops.hpp>

#include "lacked/lacked.hpp"
#include "lowered_program.hpp"
#include "program_words.hpp"

namespace tenon::internal {
namespace {

bool is_named(const Op& op, std::string_view name) {
    return op.name == name;
}

/// Calls `visit` with the words of each instruction of each program among the attributes.
template <class Visit>
void for_each_instruction(const Attributes& attributes, Visit&& visit) {
    for (const Attribute& attribute : attributes.all()) {
        if (attribute.name != "program" && !attribute.name.ends_with(".program")) continue;
        for (std::size_t at = 0; at + TENON_INSTRUCTION_WORDS <= attribute.integers.size();
             at += TENON_INSTRUCTION_WORDS)
            visit(attribute.integers.data() + at);
    }
}

/// `gather` and `scatter` only move elements, so each plane can go by itself.
void move_planes(const Op& op, const Call& call) {
    const Arrays sources = planes_of(*call.inputs[0]);
    const Arrays values = call.inputs.size() > 2 ? planes_of(*call.inputs[2]) : Arrays();
    const Arrays outputs = planes_of(*call.outputs[0]);
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        SmallVector<ArrayRef, 3> inputs{sources[at], call.inputs[1]};
        if (!values.empty()) inputs.push_back(values[at]);
        apply(op, inputs, call.attributes, {outputs[at]});
    }
}

/// Computes in the type in which values are held. An op that orders u64s gets them with the top bit flipped.
void run_widened(const Op& op, const Call& call) {
    const bool orders = is_named(op, "sort") || (&op == &base::reduce_op && call.attributes.text("kind") != "sum" &&
                                                 call.attributes.text("kind") != "prod");
    const auto convert = [&](const Array& from, const Array& to) {
        constexpr auto flipped = [](Value x) { return x + -0x1p63; };
        if (!orders || (from.dtype() != DType::u64 && to.dtype() != DType::u64)) return base::copy(from, to);
        base::map(expression::formula_of<decltype(flipped), 1>.program(DType::i64), {from}, {to});
    };
    std::vector<Array> inputs;
    for (const ArrayRef input : call.inputs) {
        const LayoutPtr wide = Layout::ordered_like(compute_type(input->dtype()), input->shape(), input->layout());
        convert(*input, inputs.emplace_back(Array::empty(wide, input->device())));
    }
    const Arrays results = apply(op, std::vector<ArrayRef>(inputs.begin(), inputs.end()), call.attributes);
    for (std::size_t at = 0; at < results.size(); ++at) convert(results[at], *call.outputs[at]);
}

}  // namespace

SmallVector<DType, 8> dtypes_in(const Signature& signature, const Layouts& outputs) {
    SmallVector<DType, 8> dtypes;
    const auto note = [&](DType dtype) {
        if (!dtypes.contains(dtype)) dtypes.push_back(dtype);
    };
    for (const ArrayRef input : signature.inputs) {
        if (input && !input->is_immediate()) note(input->dtype());
    }
    for (const LayoutPtr& output : outputs) {
        if (output) note(output->dtype());
    }
    for (const Attribute& attribute : signature.attributes.all()) {
        const Shape& words = attribute.integers;
        if (attribute.name.starts_with("layout.") && !words.empty() && is_dtype(words[0]))
            note(static_cast<DType>(words[0]));
    }
    for_each_instruction(signature.attributes, [&](const std::int64_t* words) {
        if (is_dtype(words[1])) note(static_cast<DType>(words[1]));
    });
    return dtypes;
}

int minor_version_of(const Signature& signature, const Layouts& outputs) {
    int version = 0;
    for (const DType dtype : dtypes_in(signature, outputs)) version = std::max(version, traits_of(dtype).since);
    for_each_instruction(signature.attributes, [&](const std::int64_t* words) {
        if (plugin::Instruction{static_cast<int>(words[0])}.is_bitwise()) version = std::max(version, 1);
    });
    const auto has_newer_step = [](const Attribute& each) {
        return each.name == "ops" && each.text.starts_with("quantized_linear");
    };
    return std::ranges::any_of(signature.attributes.all(), has_newer_step) ? std::max(version, 1) : version;
}

bool may_be_shown(const KernelInfo& kernel, Device device, const Op& op, const Signature& signature,
                  const Layouts& outputs) {
    // The reference has to follow what a device without i64 does.
    const bool takes_narrow_indices = device.lacks(DType::i64) || kernel.plugin == "cpu_reference";
    return minor_version_of(signature, outputs) <= kernel.knows_minor &&
           !needs_lacked_dtype(device, signature, outputs) &&
           (takes_narrow_indices || !has_narrow_indices(op, signature, outputs));
}

bool can_lower(const Op& op) {
    return &op == &base::map_op || &op == &base::reduce_op || &op == &base::matmul_op || &op == &base::gather_op ||
           is_named(op, "scatter") || is_named(op, "sort");
}

void lower(const Op& op, const Call& call) {
    if (&op == &base::map_op) return run_lowered_map(call);
    (&op == &base::gather_op || is_named(op, "scatter") ? move_planes : run_widened)(op, call);
}

}  // namespace tenon::internal
