#include "views.hpp"

#include <tenon/core/base_ops.hpp>

#include <numeric>

#include "array/axis_order.hpp"

namespace tenon::internal {
namespace {

/// The box of `shape` that starts at `start`.
Array sliced(const Array& array, const Shape& start, const Shape& shape) {
    return array.view(shape, array.strides(),
                      std::inner_product(start.begin(), start.end(), array.strides().begin(), std::int64_t{0}));
}

/// `array` is row-major.
Array reshaped(const Array& array, const Shape& shape) {
    return {array.storage(), Layout::contiguous(array.dtype(), shape), array.offset()};
}

void copy_reshaped(const Call& call) {
    base::copy(reshaped(*call.inputs[0], call.outputs[0]->shape()), *call.outputs[0]);
}

void copy_permuted(const Call& call) {
    base::copy(permuted(*call.inputs[0], call.attributes.integers("axes")), *call.outputs[0]);
}

void copy_sliced(const Call& call) {
    base::copy(sliced(*call.inputs[0], call.attributes.integers("start"), call.outputs[0]->shape()), *call.outputs[0]);
}

void copy_pieces(const Call& call) {
    const std::int64_t axis = call.attributes.integer("axis");
    Shape start = Shape::filled(call.outputs[0]->shape().size(), 0);
    for (const ArrayRef piece : call.inputs) {
        base::copy(*piece, sliced(*call.outputs[0], start, piece->shape()));
        start[axis] += piece->shape()[axis];
    }
}

ValueId add_one(PortableGraph& graph, const Op& op, ValueId input, Attributes attributes, const Array& home) {
    return graph.add_node({&op, std::move(attributes), {input}}, {home}).outputs[0];
}

ValueId add_reshape(PortableGraph& graph, ValueId value, const Array& home) {
    return graph.values[value].home.shape() == home.shape() ? value : add_one(graph, reshape_view, value, {}, home);
}

/// A shape for a run of elements in which some of them are a box.
struct Box {
    Shape whole;
    Shape start;
    Shape shape;
};

/// `view` has its axes in memory order, and starts `offset` elements into the run.
std::optional<Box> find_box(const Layout& view, std::int64_t offset, std::int64_t run) {
    Box box;
    const auto add_axis = [&](std::int64_t size, std::int64_t stride) {
        if (run % stride != 0 || offset / stride + size > run / stride) return false;
        box.whole.push_back(run / stride);
        box.start.push_back(offset / stride);
        box.shape.push_back(size);
        offset %= stride;
        run = stride;
        return true;
    };
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (view.shape()[axis] > 1 && !add_axis(view.shape()[axis], view.strides()[axis])) return std::nullopt;
    }
    if (run > 1 && !add_axis(1, 1)) return std::nullopt;
    return box;
}

/// The array that the pieces make along `axis`, or an undefined one.
Array joined(const std::vector<Array>& pieces, std::int64_t axis) {
    const Array& first = pieces[0];
    const auto step = static_cast<std::int64_t>(size_of(first.dtype())) * first.strides()[axis];
    Shape shape = first.shape();
    std::int64_t length = 0;
    for (const Array& piece : pieces) {
        if (piece.dtype() != first.dtype() || piece.strides() != first.strides()) return {};
        shape[axis] = piece.shape()[axis];
        if (piece.shape() != shape || piece.offset() != first.offset() + length * step) return {};
        length += shape[axis];
    }
    shape[axis] = length;
    const Array whole = first.view(shape, first.strides());
    return whole.layout().is_dense() ? whole : Array();
}

}  // namespace

// Their decompositions take row-major operands.
const Op reshape_view{.name = "reshape", .decompose = copy_reshaped};
const Op permute_view{.name = "permute", .decompose = copy_permuted};
const Op slice_view{.name = "slice", .decompose = copy_sliced};
const Op broadcast_view{.name = "broadcast_to",
                        .decompose = [](const Call& call) { base::copy(*call.inputs[0], *call.outputs[0]); }};
const Op concat_view{.name = "concat", .decompose = copy_pieces};

Array permuted(const Array& array, const Axes& axes) {
    Shape shape;
    Strides strides;
    for (const std::int64_t axis : axes) {
        shape.push_back(array.shape()[axis]);
        strides.push_back(array.strides()[axis]);
    }
    return array.view(shape, strides);
}

ValueId add_permute(PortableGraph& graph, ValueId value, const Axes& axes) {
    if (std::ranges::is_sorted(axes)) return value;
    return add_one(graph, permute_view, value, {{"axes", axes}}, permuted(graph.values[value].home, axes));
}

ValueId add_broadcast(PortableGraph& graph, ValueId value, const Array& repeated) {
    if (graph.values[value].home.shape() == repeated.shape()) return value;
    return add_one(graph, broadcast_view, value, {}, repeated);
}

ValueId add_view(PortableGraph& graph, ValueId whole, const Array& view) {
    const Array home = graph.values[whole].home;
    if (is_same_view(home, view)) return whole;
    if (home.dtype() != view.dtype() || !home.layout().is_dense() || view.layout().may_overlap() ||
        view.offset() < home.offset() || (view.offset() - home.offset()) % size_of(view.dtype()) != 0)
        return no_value;
    const Axes order = memory_order(view.layout());
    const Array ordered = permuted(view, order);
    const auto offset = static_cast<std::int64_t>((view.offset() - home.offset()) / size_of(view.dtype()));
    const std::optional<Box> box = find_box(ordered.layout(), offset, home.numel());
    if (!box || offset >= home.numel()) return no_value;

    ValueId value = add_permute(graph, whole, memory_order(home.layout()));
    if (view.numel() < home.numel()) {
        const Array boxed = reshaped(home, box->whole);
        value = add_one(graph, slice_view, add_reshape(graph, value, boxed), {{"start", box->start}},
                        sliced(boxed, box->start, box->shape));
    }
    return add_permute(graph, add_reshape(graph, value, ordered), inverse_of(order));
}

ValueId add_concat(PortableGraph& graph, const std::vector<ValueId>& pieces) {
    std::vector<Array> homes;
    for (const ValueId piece : pieces) homes.push_back(graph.values[piece].home);
    for (std::int64_t axis = 0; axis < homes[0].layout().rank(); ++axis) {
        if (const Array whole = joined(homes, axis); whole.defined())
            return graph.add_node({&concat_view, {{"axis", axis}}, pieces}, {whole}).outputs[0];
    }
    return no_value;
}

}  // namespace tenon::internal
