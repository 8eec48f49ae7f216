// In-place writes, to strided views and from operands that alias or overlap their target.
#include "testing/host_array.hpp"

#include "../table.hpp"

namespace tenon::check {
namespace {

Shape add_target(Sampler& s, DType dtype) {
    const Shape shape = s.shape();
    s.input("input", dtype, shape, {.writable = true});
    return shape;
}

/// The target and `name` as views of one storage: the same elements, shifted ones, or the same in another order.
void add_overlapping(Sampler& s, const char* name, DType dtype) {
    const Shape shape = s.nonempty_shape(1, 3);
    const std::int64_t shift = s.pick<std::int64_t>({0, 1, 3, shape.back()});
    const Array memory = differential::packed_copy(s.tensor(dtype, shape.numel() + shift));
    const Strides forwards = Layout::contiguous(dtype, shape)->strides();
    const bool target_leads = s.chance(0.5);
    s.set("input", memory.view(shape, forwards, target_leads ? shift : 0));
    Strides strides = forwards;
    if (s.chance(0.3)) {
        for (std::size_t axis = 0; axis < shape.size(); ++axis) strides[axis] = shape.part(0, axis).numel();
    }
    if (s.chance(0.2)) strides[s.axis(shape)] = 0;
    s.set(name, memory.view(shape, strides, target_leads ? 0 : shift));
}

void sample_arithmetic(Sampler& s, DType dtype) {
    if (!s.is_smooth() && s.chance(0.35)) return add_overlapping(s, "other", dtype);
    const Shape shape = add_target(s, dtype);
    if (s.chance(0.25)) return s.set("other", s.number(dtype));
    s.input("other", is_floating(dtype) ? s.mostly(dtype) : dtype, s.broadcastable(shape), {.nonzero = true});
}

void sample_numeric(Sampler& s) {
    sample_arithmetic(s, s.numeric());
}

constexpr Row rows[] = {
    {"copy_", [](Arguments& a) -> Outputs { return a.target().copy_(a.tensor("src")); },
     [](Sampler& s) {
         const DType dtype = s.any_dtype();
         if (!s.is_smooth() && s.chance(0.35)) return add_overlapping(s, "src", dtype);
         s.input("src", is_floating(dtype) ? s.mostly(dtype) : dtype, s.broadcastable(add_target(s, dtype)));
     },
     heavy},
    {"fill_", [](Arguments& a) -> Outputs { return a.target().fill_(a.scalar("value")); },
     [](Sampler& s) {
         add_target(s, s.any_dtype());
         s.set("value", s.number(s.any_dtype()));
     }},
    {"zero_", [](Arguments& a) -> Outputs { return a.target().zero_(); },
     [](Sampler& s) { add_target(s, s.any_dtype()); }},
    {"add_", [](Arguments& a) -> Outputs { return a.target().add_(a.operand("other")); }, sample_numeric, heavy},
    {"sub_", [](Arguments& a) -> Outputs { return a.target().sub_(a.operand("other")); }, sample_numeric},
    {"mul_", [](Arguments& a) -> Outputs { return a.target().mul_(a.operand("other")); }, sample_numeric},
    {"div_", [](Arguments& a) -> Outputs { return a.target().div_(a.operand("other")); },
     [](Sampler& s) { sample_arithmetic(s, s.floating()); }},
    {"clamp_",
     [](Arguments& a) -> Outputs { return a.target().clamp_(a.optional_operand("min"), a.optional_operand("max")); },
     [](Sampler& s) {
         add_target(s, s.numeric());
         if (!s.maybe("min", 0) || s.chance(0.5)) s.set("max", 1);
     }},
    {"masked_fill_",
     [](Arguments& a) -> Outputs { return a.target().masked_fill_(a.tensor("mask"), a.operand("value")); },
     [](Sampler& s) {
         s.set("mask", s.tensor(DType::boolean, s.broadcastable(add_target(s, s.any_dtype()))));
         s.set("value", s.number(s.any_dtype()));
     }},
};

}  // namespace

List<Row> in_place_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
