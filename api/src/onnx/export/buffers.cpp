// A view becomes slices, transposes and reshapes of what was written where it can, and a gather by addresses otherwise.
#include "buffers.hpp"

namespace tenon::onnx {
namespace {

bool is_same(const View& a, const View& b) {
    for (std::int64_t axis = 0; axis < a.rank() && a.shape == b.shape; ++axis) {
        if (a.shape[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
    }
    return a.shape == b.shape && a.offset == b.offset;
}

/// The axes that are longer than 1, from the outermost in memory. A tie in one trace is settled by the others.
Axes memory_order(const View& view) {
    Axes axes;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] != 1) axes.push_back(axis);
    }
    std::ranges::stable_sort(axes, std::greater(), [&](std::int64_t axis) { return view.strides[axis].each; });
    return axes;
}

/// Whether it has each element of its buffer once. An axis' stride means nothing in a trace where its size is 1.
bool is_whole(const View& view) {
    Size inner = view.room;
    for (const std::int64_t axis : memory_order(view)) {
        if (!divides(view.shape[axis], inner)) return false;
        inner = inner / view.shape[axis];
        if ((view.strides[axis] - inner) * (view.shape[axis] - 1) != 0) return false;
    }
    return inner == 1;
}

/// A permutation that puts `axes` in this order, in the places that they have now.
Axes order_among(const Axes& axes, std::int64_t rank) {
    Axes order;
    for (std::int64_t axis = 0, next = 0; axis < rank; ++axis)
        order.push_back(axes.contains(axis) ? axes[next++] : axis);
    return order;
}

View dense_view(View model, const Sizes& shape) {
    model.shape = model.strides = shape;
    model.offset = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
        model.strides[axis] = product_of({shape.begin() + axis + 1, shape.end()});
    return model;
}

/// Where an offset lies along each axis of a dense view.
Sizes position_in(const View& whole, Size offset) {
    Sizes position(whole.rank());
    for (const std::int64_t axis : memory_order(whole)) {
        position[axis] = offset / whole.strides[axis];
        offset = offset - position[axis] * whole.strides[axis];
    }
    return position;
}

/// The dense shape that has an axis for each of the view's strides, if there is one.
std::optional<Sizes> shape_around(const View& view) {
    Sizes shape;
    Size outer = view.room;
    for (const std::int64_t axis : memory_order(view)) {
        if (!divides(view.strides[axis], outer)) return std::nullopt;
        shape.push_back(outer / view.strides[axis]);
        outer = view.strides[axis];
    }
    if (outer != 1) shape.push_back(outer);
    return shape;
}

}  // namespace

Item Buffers::expanded(const Item& item, const Sizes& shape) {
    return item.shape == shape ? item : Item{writer_.node("Expand", {item.name, formulas_.vector(shape)}), shape};
}

Item Buffers::reshaped(const Item& item, const Sizes& shape) {
    if (item.shape == shape) return item;
    Sizes given = shape;
    if (std::ranges::count(shape, false, &Size::is_fixed) == 1 && is_at_most(1, product_of(shape)))
        *std::ranges::find(given, false, &Size::is_fixed) = -1;
    return {writer_.node("Reshape", {item.name, formulas_.vector(given)}, {{"allowzero", given == shape ? 1 : 0}}),
            shape};
}

Item Buffers::transposed(const Item& item, const Axes& order) {
    if (std::ranges::is_sorted(order)) return item;
    Item result{writer_.node("Transpose", {item.name}, {{"perm", order}})};
    for (const std::int64_t axis : order) result.shape.push_back(item.shape[axis]);
    return result;
}

Name Buffers::range(const Size& count) {
    return writer_.node("Range", {formulas_.integer(0), formulas_.integer(count), formulas_.integer(1)});
}

void Buffers::write(const View& view, const Item& item) {
    if (product_of(view.shape) == 0) return;
    if (is_whole(view)) pieces_[view.buffer].clear();
    pieces_[view.buffer].push_back({view, expanded(item, view.shape)});
}

