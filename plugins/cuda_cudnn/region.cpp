// Finds the libraries' epilogues in a region.
#include <tenon/plugin/program.hpp>
#include <tenon/plugin/region.hpp>

#include "epilogue.hpp"
#include "kernels.hpp"

namespace tenon::cudnn {
namespace {

/// Matches a map of one output against `relu(result + addend)`, in which either function may be missing.
class Matcher {
public:
    Matcher(const Region::Step& map, std::int64_t result)
        : map_(map), program_(map.problem()), dtype_(map.problem().output(0).dtype), result_(result) {}

    void fill_in(Fusion& fusion) const {
        const Instruction* step = &at(program_.results.at(0));
        if (step->opcode == TENON_OP_MAX) {
            const bool zero_is_first = is_zero(at(step->a));
            require(zero_is_first || is_zero(at(step->b)), "the map takes a maximum that is no relu");
            fusion.has_relu = true;
            step = &at(zero_is_first ? step->b : step->a);
        }
        if (step->opcode == TENON_OP_ADD) {
            const bool result_is_first = value_of(at(step->a)) == result_;
            fusion.addend = static_cast<int>(value_of(at(result_is_first ? step->b : step->a)));
            step = &at(result_is_first ? step->a : step->b);
        }
        require(value_of(*step) == result_ && fusion.addend != result_, "the map is none of the library's epilogues");
    }

private:
    /// Looks through roundings to the output's dtype, which commute with relu.
    const Instruction& at(std::int64_t position) const {
        const Instruction& step = program_.instructions.at(position);
        require(step.type() == compute_type(dtype_), "the map computes in another type");
        const bool only_rounds = step.opcode == TENON_OP_CAST && (step.dtype == dtype_ || step.dtype == step.type());
        return only_rounds ? at(step.a) : step;
    }

    static bool is_zero(const Instruction& step) { return step.opcode == TENON_OP_CONSTANT && step.a == 0; }

    std::int64_t value_of(const Instruction& step) const {
        require(step.opcode == TENON_OP_INPUT, "the map is none of the library's epilogues");
        return map_.inputs.at(step.a);
    }

    const Region::Step& map_;
    Program program_;
    DType dtype_;
    std::int64_t result_;
};

bool lie_alike(const TensorInfo& a, const TensorInfo& b) {
    if (a.shape != b.shape) return false;
    for (int axis = 0; axis < a.rank(); ++axis) {
        if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
    }
    return true;
}

}  // namespace

std::unique_ptr<Plan> prepare_region(const Problem& problem) {
    const std::string_view ops = problem.text("ops");
    const bool is_matmul = ops == "matmul,map" || ops == "matmul_bias,map";
    if ((!is_matmul && ops != "convolution,map") || problem.output_count() != 1) return nullptr;

    const Region region(problem);
    const Region::Step& head = region.steps()[0];
    const Region::Step& map = region.steps()[1];
    const TensorInfo output = problem.output(0);
    require(map.outputs == Dims{problem.input_count()}, "the map has several results");
    const DType dtype = head.problem().output(0).dtype;
    const bool widens = ops == "matmul,map" && output.dtype == compute_type(dtype);
    require(lie_alike(output, head.problem().output(0)), "the map changes the layout");
    require(output.dtype == dtype || widens, "the map changes the dtype");

    Fusion fusion{problem, head.problem(), head.inputs};
    Matcher(map, head.outputs[0]).fill_in(fusion);
    if (fusion.addend) {
        const TensorInfo addend = problem.input(*fusion.addend);
        require(lie_alike(addend, output) && addend.dtype == output.dtype, "the addend is unlike the result");
        require(compute_type(output.dtype) == output.dtype, "the library would not round the result before it adds");
    }
    try {
        return is_matmul ? prepare_fused_matmul(fusion) : prepare_fused_convolution(fusion);
    } catch (const std::runtime_error& error) {
        // The libraries also refuse an epilogue as a bad parameter. A real failure shows when the op is prepared alone.
        throw Unsupported(error.what());
    }
}

}  // namespace tenon::cudnn
