#include "messages.hpp"

#include <set>

#include "element_types.hpp"
#include "fields.hpp"

namespace tenon::onnx {
namespace {

std::string domain_of(const Field& field) {
    return field.bytes() == "ai.onnx" ? "" : field.text();
}

void add_reads(const NodeMessage& node, std::vector<std::string_view>& names) {
    names.insert(names.end(), node.inputs.begin(), node.inputs.end());
    for (const AttributeMessage& attribute : node.attributes) {
        if (!attribute.graph) continue;
        for (const NodeMessage& inner : attribute.graph->nodes) add_reads(inner, names);
    }
}

/// ONNX asks for each node to come after those that it reads, but common tools append theirs. A circle stays last.
std::vector<NodeMessage> in_order(std::vector<NodeMessage> nodes) {
    std::map<std::string_view, std::size_t> makers;
    for (std::size_t at = 0; at < nodes.size(); ++at) {
        for (const std::string& output : nodes[at].outputs) makers[output] = at;
    }
    makers.erase("");
    std::vector<std::vector<std::size_t>> readers(nodes.size());
    std::vector<std::size_t> awaited(nodes.size());
    std::set<std::pair<bool, std::size_t>> waiting;
    for (std::size_t at = 0; at < nodes.size(); ++at) {
        std::vector<std::string_view> names;
        add_reads(nodes[at], names);
        for (const std::string_view name : names) {
            const auto maker = makers.find(name);
            if (maker == makers.end() || maker->second == at) continue;
            readers[maker->second].push_back(at);
            ++awaited[at];
        }
        waiting.emplace(awaited[at] > 0, at);
    }
    std::vector<NodeMessage> ordered;
    while (!waiting.empty()) {
        const std::size_t at = waiting.extract(waiting.begin()).value().second;
        ordered.push_back(std::move(nodes[at]));
        for (const std::size_t reader : readers[at]) {
            if (--awaited[reader] == 0 && waiting.erase({true, reader}) > 0) waiting.emplace(false, reader);
        }
    }
    return ordered;
}

/// The skeleton's nesting has been checked already.
class Parser {
public:
    ModelMessage model(std::string_view message) {
        ModelMessage model;
        bool has_graph = false;
        for_each(message, [&](const Field& field) {
            has_graph |= field.number() == model_field::graph;
            if (field.number() == model_field::graph) model.graph = graph(field.bytes());
            if (field.number() == model_field::opset) add_opset(model.opsets, field.bytes());
            if (field.number() == model_field::function) model.functions.push_back(function(field.bytes()));
        });
        if (!has_graph || model.opsets.empty())
            fail("it is no ONNX model, or is cut short: it lacks a graph or its opsets");
        return model;
    }

private:
    /// Two bytes can become a struct of hundreds, so fields are counted.
    template <class Visit>
    void for_each(std::string_view message, const Visit& visit) {
        constexpr std::size_t most_fields = 1 << 23;
        Field::for_each(message, [&](const Field& field) {
            if (++fields_ > most_fields) fail("its graphs have more than ", most_fields, " fields");
            visit(field);
        });
    }

    void add_opset(Opsets& opsets, std::string_view message) {
        std::pair<std::string, std::int64_t> opset;
        for_each(message, [&](const Field& field) {
            if (field.number() == opset_field::domain) opset.first = domain_of(field);
            if (field.number() == opset_field::version) opset.second = field.integer();
        });
        opsets.insert(opset);
    }

    void add_axis(OnnxPort& port, Shape& shape, std::string_view message) {
        shape.push_back(-1);
        port.axis_names.emplace_back();
        for_each(message, [&](const Field& field) {
            if (field.number() == type_field::size) shape.back() = std::max<std::int64_t>(field.integer(), -1);
            if (field.number() == type_field::axis_name) port.axis_names.back() = field.text();
        });
    }

