#include "translation.hpp"

#include <cmath>

#include "../file/element_types.hpp"

namespace tenon::onnx {
namespace {

using Int = std::int64_t;

Name read_as(const Translation& to, const View& view, DType dtype) {
    return !view || view.dtype == dtype ? to.read(view) : to.writer.cast(to.read(view), dtype);
}

/// For an op that is done in another dtype than its output's.
void write_from(const Translation& to, const View& view, const Name& name, DType dtype) {
    to.write(view, view.dtype == dtype ? name : to.writer.cast(name, view.dtype));
}

void reduce(const Translation& to, const TracedOp& op) {
    const View &x = op.inputs[0], &y = op.outputs[0];
    const Axes& axes = op.fixed("axes");
    const std::string& kind = op.attributes[0].text("kind");
    const bool adds_integers = !is_floating(x.dtype) && (kind == "sum" || kind == "prod");
    const DType type = adds_integers ? DType::i64 : x.dtype == DType::boolean ? DType::i32 : compute_type(x.dtype);
    const Item values{read_as(to, x, type), x.shape};
    if (!kind.starts_with("arg")) {
        const char* name = kind == "sum"    ? "ReduceSum"
                           : kind == "prod" ? "ReduceProd"
                           : kind == "max"  ? "ReduceMax"
                                            : "ReduceMin";
        return write_from(
            to, y, axes.empty() ? values.name : to.writer.node(name, {values.name, to.writer.integers(axes)}), type);
    }
    Axes order;
    Sizes kept, reduced;
    for (Int axis = 0; axis < x.rank(); ++axis) {
        (axes.contains(axis) ? reduced : kept).push_back(x.shape[axis]);
        if (!axes.contains(axis)) order.push_back(axis);
    }
    order.append(axes);
    kept.push_back(product_of(reduced));
    const Name rows = to.buffers.reshaped(to.buffers.transposed(values, order), kept).name;
    kept.back() = 1;
    to.buffers.write(
        y, to.buffers.reshaped({to.writer.node(kind == "argmax" ? "ArgMax" : "ArgMin", {rows}, {{"axis", -1}}), kept},
                               y.shape));
}

/// Each group's first element, or 0 if that is not finite.
void pivots(const Translation& to, const TracedOp& op) {
    View first = op.inputs[0];
    first.shape = op.outputs[0].shape;
    const DType type = op.outputs[0].dtype;
    const Name values = read_as(to, first, type);
    const Name is_finite = to.writer.node("Less", {to.writer.node("Abs", {values}), to.writer.number(INFINITY, type)});
    to.write(op.outputs[0], to.writer.node("Where", {is_finite, values, to.writer.number(0, type)}));
}

/// Batch axes broadcast by themselves.
Name matrices(const Translation& to, const View& view, Sizes& batch) {
    const Item item = to.buffers.read_once(view);
    Sizes shape = item.shape;
    std::copy(view.shape.end() - 2, view.shape.end(), shape.end() - 2);
    for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
        if (shape[axis] != 1) batch[axis] = shape[axis];
    }
    return to.buffers.expanded(item, shape).name;
}

void matmul(const Translation& to, const TracedOp& op) {
    Sizes shape = op.outputs[0].shape;
    std::fill(shape.begin(), shape.end() - 2, 1);
    const Name product =
        to.writer.node("MatMul", {matrices(to, op.inputs[0], shape), matrices(to, op.inputs[1], shape)});
    to.buffers.write(op.outputs[0],
                     {op.input(2) ? to.writer.node("Add", {product, to.read(op.inputs[2])}) : product, shape});
}

void softmax(const Translation& to, const TracedOp& op) {
    const DType type = compute_type(op.inputs[0].dtype);
    const char* name = op.integer("log") != 0 ? "LogSoftmax" : "Softmax";
    write_from(to, op.outputs[0],
               to.writer.node(name, {read_as(to, op.inputs[0], type)}, {{"axis", op.integer("axis")}}), type);
}

void gather(const Translation& to, const TracedOp& op) {
    const Int axis = op.integer("axis");
    const Item index = to.buffers.read_once(op.inputs[1]);
    const Size count = op.inputs[1].shape[axis];
    const bool picks_slices = product_of(index.shape) == count && index.shape[axis] == count;
    const Name picks = picks_slices ? to.buffers.reshaped(index, {count}).name : to.read(op.inputs[1]);
    to.write(op.outputs[0], to.writer.node(picks_slices ? "Gather" : "GatherElements", {to.read(op.inputs[0]), picks},
                                           {{"axis", axis}}));
}

void scatter(const Translation& to, const TracedOp& op) {
    const char* reduction = op.name == "scatter"         ? "none"
                            : op.name == "scatter_add"   ? "add"
                            : op.integer("largest") != 0 ? "max"
                                                         : "min";
    to.write(op.outputs[0],
             to.writer.node("ScatterElements", {to.read(op.inputs[0]), to.read(op.inputs[1]), to.read(op.inputs[2])},
                            {{"axis", op.integer("axis")}, {"reduction", reduction}}));
}

void scan(const Translation& to, const TracedOp& op) {
    const DType type = compute_type(op.inputs[0].dtype);
    write_from(to, op.outputs[0],
               to.writer.node("CumSum", {read_as(to, op.inputs[0], type), to.formulas.integer(op.integer("axis"))}),
               type);
}

/// `sort` gives the values and their positions, and `topk` only the positions.
void order(const Translation& to, const TracedOp& op) {
    const Int axis = op.integer("axis");
    const std::vector<Name> both =
        to.writer.nodes("TopK", {to.read(op.inputs[0]), to.formulas.vector({op.outputs[0].shape[axis]})},
                        {{"axis", axis}, {"largest", op.integer("descending")}}, 2);
    if (op.outputs.size() == 2) to.write(op.outputs[0], both[0]);
    to.write(op.outputs.back(), both[1]);
}

std::vector<Setting> window_settings(const TracedOp& op, std::vector<Setting> others) {
    Shape pads = op.fixed("padding");
    pads.append(op.fixed("padding"));
    others.insert(others.end(), {{"strides", op.fixed("stride")}, {"pads", pads}});
    return others;
}

void convolution(const Translation& to, const TracedOp& op) {
    std::vector<Name> inputs{to.read(op.inputs[0]), to.read(op.inputs[1])};
    if (op.input(2)) inputs.push_back(to.read(op.inputs[2]));
    to.write(
        op.outputs[0],
        to.writer.node("Conv", inputs,
                       window_settings(op, {{"dilations", op.fixed("dilation")}, {"group", op.integer("groups")}})));
}

void transposed_convolution(const Translation& to, const TracedOp& op) {
    const View &x = op.inputs[0], &weight = op.inputs[1], &y = op.outputs[0];
    Shape extra;
    for (Int axis = 0; axis + 2 < y.rank(); ++axis) {
        const Size reach = (weight.shape[2 + axis] - 1) * op.fixed("dilation")[axis] + 1;
        const Size left = y.shape[2 + axis] - (x.shape[2 + axis] - 1) * op.fixed("stride")[axis] - reach +
                          2 * op.fixed("padding")[axis];
        if (!left.is_fixed())
            fail("the output padding of a transposed convolution changes with the sizes of the dynamic axes");
        extra.push_back(left[0]);
    }
    to.write(y, to.writer.node("ConvTranspose", {to.read(x), to.read(weight)},
                               window_settings(op, {{"dilations", op.fixed("dilation")},
                                                    {"group", op.integer("groups")},
                                                    {"output_padding", extra}})));
}

void pool(const Translation& to, const TracedOp& op) {
    const bool is_maximum = op.name == "max_pool";
    const Setting own = is_maximum ? Setting("dilations", op.fixed("dilation"))
                                   : Setting("count_include_pad", op.integer("count_include_pad"));
    to.write(
        op.outputs[0],
        to.writer.node(
            is_maximum ? "MaxPool" : "AveragePool", {to.read(op.inputs[0])},
            window_settings(op, {own, {"kernel_shape", op.fixed("window")}, {"ceil_mode", op.integer("ceil_mode")}})));
}

/// ONNX's name for where an interpolation samples, if it follows from the sizes; else null.
const char* mapping_of(const Attributes& attributes) {
    bool is_asymmetric = attributes.text("mode") == "nearest", is_centred = !is_asymmetric,
         has_corners = !is_asymmetric;
    for (std::size_t axis = 0; axis < attributes.integers("size").size(); ++axis) {
        const auto value = [&](const char* name, std::size_t at) {
            return static_cast<double>(attributes.integers(name)[at]);
        };
        const double from = value("shape", axis + 2), to = value("size", axis),
                     start = value("start", axis) / value("divisor", axis);
        const double step = value("step", axis) / value("divisor", axis);
        const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-7 * std::max(std::abs(b), 1.0); };
        is_asymmetric &= start == 0 && is_near(step, from / to);
        is_centred &= is_near(step, from / to) && is_near(start, (step - 1) / 2);
        has_corners &= start == 0 && is_near(step * (to - 1), from - 1);
    }
    return is_asymmetric ? "asymmetric" : is_centred ? "half_pixel" : has_corners ? "align_corners" : nullptr;
}