Item Buffers::read_once(const View& given) {
    View view = given;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (view.strides[axis] == 0 && view.shape[axis] != 0) view.shape[axis] = 1;
    }
    if (product_of(view.shape) == 0) return expanded({writer_.number(0, view.dtype)}, view.shape);
    const std::vector<Piece>& pieces = pieces_[view.buffer];
    if (std::ranges::any_of(pieces, [&](const Piece& piece) { return piece.view.dtype != view.dtype; }))
        fail("the function reads one tensor's bytes as another dtype");
    if (!pieces.empty() && is_same(pieces.back().view, view)) return pieces.back().item;

    const Piece& whole = whole_of(view);
    if (std::optional<Item> item = cut_from(whole, view)) return *item;
    if (const std::optional<Sizes> shape = shape_around(view)) {
        if (std::optional<Item> item = cut_from(regrouped(whole, *shape), view)) return *item;
    }
    return {writer_.node("Gather", {regrouped(whole, {view.room}).item.name, addresses_of(view).name}), view.shape};
}

const Buffers::Piece& Buffers::whole_of(const View& view) {
    std::vector<Piece>& pieces = pieces_[view.buffer];
    if (pieces.size() == 1 && is_whole(pieces[0].view)) return pieces[0];
    std::optional<Piece> whole = captured_[view.buffer] ? capture(view) : padded(pieces);
    for (std::int64_t axis = 0; !whole && !pieces.empty() && axis < pieces[0].view.rank(); ++axis)
        whole = concatenated(pieces, axis);
    pieces = {whole ? *whole : scattered(pieces, view)};
    return pieces[0];
}

/// A weight is stored as its first reader sees it, or else in the shape of which that reads a part.
Buffers::Piece Buffers::capture(const View& view) {
    const auto is_fixed = [](const Sizes& sizes) { return std::ranges::all_of(sizes, &Size::is_fixed); };
    const std::optional<Sizes> around = shape_around(view);
    const bool is_dense = is_whole(view) && is_fixed(view.shape) && is_fixed(view.strides);
    const View whole = is_dense ? view : dense_view(view, around && is_fixed(*around) ? *around : Sizes{view.room});
    Shape shape, strides;
    for (std::int64_t axis = 0; axis < whole.rank(); ++axis) {
        shape.push_back(whole.shape[axis][0]);
        strides.push_back(whole.strides[axis][0]);
    }
    const Tensor values(Array(captured_[view.buffer], Layout::strided(view.dtype, shape, strides)));
    return {whole, {writer_.weight(values), whole.shape}};
}

std::optional<Buffers::Piece> Buffers::concatenated(const std::vector<Piece>& pieces, std::int64_t axis) {
    View whole = pieces[0].view;
    if (pieces.size() < 2 || whole.offset != 0 || !divides(whole.shape[axis], pieces[1].view.offset))
        return std::nullopt;
    whole.strides[axis] = pieces[1].view.offset / whole.shape[axis];
    whole.shape[axis] = 0;
    std::vector<Name> names;
    for (const Piece& piece : pieces) {
        if (piece.view.rank() != whole.rank()) return std::nullopt;
        View expected = whole;
        expected.offset = whole.shape[axis] * whole.strides[axis];
        expected.shape[axis] = piece.view.shape[axis];
        if (!is_same(piece.view, expected)) return std::nullopt;
        whole.shape[axis] = whole.shape[axis] + expected.shape[axis];
        names.push_back(piece.item.name);
    }
    if (!is_whole(whole)) return std::nullopt;
    const Item item{writer_.node("Concat", names, {{"axis", axis}}), whole.shape};
    formulas_.learn(item);
    return Piece{whole, item};
}