    PortMessage port(std::string_view message) {
        PortMessage result{{std::string(Field::find(message, value_field::name).value_or(""))}, ""};
        const std::string_view type = Field::find(message, value_field::type).value_or("");
        const std::optional<std::string_view> tensor = Field::find(type, type_field::tensor);
        if (!tensor && !type.empty()) result.lacking = "inputs and outputs that are no tensors";
        for_each(tensor.value_or(""), [&](const Field& field) {
            if (field.number() == type_field::element && field.integer() != 0) {
                const ElementType element = element_type(field.integer());
                result.port.dtype = element.dtype;
                if (!element.dtype) result.lacking = text_of("the element type ", element.name);
            }
            if (field.number() != type_field::shape) return;
            Shape& shape = result.port.shape.emplace();
            result.port.axis_names.clear();
            for_each(field.bytes(), [&](const Field& axis) {
                if (axis.number() == type_field::axis) add_axis(result.port, shape, axis.bytes());
            });
        });
        return result;
    }

    AttributeMessage attribute(std::string_view message) {
        enum { real_type = 1, integer_type, text_type };
        AttributeMessage result;
        std::int64_t type = 0;
        for_each(message, [&](const Field& field) {
            switch (field.number()) {
                case attribute_field::name: result.name = field.text(); break;
                case attribute_field::reference: result.reference = field.text(); break;
                case attribute_field::type: type = field.integer(); break;
                case attribute_field::real:
                case attribute_field::reals:
                    field.for_each_real<float>([&](float value) { result.reals.push_back(value); });
                    break;
                case attribute_field::integer:
                case attribute_field::integers:
                    field.for_each_integer([&](std::int64_t value) { result.integers.push_back(value); });
                    break;
                case attribute_field::text:
                case attribute_field::texts: result.texts.push_back(field.text()); break;
                case attribute_field::tensor: result.tensor = position_in_stub(field.bytes()); break;
                case attribute_field::graph: result.graph = std::make_shared<GraphMessage>(graph(field.bytes())); break;
                default: break;
            }
        });
        // A writer for version 3 of protobuf leaves a zero out.
        if (type == real_type) result.reals.resize(1);
        if (type == integer_type) result.integers.resize(1);
        if (type == text_type) result.texts.resize(1);
        return result;
    }

    NodeMessage node(std::string_view message) {
        NodeMessage result;
        for_each(message, [&](const Field& field) {
            if (field.number() == node_field::input) result.inputs.push_back(field.text());
            if (field.number() == node_field::output) result.outputs.push_back(field.text());
            if (field.number() == node_field::name) result.name = field.text();
            if (field.number() == node_field::op) result.op = field.text();
            if (field.number() == node_field::domain) result.domain = domain_of(field);
            if (field.number() == node_field::overload) result.overload = field.text();
            if (field.number() == node_field::attribute) result.attributes.push_back(attribute(field.bytes()));
        });
        return result;
    }

    GraphMessage graph(std::string_view message) {
        GraphMessage result;
        for_each(message, [&](const Field& field) {
            if (field.number() == graph_field::node) result.nodes.push_back(node(field.bytes()));
            if (field.number() == graph_field::initializer)
                result.initializers.push_back(position_in_stub(field.bytes()));
            if (field.number() == graph_field::input) result.inputs.push_back(port(field.bytes()));
            if (field.number() == graph_field::output) result.outputs.push_back(port(field.bytes()));
            result.has_sparse_tensors |= field.number() == graph_field::sparse_initializer;
        });
        result.nodes = in_order(std::move(result.nodes));
        return result;
    }

    FunctionMessage function(std::string_view message) {
        FunctionMessage result;
        NodeMessage& signature = result.signature;
        for_each(message, [&](const Field& field) {
            if (field.number() == function_field::name) signature.op = field.text();
            if (field.number() == function_field::domain) signature.domain = domain_of(field);
            if (field.number() == function_field::overload) signature.overload = field.text();
            if (field.number() == function_field::input) signature.inputs.push_back(field.text());
            if (field.number() == function_field::output) signature.outputs.push_back(field.text());
            if (field.number() == function_field::attribute) signature.attributes.push_back(attribute(field.bytes()));
            if (field.number() == function_field::node) result.nodes.push_back(node(field.bytes()));
            if (field.number() == function_field::opset) add_opset(result.opsets, field.bytes());
        });
        return result;
    }

    std::size_t fields_ = 0;
};

}  // namespace

ModelMessage parse_model(std::string_view skeleton) {
    return Parser().model(skeleton);
}

}  // namespace tenon::onnx