void interpolate(const Translation& to, const TracedOp& op) {
    // Where the size stays as it is, every mapping fits.
    const auto* telling = std::ranges::max_element(op.attributes, {}, [](const Attributes& each) {
        return mapping_of(each) == std::string_view("align_corners");
    });
    to.write(op.outputs[0],
             to.writer.node("Resize", {to.read(op.inputs[0]), "", "", to.formulas.vector(op.outputs[0].shape)},
                            {{"mode", telling->text("mode").c_str()},
                             {"coordinate_transformation_mode", mapping_of(*telling)},
                             {"nearest_mode", "floor"}}));
}

void layer_norm(const Translation& to, const TracedOp& op) {
    const View& x = op.inputs[0];
    const DType type = compute_type(x.dtype);
    std::vector<Name> inputs{
        read_as(to, x, type),
        op.input(1) ? to.read(op.inputs[1]) : to.buffers.expanded({to.writer.number(1, type)}, {x.shape[1]}).name};
    if (op.input(2)) inputs.push_back(to.read(op.inputs[2]));
    write_from(to, op.outputs[0], to.writer.node("LayerNormalization", inputs, {{"epsilon", op.fixed_real("eps")}}),
               type);
}

void attention(const Translation& to, const TracedOp& op) {
    Writer& writer = to.writer;
    const View &query = op.inputs[0], &key = op.inputs[1], &mask = op.input(3);
    if (op.fixed_real("dropout") != 0) fail("the function draws random numbers; call eval() first");
    const DType type = compute_type(query.dtype);
    const Name hidden = writer.number(-INFINITY, type), zero = writer.number(0, type);
    const Name keys = to.buffers.transposed({read_as(to, key, type), key.shape}, {0, 1, 3, 2}).name;
    Name scores = writer.node(
        "Mul", {writer.node("MatMul", {read_as(to, query, type), keys}), to.formulas.real(op.real("scale"), type)});
    Name bias = mask ? to.buffers.read_once(mask).name : "";
    if (mask && mask.dtype == DType::boolean) bias = writer.node("Where", {bias, zero, hidden});
    if (op.integer("causal") != 0) {
        const Name places =
            to.buffers.reshaped({to.buffers.range(query.shape[2]), {query.shape[2]}}, {query.shape[2], 1}).name;
        bias = writer.node("Where", {writer.node("LessOrEqual", {to.buffers.range(key.shape[2]), places}),
                                     mask ? bias : zero, hidden});
    }
    if (!bias.empty()) scores = writer.node("Add", {scores, bias});
    Name weights = writer.node("Softmax", {scores}, {{"axis", -1}});
    if (mask) {
        const Name is_blind = writer.node("Equal", {writer.node("ReduceMax", {bias, writer.integers(-1)}), hidden});
        weights = writer.node("Where", {is_blind, zero, weights});
    }
    write_from(to, op.outputs[0], writer.node("MatMul", {weights, read_as(to, op.inputs[2], type)}), type);
}