/// Parts that are written into a whole of the same axes, each as a box: the box is padded, and chosen by a mask.
std::optional<Buffers::Piece> Buffers::padded(const std::vector<Piece>& pieces) {
    if (pieces.empty() || !is_whole(pieces[0].view) || pieces[0].view.dtype == DType::boolean) return std::nullopt;
    Piece whole = pieces[0];
    for (const Piece& piece : std::span(pieces).subspan(1)) {
        View box = whole.view;
        box.shape = piece.view.shape;
        box.offset = piece.view.offset;
        if (box.rank() != whole.view.rank() || !is_same(piece.view, box)) return std::nullopt;
        Sizes pads = position_in(whole.view, box.offset);
        for (std::int64_t axis = 0; axis < box.rank(); ++axis)
            pads.push_back(whole.view.shape[axis] - box.shape[axis] - pads[axis]);
        if (!std::ranges::all_of(pads, [](const Size& amount) { return is_at_most(0, amount); })) return std::nullopt;
        const auto pad = [&](const Name& name) { return writer_.node("Pad", {name, formulas_.vector(pads)}); };
        const Name mask = writer_.cast(pad(expanded({writer_.number(1, DType::u8)}, box.shape).name), DType::boolean);
        whole.item.name = writer_.node("Where", {mask, pad(piece.item.name), whole.item.name});
    }
    return whole;
}

Buffers::Piece Buffers::scattered(const std::vector<Piece>& pieces, const View& view) {
    Piece flat{dense_view(view, {view.room}), expanded({writer_.number(0, view.dtype)}, {view.room})};
    for (const Piece& piece : pieces) {
        const Sizes count{product_of(piece.view.shape)};
        flat.item.name =
            is_whole(piece.view)
                ? regrouped(piece, count).item.name
                : writer_.node("ScatterElements", {flat.item.name, reshaped(addresses_of(piece.view), count).name,
                                                   reshaped(piece.item, count).name});
    }
    return flat;
}

/// If each of the view's axes runs along another axis of the piece.
std::optional<Item> Buffers::cut_from(const Piece& piece, const View& view) {
    const View& whole = piece.view;
    const Axes candidates = memory_order(whole);
    const Sizes starts = position_in(whole, view.offset);
    Sizes counts(whole.rank(), 1), steps(whole.rank(), 1);
    Axes used;
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        if (view.shape[axis] == 1) continue;
        const Size& stride = view.strides[axis];
        const auto* own = std::ranges::find_if(
            candidates, [&](std::int64_t each) { return is_at_most(whole.strides[each], stride); });
        if (own == candidates.end() || used.contains(*own) || !divides(whole.strides[*own], stride))
            return std::nullopt;
        used.push_back(*own);
        counts[*own] = view.shape[axis];
        steps[*own] = stride / whole.strides[*own];
    }
    Sizes lists[4];
    for (std::int64_t axis = 0; axis < whole.rank(); ++axis) {
        const Size end = starts[axis] + (counts[axis] - 1) * steps[axis] + 1;
        if (!is_at_most(end, whole.shape[axis]) || !steps[axis].is_fixed()) return std::nullopt;
        if (counts[axis] == whole.shape[axis]) continue;
        const bool reaches_end = is_at_most(whole.shape[axis], end + steps[axis] - 1);
        const Size row[] = {starts[axis], reaches_end ? whole.shape[axis] : end, axis, steps[axis]};
        for (int at = 0; at < 4; ++at) lists[at].push_back(row[at]);
    }
    Item item{piece.item.name, counts};
    if (!lists[0].empty()) {
        item.name = writer_.node("Slice", {item.name, formulas_.vector(lists[0]), formulas_.vector(lists[1]),
                                           formulas_.vector(lists[2]), formulas_.vector(lists[3])});
        formulas_.learn(item);
    }
    return reshaped(transposed(item, order_among(used, whole.rank())), view.shape);
}

Buffers::Piece Buffers::regrouped(const Piece& whole, const Sizes& shape) {
    const Item in_order = transposed(whole.item, order_among(memory_order(whole.view), whole.view.rank()));
    return {dense_view(whole.view, shape), reshaped(in_order, shape)};
}

Item Buffers::addresses_of(const View& view) {
    Name total = formulas_.integer(view.offset);
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
        Sizes shape(view.rank(), 1);
        shape[axis] = view.shape[axis];
        const Name stride = formulas_.integer(view.shape[axis] == 1 ? 0 : view.strides[axis]);
        total = writer_.node(
            "Add", {total, reshaped({writer_.node("Mul", {range(shape[axis]), stride}), {shape[axis]}}, shape).name});
    }
    return {total, view.shape};
}

}  // namespace tenon::onnx
