// Reading and writing by index, and ordering.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

/// Negative indices count from the end. One that is out of range stays so.
Tensor from_start(const Tensor& indices, Int size) {
    const Tensor wide = indices.to(DType::i64);
    return where(wide < 0, wide + size, wide);
}

Results gathered(const OnnxNode& node) {
    const Tensor x = node.input(0), indices = node.input(1);
    const Int axis = wrapped(node.integer("axis", 0), x.dim());
    if (node.is_known(1) && indices.dim() == 0) return x.select(axis, node.integer_of(1));
    std::vector<Index> subscript(axis, Slice());
    subscript.emplace_back(indices.reshape(indices.numel()));
    Shape shape = x.shape().part(0, axis);
    shape.append(indices.shape());
    shape.append(x.shape().part(axis + 1, x.dim()));
    return index(x, subscript).reshape(shape);
}

Results gathered_elements(const OnnxNode& node) {
    const Int axis = node.integer("axis", 0);
    return gather(node.input(0), axis, from_start(node.input(1), node.input(0).size(axis)));
}

/// The row-major positions, among the axes that they address, of the tuples along the last axis of `indices`. They come
/// after `batches` axes that both tensors have.
Tensor flat_positions(const Shape& shape, const Tensor& indices, Int batches) {
    const Int rank = indices.dim() - 1;
    if (batches < 0 || batches > rank || shape.part(0, batches) != indices.shape().part(0, batches))
        fail("indices ", indices.shape(), " do not fit ", shape, " with ", batches, " batch axes");
    Shape leading = Shape::filled(rank, 1);
    std::copy_n(shape.begin(), batches, leading.begin());
    Tensor flat = positions(leading.numel(), indices).reshape(leading).expand(indices.shape().part(0, rank));
    for (Int at = 0; at < indices.size(-1); ++at) {
        const Int size = shape[batches + at];
        const Tensor place = from_start(indices.select(-1, at), size);
        flat = where((place < 0) | (place >= size) | (flat < 0), -1, flat * size + place);
    }
    return flat;
}

/// A matrix with a row for each position along the first `count` axes.
Tensor as_rows(const Tensor& x, Int count) {
    if (count > x.dim()) fail(count, " axes are indexed, but the shape is ", x.shape());
    return x.reshape({x.shape().part(0, count).numel(), x.shape().part(count, x.dim()).numel()});
}

Results gathered_slices(const OnnxNode& node) {
    const Tensor x = node.input(0), indices = node.input(1);
    const Int batches = checked(node.integer("batch_dims", 0), 0, "batch_dims"), count = batches + indices.size(-1);
    const Tensor rows = as_rows(x, count), flat = flat_positions(x.shape(), indices, batches);
    Shape shape = flat.shape();
    shape.append(x.shape().part(count, x.dim()));
    return index_select(rows, 0, flat.reshape(flat.numel())).reshape(shape);
}

Tensor combined(const OnnxNode& node, const Tensor& x, Int axis, const Tensor& places, const Tensor& updates) {
    using enum ScatterReduction;
    constexpr ScatterReduction reductions[] = {sum, sum, prod, amax, amin, mean};
    const Int chosen = choice(node, "reduction", {"none", "add", "mul", "max", "min", "mean"});
    return chosen == 0 ? scatter(x, axis, places, updates)
                       : scatter_reduce(x, axis, places, updates, reductions[chosen]);
}

Results scattered_elements(const OnnxNode& node) {
    const Int axis = node.integer("axis", 0);
    return combined(node, node.input(0), axis, from_start(node.input(1), node.input(0).size(axis)), node.input(2));
}

Results scattered_slices(const OnnxNode& node) {
    const Tensor x = node.input(0), indices = node.input(1), rows = as_rows(x, indices.size(-1));
    const Tensor flat = flat_positions(x.shape(), indices, 0),
                 updates = node.input(2).reshape({flat.numel(), rows.size(1)});
    return combined(node, rows, 0, flat.reshape({flat.numel(), 1}).expand_as(updates), updates).reshape(x.shape());
}

