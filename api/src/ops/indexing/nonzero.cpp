#include <tenon/ops.hpp>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"

namespace tenon {
namespace {

Layouts nonzero_layouts(const Signature& signature) {
    const Layout& flags = signature.input(0);
    const std::int64_t count = signature.attributes.integer("count");
    if (flags.dtype() != DType::boolean || count < 0 || count > flags.shape().numel())
        fail("it cannot find ", count, " true elements in ", flags);
    return {Layout::contiguous(DType::i64, {count, flags.rank()})};
}

void decompose_nonzero(const Call& call) {
    const Tensor flags = internal::input(call, 0), coordinates = internal::output(call, 0);
    Tensor places = internal::bounds_passed(cumsum(flags.flatten(), 0), coordinates.size(0));
    for (std::int64_t axis = flags.dim() - 1; axis > 0; --axis) {
        coordinates.select(1, axis).copy_(remainder(places, flags.size(axis)));
        places = floor_divide(places, flags.size(axis));
    }
    coordinates.select(1, 0).copy_(places);
}

const Op& nonzero_op = define_op({.name = "nonzero", .shape_rule = nonzero_layouts, .decompose = decompose_nonzero});

}  // namespace

Tensor nonzero(const Tensor& input) {
    const Tensor flags = input.detach().to(DType::boolean).contiguous();
    return internal::run(nonzero_op, {flags}, {{"count", sum(flags).item<std::int64_t>()}});
}

}  // namespace tenon
