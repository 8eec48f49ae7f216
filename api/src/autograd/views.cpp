// Keeping gradients right when memory is written in place, directly or through a view.
//
// A write gives the base a new node. A view that is used afterwards gets a new edge, to that node, from its geometry.
#include <tenon/core/base_ops.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/reduce.hpp>

#include "graph.hpp"

namespace tenon::internal {
namespace {

/// Where a view lies in its base.
struct Placement {
    LayoutPtr base;
    LayoutPtr view;
    std::int64_t shift;
};

Placement placement_of(const Tensor& view, const Tensor& base) {
    const auto bytes = static_cast<std::int64_t>(view.array().offset() - base.array().offset());
    return {base.array().layout_ptr(), view.array().layout_ptr(),
            view.numel() == 0 ? 0 : bytes / static_cast<std::int64_t>(size_of(view.dtype()))};
}

/// The tensor that owns the memory: the base of a view, unless `set_data` has since moved that elsewhere.
const Tensor& owner_of(const Tensor& tensor) {
    const Tensor& base = impl_of(tensor).base;
    return base.defined() && base.array().storage() == tensor.array().storage() ? base : tensor;
}

Tensor spread(const Tensor& grad, const Placement& placement);

/// The view of `whole`, which is laid out as the base.
Tensor part_of(const Tensor& whole, const Placement& placement) {
    Array array = whole.array().view(placement.view->shape(), placement.view->strides(), placement.shift);
    return record_view("view", std::move(array), whole,
                       [placement](const Tensor& grad, const Shape&) { return spread(grad, placement); });
}

/// The base's gradient, given a view's.
Tensor spread(const Tensor& grad, const Placement& placement) {
    Shape distinct = placement.view->shape();
    for (std::size_t axis = 0; axis < distinct.size(); ++axis) {
        if (placement.view->strides()[axis] == 0 && distinct[axis] > 1) distinct[axis] = 1;
    }
    Tensor whole(Array::empty(placement.base, grad.device()));
    whole.zero_();
    const LayoutPtr once = Layout::strided(grad.dtype(), distinct, placement.view->strides());
    part_of(whole, {placement.base, once, placement.shift}).copy_(sum_to(grad, distinct));
    return whole;
}

Grads gradient_of_write(const Saved& saved, const Tensor& grad, const Placement& placement) {
    if (placement.view->addresses_like(*placement.base)) {
        if (!saved.needs(0)) return {Tensor(), grad};
        return {zeros({}, {.dtype = grad.dtype(), .device = grad.device()}).expand(grad.shape()), grad};
    }
    const Tensor whole(Array::empty(placement.base, grad.device()));
    whole.copy_(grad);
    const Tensor written = part_of(whole, placement);
    if (!saved.needs(0)) return {Tensor(), written};
    const Tensor source = saved.needs(1) ? written.clone() : Tensor();
    written.zero_();
    return {whole, source};
}

}  // namespace

void link_view(const Tensor& view, const Tensor& input) {
    // A view that is taken under NoGrad, of a tensor with a gradient, is detached from it.
    if (!grad_enabled() && input.requires_grad()) return;
    TensorImpl& impl = impl_of(view);
    impl.base = owner_of(input);
    impl.generation = impl_of(impl.base).generation;
}

Tensor record_part(const char* name, Array array, const Tensor& input, const Stretch& part) {
    Tensor view = record_view(name, std::move(array), input, [](const Tensor& grad, const Shape&) { return grad; });
    if (const auto& node = impl_of(view).edge.node) node->part = part;
    return view;
}

const Edge& edge_of(const Tensor& tensor) {
    TensorImpl& impl = impl_of(tensor);
    if (!impl.base.defined() || impl.generation == impl_of(impl.base).generation) return impl.edge;
    impl.generation = impl_of(impl.base).generation;
    if (owner_of(tensor).is_same(impl.base)) {
        attach({&tensor, 1}, {.name = "view", .inputs = {impl.base}},
               [placement = placement_of(tensor, impl.base)](const Saved&, List<Tensor> grads) {
                   return Grads{spread(grads[0], placement)};
               });
    }
    return impl.edge;
}

bool write_needs_recording(const Tensor& target, const Tensor& source) {
    return needs_recording({target, owner_of(target), source}) && is_floating(target.dtype());
}

void assign_recorded(const char* name, const Tensor& target, const Tensor& source) {
    const Tensor owner = owner_of(target);
    if (owner.requires_grad() && owner.is_leaf()) {
        fail("a leaf that requires a gradient cannot be changed in place, nor through a view, except under NoGrad");
    }
    base::copy(source.array(), target.array());
    attach({&owner, 1}, {.name = name, .inputs = {owner, source}},
           [placement = placement_of(target, owner)](const Saved& saved, List<Tensor> grads) {
               return gradient_of_write(saved, grads[0], placement);
           });
    ++impl_of(owner).generation;
}

}  // namespace tenon::internal