Results updated_cache(const OnnxNode& node) {
    const Tensor cache = node.input(0), update = node.input(1);
    const Int axis = wrapped(node.integer("axis", -2), cache.dim());
    Tensor places = along(positions(update.size(axis), cache), axis, cache.dim());
    if (node.has_input(2)) places = places + along(node.input(2), 0, cache.dim());
    if (choice(node, "mode", {"linear", "circular"}) == 1) places = remainder(places, cache.size(axis));
    return scatter(cache, axis, places.expand_as(update), update);
}

Results compressed(const OnnxNode& node) {
    const Tensor x = node.has("axis") ? node.input(0) : node.input(0).flatten();
    return index_select(x, node.integer("axis", 0), nonzero(node.input(1)).select(1, 0));
}

Results one_hot_of(const OnnxNode& node) {
    const Int depth = checked(node.integer_of(1), 1, "the depth"), rank = node.input(0).dim() + 1;
    const Int axis = wrapped(node.integer("axis", -1), rank);
    const Tensor places = from_start(node.input(0), depth).unsqueeze(axis), values = node.input(2);
    return where(places == along(positions(depth, places), axis, rank), values[1], values[0]);
}

Results reversed_sequences(const OnnxNode& node) {
    const Tensor x = node.input(0);
    const Int time = node.integer("time_axis", 0);
    const Tensor steps = along(positions(x.size(time), x), time, x.dim());
    const Tensor lengths = along(node.input(1), node.integer("batch_axis", 1), x.dim());
    return gather(x, time, where(steps < lengths, lengths - 1 - steps, steps).expand_as(x));
}

Results top(const OnnxNode& node) {
    const Int count = node.version() < 10 ? node.integer("k") : node.integer_of(1);
    const auto [values, indices] =
        topk(node.input(0), count, node.integer("axis", -1), node.integer("largest", 1) != 0);
    return {values, indices};
}

/// Slices are put in order by a stable sort on each of their elements, from the last.
Results distinct(const OnnxNode& node) {
    const Tensor x = node.has("axis") ? node.input(0) : node.input(0).flatten();
    const Int axis = node.integer("axis", 0), count = x.size(axis);
    const Tensor rows = as_rows(x.movedim(axis, 0), 1);
    Tensor order = positions(count, x);
    if (count == 0) return {x, order, order, order};
    for (Int column = rows.size(1) - 1; column >= 0; --column) order = order[argsort(rows.select(1, column)[order])];
    const Tensor sorted = rows[order], differs = any(sorted.slice(0, 1) != sorted.slice(0, 0, -1), 1);
    const Tensor is_first = cat({ones(1, like(differs)), differs});
    Tensor firsts = order[is_first], inverse = scatter(order, 0, order, cumsum(is_first, 0) - 1);
    if (node.integer("sorted", 1) == 0) {
        const Tensor by_appearance = argsort(firsts);
        firsts = firsts[by_appearance];
        inverse = argsort(by_appearance)[inverse];
    }
    return {index_select(x, axis, firsts), firsts, inverse, bincount(inverse)};
}

constexpr Operator rows[] = {
    {"Compress", 9, compressed},
    {"Gather", 1, gathered},
    {"GatherElements", 11, gathered_elements},
    {"GatherND", 11, gathered_slices},
    {"NonZero", 9, [](N n) -> Results { return nonzero(n.input(0)).t(); }},
    {"OneHot", 9, one_hot_of, {.settings = {0, 1, 2}}},
    {"ReverseSequence", 10, reversed_sequences},
    {"Scatter", 9, scattered_elements},
    {"ScatterElements", 11, scattered_elements},
    {"ScatterND", 11, scattered_slices},
    {"TensorScatter", 24, updated_cache},
    {"TopK", 1, top},
    {"Unique", 11, distinct},
};

}  // namespace

const Family indexing_operators = rows;

}  // namespace tenon::onnx