/// Parameter `which` of each direction, stacked, with its gates in ONNX's order.
Name recurrent_parameter(const Translation& to, const TracedOp& op, std::size_t which, const Axes& gates) {
    constexpr std::size_t first = 4, each = 4;
    std::vector<Name> sides;
    for (std::size_t at = first + which; op.input(at); at += each) {
        const Int hidden = op.inputs[at].shape[0][0] / std::ssize(gates);
        Shape rows;
        for (Int row = 0; row < hidden * std::ssize(gates); ++row)
            rows.push_back(gates[row / hidden] * hidden + row % hidden);
        sides.push_back(to.writer.node(
            "Unsqueeze",
            {to.writer.node("Gather", {to.read(op.inputs[at]), to.writer.integers(rows)}), to.writer.integers(0)}));
    }
    return sides.empty() ? "" : to.writer.node("Concat", sides, {{"axis", 0}});
}

void recurrent(const Translation& to, const TracedOp& op) {
    const std::string& cell = op.attributes[0].text("cell");
    if (cell == "relu") lack("the export of recurrent layers with a relu");
    const bool is_lstm = cell == "lstm", is_gru = cell == "gru";
    const View &h = op.inputs[1], &y = op.outputs[0];
    const auto parameter = [&](std::size_t which) {
        return recurrent_parameter(to, op, which, is_lstm ? Axes(0, 3, 1, 2) : is_gru ? Axes(1, 0, 2) : Axes(0));
    };
    const Name biases =
        parameter(2).empty() ? "" : to.writer.node("Concat", {parameter(2), parameter(3)}, {{"axis", 1}});
    std::vector<Name> inputs{
        to.read(op.inputs[0]), parameter(0), parameter(1), biases, read_as(to, op.input(3), DType::i32), to.read(h)};
    if (is_lstm) inputs.push_back(to.read(op.inputs[2]));
    std::vector<Setting> settings{{"hidden_size", h.shape[2][0]},
                                  {"direction", h.shape[0] == 2 ? "bidirectional" : "forward"}};
    if (is_gru) settings.emplace_back("linear_before_reset", 1);
    const std::vector<Name> outputs = to.writer.nodes(is_lstm  ? "LSTM"
                                                      : is_gru ? "GRU"
                                                               : "RNN",
                                                      inputs, settings, is_lstm ? 3 : 2);
    const Item steps{outputs[0], {y.shape[0], h.shape[0], h.shape[1], h.shape[2]}};
    to.buffers.write(y, to.buffers.reshaped(to.buffers.transposed(steps, {0, 2, 1, 3}), y.shape));
    for (std::size_t at = 1; at < outputs.size(); ++at) {
        // ONNX leaves open what the last state of an empty sequence is.
        const Name is_empty =
            op.input(3) ? to.writer.node("Equal", {to.read(op.inputs[3]), to.formulas.integer(0)}) : "";
        to.write(op.outputs[at],
                 is_empty.empty()
                     ? outputs[at]
                     : to.writer.node("Where", {to.writer.node("Unsqueeze", {is_empty, to.writer.integers(1)}),
                                                to.read(op.inputs[at]), outputs[at]}));
    }
}

