// The rules of `reduce`, `matmul`, `gather` and `scatter_add`.
#include <tenon/core/error.hpp>
#include "core_ops.hpp"

namespace tenon::base {
namespace {

void fill(const Array& array, std::int64_t value) {
    copy(Array::immediate(value), array);
}

DType reduced_dtype(const Signature& signature) {
    const std::string& kind = signature.attributes.text("kind");
    const DType dtype = signature.input(0).dtype();
    if (kind == "max" || kind == "min") return dtype;
    const bool gives_position = kind == "argmax" || kind == "argmin";
    if (!gives_position && kind != "sum" && kind != "prod") fail("'", kind, "' is not a kind of reduction");
    const bool is_whole = gives_position || !is_floating(dtype);
    // An i32 is for a device that lacks i64.
    const DType other = is_whole ? DType::i32 : compute_type(dtype);
    const bool has_destination = !signature.destinations.empty() && signature.destinations[0];
    if (has_destination && signature.destinations[0]->dtype() == other) return other;
    return is_whole ? DType::i64 : dtype;
}

Layouts reduce_layouts(const Signature& signature) {
    const Layout& input = signature.input(0);
    const Axes& axes = signature.attributes.integers("axes");
    const std::string& kind = signature.attributes.text("kind");
    Shape shape = input.shape();
    std::int64_t previous = -1;
    for (const std::int64_t axis : axes) {
        if (axis <= previous || axis >= input.rank())
            fail("axes ", axes, " do not ascend within shape ", input.shape());
        if (shape[axis] == 0 && kind != "sum" && kind != "prod") {
            fail("axis ", axis, " of shape ", input.shape(), " is empty, so it has no ", kind);
        }
        shape[axis] = 1;
        previous = axis;
    }
    return {Layout::ordered_like(reduced_dtype(signature), shape, input)};
}

Layouts matmul_layouts(const Signature& signature) {
    const Layout& a = signature.input(0);
    const Layout& b = signature.input(1);
    if (a.dtype() != b.dtype() || a.dtype() == DType::boolean)
        fail("cannot multiply ", a, " by ", b, ": they need one numeric dtype");
    const std::int64_t rank = a.rank();
    if (rank < 2 || b.rank() != rank || a.shape()[rank - 1] != b.shape()[rank - 2] ||
        a.shape().part(0, rank - 2) != b.shape().part(0, rank - 2)) {
        fail("shapes ", a.shape(), " and ", b.shape(), " cannot be multiplied");
    }
    Shape shape = a.shape();
    shape.back() = b.shape().back();
    return {Layout::contiguous(a.dtype(), shape)};
}

/// Checks that `index` can address `indexed` along the op's axis.
void check_index(const Signature& signature) {
    const Layout& indexed = signature.input(0);
    const Layout& index = signature.input(1);
    const std::int64_t axis = checked_axis(signature);
    if (index.dtype() != DType::i64 && index.dtype() != DType::i32)
        fail("the index must be i64 or i32, not ", index.dtype());
    Shape expected = indexed.shape();
    if (index.rank() == indexed.rank()) expected[axis] = index.shape()[axis];
    if (expected != index.shape())
        fail("index ", index.shape(), " does not match ", indexed.shape(), " off axis ", axis);
    if (indexed.numel() == 0 && index.numel() > 0)
        fail("axis ", axis, " of shape ", indexed.shape(), " is empty, so no index is in range");
    signature.attributes.integer("wrap");
}

Layouts gather_layouts(const Signature& signature) {
    check_index(signature);
    return {Layout::contiguous(signature.input(0).dtype(), signature.input(1).shape())};
}

Layouts scatter_add_layouts(const Signature& signature) {
    const DType dtype = signature.input(0).dtype();
    if (compute_type(dtype) != dtype || dtype == DType::boolean)
        fail("it accumulates in f32, f64, i32 or i64, not ", dtype);
    return scatter_layouts(signature);
}

}  // namespace

std::int64_t checked_axis(const Signature& signature) {
    const std::int64_t axis = signature.attributes.integer("axis");
    if (axis < 0 || axis >= signature.input(0).rank())
        fail("shape ", signature.input(0).shape(), " has no axis ", axis);
    return axis;
}

Layouts scatter_layouts(const Signature& signature) {
    check_index(signature);
    const Layout& base = signature.input(0);
    const Layout& source = signature.input(2);
    if (source.shape() != signature.input(1).shape() || source.dtype() != base.dtype()) {
        fail("source ", source, " needs the index's shape ", signature.input(1).shape(), " and the dtype ",
             base.dtype());
    }
    return {Layout::ordered_like(base.dtype(), base.shape(), base)};
}

void scatter_nothing(const Call& call) {
    copy(*call.inputs[0], *call.outputs[0]);
}

const Op& reduce_op = define_op({
    .name = "reduce",
    .shape_rule = reduce_layouts,
    .empty_rule = [](const Call& call) { fill(*call.outputs[0], call.attributes.text("kind") == "prod" ? 1 : 0); },
    .fusion = Fusion::anywhere,
});

const Op& matmul_op = define_op({
    .name = "matmul",
    .shape_rule = matmul_layouts,
    .empty_rule = [](const Call& call) { fill(*call.outputs[0], 0); },
    .fusion = Fusion::first,
    .is_timed = true,
});

IndexRange positions_along_axis(const Signature& signature) {
    const std::int64_t size = signature.input(0).shape()[checked_axis(signature)];
    return {1, signature.attributes.integer("wrap") != 0 ? -size : 0, size};
}

const Op& gather_op = define_op({.name = "gather", .shape_rule = gather_layouts, .index_range = positions_along_axis});

const Op& scatter_add_op = define_op({
    .name = "scatter_add",
    .shape_rule = scatter_add_layouts,
    .empty_rule = scatter_nothing,
    .may_alias = [](const Signature&, std::size_t, std::size_t input) { return input == 0; },
    .index_range = positions_along_axis,
});

}  // namespace tenon::base
