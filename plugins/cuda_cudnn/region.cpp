// Finds the libraries' epilogues in a region.
#include <tenon/plugin/fusion.hpp>

#include "epilogue.hpp"
#include "kernels.hpp"

namespace tenon::cudnn {
namespace {

bool lie_alike(const TensorInfo& a, const TensorInfo& b) {
    if (a.shape != b.shape) return false;
    for (int axis = 0; axis < a.rank(); ++axis) {
        if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
    }
    return true;
}

}  // namespace

std::unique_ptr<Plan> prepare_region(const Problem& problem) {
    const FusedParts parts(problem);
    const bool is_matmul = parts.is_matmul();
    if (!parts.is_epilogue() || (!is_matmul && !parts.is_forward_convolution()) || problem.output_count() != 1)
        return nullptr;

    const Region::Step& head = *parts.product;
    const Region::Step& map = *parts.maps[0];
    const TensorInfo output = problem.output(0);
    require(map.outputs == Dims{problem.input_count()}, "the map has several results");
    const DType dtype = head.problem().output(0).dtype;
    const bool widens = is_matmul && !head.problem().has_input(2) && output.dtype == compute_type(dtype);
    require(lie_alike(output, head.problem().output(0)), "the map changes the layout");
    require(output.dtype == dtype || widens, "the map changes the dtype");

    const std::optional<KnownMap::Ending> ending = KnownMap(map).as_ending_of(head.outputs[0]);
    require(ending.has_value(), "the map is none of the library's epilogues");
    Fusion fusion{problem, head.problem(), head.inputs, std::nullopt, ending->has_relu};
    if (ending->addend >= 0) fusion.addend = static_cast<int>(ending->addend);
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
