// The rules of `gather_add`.
#include <tenon/core/error.hpp>
#include "core_ops.hpp"

namespace tenon::base {
namespace {

enum { base_input, index_input, table_input, picks_input, factors_input };

Attributes attributes_of_gather(const Attributes& attributes) {
    return {{"axis", attributes.integer("axis")}, {"wrap", attributes.integer("wrap_picks")}};
}

Attributes attributes_of_scatter(const Attributes& attributes) {
    return {{"axis", attributes.integer("axis")}, {"wrap", attributes.integer("wrap")}};
}

Layouts gather_add_layouts(const Signature& signature) {
    const Layout& base = signature.input(base_input);
    const Layout& table = signature.input(table_input);
    const Shape& shape = signature.input(index_input).shape();
    if (signature.input(picks_input).shape() != shape || compute_type(table.dtype()) != base.dtype())
        fail("cannot add what ", signature.input(picks_input), " picks from ", table, " to ", base, " at ", shape);
    if (signature.has_input(factors_input)) {
        const Layout& factors = signature.input(factors_input);
        if (factors.dtype() != base.dtype() || broadcast_shapes(factors.shape(), shape) != shape)
            fail("factors ", factors, " need the dtype ", base.dtype(), ", and to broadcast to ", shape);
    }
    const List<ArrayRef>& in = signature.inputs;
    gather_op.shape_rule({{in[table_input], in[picks_input]}, attributes_of_gather(signature.attributes), {}});
    gather_op.shape_rule({{in[base_input], in[index_input]}, attributes_of_scatter(signature.attributes), {}});
    if (base.dtype() == DType::boolean) fail("it accumulates in f32, f64, i32 or i64, not bool");
    return {Layout::ordered_like(base.dtype(), base.shape(), base)};
}

void decompose_gather_add(const Call& call) {
    const List<ArrayRef>& in = call.inputs;
    const DType dtype = call.outputs[0]->dtype();
    Array terms = apply(gather_op, {in[table_input], in[picks_input]}, attributes_of_gather(call.attributes))[0];
    if (terms.dtype() != dtype) terms = copy_as(terms, Layout::contiguous(dtype, terms.shape()));
    if (in.size() > factors_input && in[factors_input]) {
        using Product = decltype([](Value term, Value factor) { return term * factor; });
        terms = map(expression::formula_of<Product, 2>.program(dtype), {terms, in[factors_input]})[0];
    }
    apply(scatter_add_op, {in[base_input], in[index_input], terms}, attributes_of_scatter(call.attributes),
          call.outputs);
}

IndexRange range_of_picks(const Signature& signature) {
    const std::int64_t size = signature.input(table_input).shape()[checked_axis(signature)];
    return {picks_input, signature.attributes.integer("wrap_picks") != 0 ? -size : 0, size};
}

}  // namespace

const Op& gather_add_op = define_op({
    .name = "gather_add",
    .shape_rule = gather_add_layouts,
    .decompose = decompose_gather_add,
    .may_alias = [](const Signature&, std::size_t, std::size_t input) { return input == base_input; },
    .index_range = range_of_picks,
});

}  // namespace tenon::base
