#include "collective_ops.hpp"

#include <tenon/core/error.hpp>

#include "backends/backend.hpp"
#include "backends/registry.hpp"

namespace tenon::internal {
namespace {

/// Kernels see plain runs of elements.
Layouts same_layout(const Signature& signature) {
    const Layout& input = signature.input(0);
    const bool has_gaps = !signature.destinations.empty() && signature.destinations[0] &&
                          !signature.destinations[0]->layout().is_contiguous();
    if (!input.is_contiguous() || has_gaps) fail("its operands must be contiguous");
    return {Layout::contiguous(input.dtype(), input.shape())};
}

Layouts stacked_layout(const Signature& signature) {
    const LayoutPtr one = same_layout(signature)[0];
    Shape shape{signature.attributes.integer("world_size")};
    shape.append(one->shape());
    return {Layout::contiguous(one->dtype(), shape)};
}

template <std::int64_t Count>
Layouts integers(const Signature& /*signature*/) {
    return {Layout::contiguous(DType::i64, Count)};
}

Layouts nothing(const Signature& /*signature*/) {
    return {};
}

bool in_place(const Signature& /*signature*/, std::size_t /*output*/, std::size_t /*input*/) {
    return true;
}

}  // namespace

const Op& all_reduce_op =
    define_op({.name = "all_reduce", .shape_rule = same_layout, .may_alias = in_place, .is_collective = true});
const Op& broadcast_op =
    define_op({.name = "broadcast", .shape_rule = same_layout, .may_alias = in_place, .is_collective = true});
const Op& all_gather_op = define_op({.name = "all_gather", .shape_rule = stacked_layout, .is_collective = true});
const Op& barrier_op = define_op({.name = "barrier", .shape_rule = nothing, .is_collective = true});

const Op& join_world_op = define_op({.name = "join_world", .shape_rule = integers<4>, .is_collective = true});
const Op& communicator_id_op = define_op({.name = "communicator_id", .shape_rule = integers<16>});
const Op& connect_op = define_op({.name = "connect", .shape_rule = nothing, .is_collective = true});

bool has_kernel(const Op& op, Device device) {
    return !Backend::on(device).candidates(op.name).empty() ||
           !Registry::instance().on_demand(op.name, device.kind()).empty();
}

}  // namespace tenon::internal
