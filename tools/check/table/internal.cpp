// Registered ops applied directly, for what the contract of kernels allows but no public function asks of them.
#include "internal.hpp"

#include <tenon/core/base_ops.hpp>

namespace tenon::check {
namespace {

using Kind = Argument::Kind;
using enum DType;

std::vector<Array> operands_of(Arguments& a, const char* name) {
    if (a.has(name) && a.raw(name).kind != Kind::list) Arguments::reject(name, "a list");
    std::vector<Array> operands;
    for (const Argument& item : a.raw(name).items) {
        operands.push_back(item.kind == Kind::none      ? Array()
                           : item.kind == Kind::integer ? Array::immediate(item.integer)
                           : item.kind == Kind::real    ? Array::immediate(item.real)
                                                        : a.at(text_of(name, "/", operands.size())).array());
    }
    return operands;
}

void sample_map(Sampler& s) {
    std::vector<DType> dtypes;
    const auto body = [&](List<Value> inputs) {
        ProgramGrower grower(s, inputs);
        for (std::int64_t left = s.between(2, s.by_size(30, 20, 6)); left > 0; --left) grower.grow();
        return grower.results(dtypes);
    };
    const expression::Program program = expression::trace(body, s.between(1, 5), s.floating());
    const Shape shape = s.shape();
    std::vector<Array> destinations;
    for (const DType dtype : dtypes) destinations.push_back(destination(s, dtype, shape));
    std::vector<Array> inputs;
    while (inputs.size() < program.inputs.size()) {
        const std::int64_t kind = s.between(0, 6);
        inputs.push_back(kind == 0   ? Array::immediate(s.real(-2, 2))
                         : kind == 1 ? destinations[s.between(0, static_cast<std::int64_t>(destinations.size()) - 1)]
                                     : s.tensor(s.mostly(s.floating()), s.broadcastable(shape)));
    }
    set_call(s, inputs, destinations, program.attributes);
}

/// An optimizer's step over parameters of many sizes: an update in place, with two moments and a rate.
void sample_map_each(Sampler& s) {
    const bool has_variance = s.chance(0.6);
    const auto body = [&](List<Value> in) {
        const Value moment = 0.9 * in[2] + in[1];
        if (!has_variance) return Values{in[0] - in[3] * moment, moment};
        const Value variance = 0.99 * abs(in[4]) + in[1] * in[1];
        return Values{in[0] - in[3] * moment / (sqrt(variance) + 1e-3), moment, variance};
    };
    const DType dtype = s.floating();
    const expression::Program program = expression::trace(body, has_variance ? 5 : 4, dtype);
    const Array rate = s.chance(0.5) ? Array::immediate(0.01) : s.tensor(f32, {}, {.low = 0.01, .high = 0.1});
    const std::int64_t count = s.between(1, s.by_size(6, 150, 8));
    std::vector<Array> inputs;
    std::vector<Array> destinations;
    for (std::int64_t at = 0; at < count; ++at) {
        const std::int64_t elements = s.between(1, at == 0 ? s.by_size(70, 3000, 70'000) : s.by_size(70, 60, 2000));
        const Shape shape = count > 1 && s.chance(0.02) ? Shape(0) : s.sizes(s.between(at == 0 ? 1 : 0, 4), elements);
        const Fill fill{.writable = true, .image = s.chance(0.5)};
        const Array parameter = s.tensor(dtype, shape, fill);
        const Array moment = s.tensor(compute_type(dtype), shape, fill);
        inputs.insert(inputs.end(), {parameter, s.tensor(dtype, shape, fill), moment, rate});
        destinations.insert(destinations.end(), {parameter, moment});
        if (has_variance) inputs.push_back(destinations.emplace_back(s.tensor(compute_type(dtype), shape, fill)));
    }
    set_call(s, inputs, destinations, program.attributes.with({"count", count}));
}

void sample_reduce(Sampler& s) {
    const DType dtype = s.any_dtype();
    const std::string kind = s.pick({"sum", "sum", "max", "min", "argmax", "argmin"});
    const Shape shape =
        s.size() == Sampler::Size::large ? s.sizes(s.between(1, 3), s.between(200'000, 600'000)) : s.nonempty_shape();
    Shape kept = shape;
    Axes axes;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (s.chance(0.4)) continue;
        axes.push_back(static_cast<std::int64_t>(axis));
        kept[axis] = 1;
    }
    const DType sum = is_floating(dtype) ? s.pick({dtype, compute_type(dtype)}) : i64;
    set_call(s, {s.tensor(dtype, shape)},
             {destination(s,
                          kind == "sum"             ? sum
                          : kind.starts_with("arg") ? i64
                                                    : dtype,
                          kept)},
             {{"axes", axes}, {"kind", kind.c_str()}});
}

void sample_matmul(Sampler& s) {
    const Shape batch = s.sizes(s.between(0, 3), s.between(1, 4));
    const Shape sizes = s.sizes(3, s.between(1, s.by_size(200, 30'000, 30'000)));
    const auto shape = [&](int rows, int columns) {
        Shape all = batch;
        all.append(Shape(sizes[rows], sizes[columns]));
        return all;
    };
    set_call(s, {s.tensor(s.numeric(), shape(0, 1)), s.tensor(s.numeric(), shape(1, 2))},
             {destination(s, s.numeric(), shape(0, 2))}, {});
}

void sample_integer_matmul(Sampler& s) {
    const Shape batch = s.sizes(s.between(0, 2), s.between(1, 4));
    const Shape sizes = s.sizes(3, s.between(1, s.by_size(200, 30'000, 300'000)));
    const auto shape = [&](std::int64_t rows, std::int64_t columns) {
        Shape all = batch;
        all.append(Shape(rows, columns));
        return all;
    };
    const auto bytes = [&](DType dtype, std::int64_t rows, std::int64_t columns) {
        const double low = dtype == i8 ? -128 : 0;
        return s.tensor(dtype, shape(rows, columns), {.low = low, .high = low + 255});
    };
    const DType left = s.pick({u8, i8}), right = s.pick({u8, i8});
    set_call(s,
             {bytes(left, sizes[0], sizes[1]), bytes(right, sizes[1], sizes[2]), bytes(left, sizes[0], 1),
              bytes(right, 1, sizes[2])},
             {destination(s, i32, shape(sizes[0], sizes[2]))}, {});
}

void sample_indexing(Sampler& s, DType dtype, bool writes) {
    const Shape shape = s.nonempty_shape(1);
    const std::int64_t axis = s.axis(shape);
    const bool wraps = s.chance(0.5);
    Shape picked = shape;
    picked[axis] = s.between(1, shape[axis] + 3);
    std::vector<Array> inputs{destination(s, dtype, shape), s.positions(picked, shape[axis], wraps)};
    if (writes) inputs.push_back(s.tensor(dtype, picked));
    const Array output = writes && s.chance(0.5) ? inputs[0] : destination(s, dtype, writes ? shape : picked);
    set_call(s, inputs, {output}, {{"axis", axis}, {"wrap", wraps ? 1 : 0}});
}

void sample_gather_add(Sampler& s) {
    const DType dtype = s.mostly(s.floating());
    Shape shape = s.nonempty_shape(1);
    const std::int64_t axis = s.axis(shape);
    const bool has_rows = s.chance(0.7), wraps = s.chance(0.5), picks_wrap = s.chance(0.5);
    if (has_rows) shape.push_back(s.between(8, 21));
    Shape table = shape, picked = shape;
    table[axis] = s.between(1, 9);
    picked[axis] = s.between(1, shape[axis] + 3);
    Shape varying = picked;
    if (has_rows) varying.back() = 1;
    const auto positions = [&](std::int64_t size, bool wrap) {
        const Array values = s.positions(varying, size, wrap);
        Strides strides = values.strides();
        if (has_rows) strides.back() = 0;
        return values.view(picked, strides);
    };
    const DType wide = dtype == boolean ? i32 : compute_type(dtype);
    const std::vector<Array> inputs{destination(s, wide, shape), positions(shape[axis], wraps),
                                    s.tensor(dtype == boolean ? i32 : dtype, table), positions(table[axis], picks_wrap),
                                    s.chance(0.5) ? s.tensor(wide, varying) : Array()};
    set_call(s, inputs, {s.chance(0.5) ? inputs[0] : destination(s, wide, shape)},
             {{"axis", axis}, {"wrap", wraps ? 1 : 0}, {"wrap_picks", picks_wrap ? 1 : 0}});
}

constexpr Row rows[] = {
    {"internal.map", apply_internal, sample_map, layer},
    {"internal.map_each", apply_internal, sample_map_each, heavy},
    {"internal.map_reduce", apply_internal, sample_map_reduce, layer},
    {"internal.region", apply_internal, sample_region, layer},
    {"internal.packed_layer", apply_internal, sample_packed_layer, layer},
    {"internal.attention", apply_internal, sample_cached_attention},
    {"internal.reduce", apply_internal, sample_reduce, heavy},
    {"internal.matmul", apply_internal, sample_matmul},
    {"internal.integer_matmul", apply_internal, sample_integer_matmul},
    {"internal.gather", apply_internal, [](Sampler& s) { sample_indexing(s, s.any_dtype(), false); }},
    {"internal.scatter", apply_internal, [](Sampler& s) { sample_indexing(s, s.any_dtype(), true); }},
    {"internal.scatter_add", apply_internal, [](Sampler& s) { sample_indexing(s, compute_type(s.numeric()), true); }},
    {"internal.gather_add", apply_internal, sample_gather_add, heavy},
};

}  // namespace

Outputs apply_internal(Arguments& arguments) {
    const Case& call = arguments.call();
    const std::vector<Array> inputs = operands_of(arguments, "inputs");
    const std::vector<Array> destinations = operands_of(arguments, "destinations");
    std::vector<Attribute> attributes;
    for (const auto& [name, value] : call.args) {
        if (name == "inputs" || name == "destinations") continue;
        attributes.push_back(value.kind == Kind::text   ? Attribute(name, arguments.raw(name).text.c_str())
                             : value.kind == Kind::real ? Attribute(name, arguments.real(name))
                                                        : Attribute(name, arguments.integers(name)));
    }
    const Op& op = *find_op(call.op.substr(differential::internal_prefix.size()));
    Tensors outputs;
    for (const Array& output : apply(op, std::vector<ArrayRef>(inputs.begin(), inputs.end()), Attributes(attributes),
                                     std::vector<ArrayRef>(destinations.begin(), destinations.end()))) {
        if (output.defined()) outputs.emplace_back(output);
    }
    return outputs;
}

List<Row> internal_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
