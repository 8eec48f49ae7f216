#include "mapped_norm.hpp"

#include "elementwise/expression.hpp"

namespace tenon::cuda_custom {

MappedNorm::MappedNorm(const Problem& problem)
    : norm(problem),
      is_backward(problem.op().ends_with("_backward")),
      result(problem.output(0)),
      wide(compute_type(result.dtype)),
      map(result.shape) {}

std::optional<MappedNorm> MappedNorm::of(const Problem& norm) {
    const i64 first = norm.input_count();
    MappedNorm mapped(norm);
    if (!mapped.add_norm({0, 1, 2, 3, 4}, {first, first + 1, first + 2}, nullptr)) return std::nullopt;
    return mapped;
}

std::optional<MappedNorm> MappedNorm::of(const FusedParts& parts) {
    MappedNorm mapped(parts.norm->problem());
    for (const Region::Step& step : parts.region.steps()) {
        if (&step == parts.reduction) continue;
        // A map also runs before the norm's result is known, which must not make it report a fault.
        const bool fits = &step == parts.norm ? mapped.add_norm(step.inputs, step.outputs, &parts.region)
                                              : std::ranges::none_of(Program(step.problem()).instructions, may_fault) &&
                                                    mapped.map.append(parts.region, step);
        if (!fits) return std::nullopt;
    }
    return mapped;
}

bool MappedNorm::add_norm(const Dims& inputs, const Dims& outputs, const Region* region) {
    const auto is_input = [&](int at) { return region == nullptr || region->is_input(inputs[at]); };
    const int matrices = is_backward ? 2 : 1;
    for (int at = 0; at < matrices; ++at) {
        const TensorInfo matrix = norm.input(at);
        const auto value = is_input(at) ? map.read(matrix, operand(inputs[at]), wide) : map.find(inputs[at]);
        if (!value || !matrix.is_channels_last()) return false;
        handed_over_.push_back(map.hand_over(*value, wide));
    }
    for (int at = matrices; at < (is_backward ? 5 : 3); ++at) {
        const bool is_given = norm.has_input(at);
        if (is_given && (!is_input(at) || !norm.input(at).is_contiguous())) return false;
        buffers.push_back(is_given ? operand(inputs[at]) : Binding{});
    }
    for (const int at : {1, 2}) {
        const bool is_stored = norm.has_output(at) && (region == nullptr || region->is_output(outputs[at]));
        if (is_stored && !norm.output(at).is_contiguous()) return false;
        buffers.push_back(is_stored ? operand(outputs[at]) : Binding{});
    }

    result_operand_ = map.input_count();
    const i64 received = map.receive(wide);
    if (region != nullptr) {
        map.define(*region, outputs[0], received, result);
    } else {
        map.write(received, result, operand(outputs[0]));
    }
    return result.is_channels_last();
}

Source MappedNorm::source(const char* file, int width) const {
    Source source = Addressing(needs_wide_index(map.tensors()) || needs_wide_index({&result, 1})).source(file);
    source.type("Wide", wide).macro("RESULT", "operand" + std::to_string(result_operand_));
    source.macro("INPUT", map.output_name(handed_over_.back())).macro("GRAD", map.output_name(handed_over_[0]));
    const Loop loop = map.loop();
    map.define_plane(source, loop.without({1}).coalesced(), loop.over({1}).coalesced(), width);
    return source;
}

}  // namespace tenon::cuda_custom