struct Row {
    std::string_view op;
    void (*translate)(const Translation&, const TracedOp&);
};

constexpr Row rows[] = {
    {"attention", attention},
    {"avg_pool", pool},
    {"convolution", convolution},
    {"convolution_backward_data", transposed_convolution},
    {"gather", gather},
    {"interpolate", interpolate},
    {"layer_norm", layer_norm},
    {"map", translate_map},
    {"matmul", matmul},
    {"matmul_bias", matmul},
    {"max_pool", pool},
    {"pivots", pivots},
    {"recurrent", recurrent},
    {"reduce", reduce},
    {"scan", scan},
    {"scatter", scatter},
    {"scatter_add", scatter},
    {"scatter_extreme", scatter},
    {"softmax", softmax},
    {"sort", order},
    {"topk", order},
};

}  // namespace

bool is_translated(const Op& op, const Call& call) {
    const std::string_view name = op.name;
    if (name == "layer_norm") return static_cast<bool>(call.outputs[1]);  // or it is RMS norm
    if (name == "interpolate") return mapping_of(call.attributes) != nullptr;
    return std::ranges::count(rows, name, &Row::op) > 0;
}

void translate(const Translation& to, const TracedOp& op) {
    const Row* row = std::ranges::find(rows, op.name, &Row::op);
    if (row == std::end(rows)) lack("the export of the op ", op.name);
    try {
        row->translate(to, op);
    } catch (Error& error) {
        error.locate_in(in_words(op.name));
        throw;
    }
}

}  // namespace tenon::onnx
