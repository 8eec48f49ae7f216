// From names to slots, and from the names of operators to their rows.
#include <tenon/ops/create.hpp>

#include <set>
#include <unordered_map>

#include "file/element_types.hpp"
#include "graph.hpp"

namespace tenon::onnx {
namespace {

constexpr std::size_t most_slots = 1 << 22;

std::string full_name(const NodeMessage& node) {
    return node.domain.empty() ? node.op : node.domain + "." + node.op;
}

/// The names of one graph or one call of a function.
struct Scope {
    const Opsets* opsets;
    /// The graph around this one, whose names it sees too.
    const Scope* outer = nullptr;
    /// What the references of a function's attributes stand for, each with the scope that its graph sees.
    std::map<std::string_view, std::pair<const AttributeMessage*, const Scope*>> arguments = {};
    int depth = 0;
    std::unordered_map<std::string_view, Slot> slots = {};

    Slot find(const std::string& name) const {
        if (name.empty()) return no_slot;
        if (const auto found = slots.find(name); found != slots.end()) return found->second;
        if (outer == nullptr) fail("no node before its use makes the value '", name, "'");
        return outer->find(name);
    }
};

class Binder {
public:
    Binder(const ModelMessage& model, const std::vector<StoredTensor>& tensors, const std::vector<Operator>& own)
        : tensors_(tensors), own_(own) {
        for (const FunctionMessage& function : model.functions)
            functions_[{full_name(function.signature), function.signature.overload}] = &function;
    }

    BoundModel run(const ModelMessage& model, const std::vector<std::string>& outputs) {
        Scope scope{&model.opsets};
        Graph& graph = result_.graph = bind_graph(model.graph, scope, &result_.inputs);
        if (!outputs.empty()) graph.outputs.clear();
        for (const std::string& name : outputs) {
            if (!scope.slots.contains(name)) fail("its graph has no value called '", name, "'");
            graph.outputs.push_back(scope.find(name));
            result_.outputs.push_back({name});
        }
        for (const PortMessage& output : model.graph.outputs) {
            if (!outputs.empty()) break;
            result_.outputs.push_back(output.port);
            if (!output.lacking.empty()) lacking_.insert(output.lacking);
        }
        std::vector<bool> is_read(result_.constants.size());
        remove_dead_nodes(graph, is_read);
        for (const auto& [slot, what] : lacking_in_slots_) {
            if (is_read[slot]) lacking_.insert(what);
        }
        std::string list;
        for (const std::string& what : lacking_) list += (list.empty() ? "" : ", ") + what;
        if (!list.empty()) lack(list);
        return std::move(result_);
    }

private:
    /// Operands are counted too, since a function can repeat them any number of times.
    void spend(std::size_t count) {
        spent_ += count;
        if (spent_ > most_slots) fail("with its functions written out, it has more than ", most_slots, " operands");
    }

    Slot define(Scope& scope, const std::string& name, const Value& constant = {}) {
        spend(1);
        if (name.empty()) return no_slot;
        const Slot slot = std::ssize(result_.constants);
        result_.constants.push_back(constant);
        if (!scope.slots.emplace(name, slot).second) fail("it makes the value '", name, "' twice");
        return slot;
    }

    /// What is lacking counts only if something needs that value.
    void note_lacking(Slot slot, const std::string& what) {
        if (slot != no_slot) lacking_in_slots_.emplace_back(slot, what);
    }

    Slot define_stored(Scope& scope, const std::string& name, const StoredTensor& tensor) {
        const Slot slot = define(scope, name, tensor.values.defined() ? Value::known_as(tensor.values) : Value());
        if (!tensor.values.defined())
            note_lacking(slot, text_of("the element type ", element_type(tensor.element_type).name));
        return slot;
    }

    Graph bind_graph(const GraphMessage& message, Scope& scope, std::vector<OnnxPort>* ports = nullptr) {
        if (message.has_sparse_tensors) lack("sparse tensors");
        Graph graph;
        for (const std::size_t position : message.initializers) {
            const Slot slot = define_stored(scope, tensors_[position].name, tensors_[position]);
            if (slot != no_slot) result_.initializers[slot] = position;
        }
        const Slot first_input = std::ssize(result_.constants);
        for (const PortMessage& input : message.inputs) {
            const auto found = scope.slots.find(input.port.name);
            if (found != scope.slots.end() && found->second < first_input) continue;  // an initializer
            graph.inputs.push_back(define(scope, input.port.name));
            if (graph.inputs.back() == no_slot) fail("an input has no name");
            if (ports == nullptr) continue;
            ports->push_back(input.port);
            if (!input.lacking.empty()) lacking_.insert(input.lacking);
        }
        for (const NodeMessage& node : message.nodes) add_node(node, scope, graph);
        for (const PortMessage& output : message.outputs) {
            graph.outputs.push_back(scope.find(output.port.name));
            graph.dtypes.push_back(output.port.dtype);
            if (graph.outputs.back() == no_slot) fail("an output has no name");
        }
        return graph;
    }

    static decltype(Scope::arguments) arguments_of(const NodeMessage& message, const Scope& scope) {
        decltype(Scope::arguments) arguments;
        for (const AttributeMessage& attribute : message.attributes) {
            if (attribute.reference.empty()) arguments[attribute.name] = {&attribute, &scope};
            if (const auto found = scope.arguments.find(attribute.reference); found != scope.arguments.end())
                arguments[attribute.name] = found->second;
        }
        return arguments;
    }

    void add_node(const NodeMessage& message, Scope& scope, Graph& graph) {
        if (scope.depth > most_nesting) fail("its graphs and functions nest more than ", most_nesting, " deep");
        spend(1 + message.inputs.size() + message.attributes.size());
        const std::string name = full_name(message);
        const auto own = std::ranges::find(own_, name, &Operator::name);
        const auto function = functions_.find({name, message.overload});
        if (own == own_.end() && function != functions_.end())
            return inline_call(message, *function->second, scope, graph);

        const auto opset = scope.opsets->find(message.domain);
        if (opset == scope.opsets->end()) fail("it uses ", name, ", but imports no version of that domain");
        constexpr std::size_t longest_label = 200;
        Node node{own != own_.end() ? &*own : find_operator(name),
                  (message.name.empty() ? name : text_of(message.name, " (", name, ")")).substr(0, longest_label),
                  opset->second};
        for (const std::string& input : message.inputs) node.inputs.push_back(scope.find(input));
        for (const auto& [key, argument] : arguments_of(message, scope))
            add_attribute(node, key, *argument.first, *argument.second, scope.depth);
        if (name == "Constant" && message.outputs.size() == 1) return add_constant(node, scope, message.outputs[0]);
        for (const std::string& output : message.outputs) node.outputs.push_back(define(scope, output));

        const std::string lacking = own != own_.end() ? "" : lacking_for(node, name);
        for (const Slot slot : node.outputs) {
            if (!lacking.empty()) note_lacking(slot, lacking);
        }
        graph.nodes.push_back(std::move(node));
    }

    static std::string lacking_for(const Node& node, const std::string& name) {
        if (node.op == nullptr) return "the operator " + name;
        if (node.version > newest_opset)
            return text_of("opset ", node.version, " (it has those up to ", newest_opset, ")");
        if (node.version < node.op->since) return text_of("the operator ", name, " of opset ", node.version);
        for (const Attribute& attribute : node.attributes) {
            const std::vector<std::int64_t>& numbers = attribute.message->integers;
            const bool is_type = attribute.name == "to" || attribute.name.ends_with("dtype");
            if (is_type && numbers.size() == 1 && numbers[0] != 0 && !element_type(numbers[0]).dtype)
                return text_of("the element type ", element_type(numbers[0]).name);
        }
        return "";
    }

    void add_attribute(Node& node, std::string_view name, const AttributeMessage& message, const Scope& scope,
                       int depth) {
        node.attributes.push_back({&message, name, message.tensor ? tensors_[*message.tensor].values : Tensor()});
        if (!message.graph) return;
        Scope inner{scope.opsets, &scope, scope.arguments, depth + 1};
        spend(inner.arguments.size() + message.graph->outputs.size());
        node.graphs.push_back(bind_graph(*message.graph, inner));
        node.graphs.back().name = name;
    }

    void add_constant(const Node& node, Scope& scope, const std::string& output) {
        if (node.attributes.size() != 1) fail(node.label, " needs one attribute");
        const std::string_view name = node.attributes[0].name;
        const AttributeMessage& message = *node.attributes[0].message;
        if (message.tensor) {
            define_stored(scope, output, tensors_[*message.tensor]);
            return;
        }
        const bool is_real = name.starts_with("value_float");
        if (!is_real && !name.starts_with("value_int"))
            return note_lacking(define(scope, output), text_of("a Constant with the attribute ", name));
        spend((message.reals.size() + message.integers.size()) / 16);
        const Tensor values = is_real ? tensor(message.reals, {DType::f32, Device::cpu()})
                                      : tensor(message.integers, {.device = Device::cpu()});
        define(scope, output, Value::known_as(name.ends_with('s') ? values : values.reshape({})));
    }

    void inline_call(const NodeMessage& call, const FunctionMessage& function, Scope& scope, Graph& graph) {
        const NodeMessage& signature = function.signature;
        if (call.inputs.size() > signature.inputs.size() || call.outputs.size() > signature.outputs.size())
            fail("it calls the function ", signature.op, " with too many operands");
        spend(signature.inputs.size() + signature.attributes.size() + call.outputs.size());
        Scope inner{&function.opsets, nullptr, arguments_of(call, scope), scope.depth + 1};
        inner.arguments.merge(arguments_of(signature, inner));
        for (std::size_t at = 0; at < signature.inputs.size(); ++at)
            inner.slots[signature.inputs[at]] = at < call.inputs.size() ? scope.find(call.inputs[at]) : no_slot;
        for (const NodeMessage& node : function.nodes) add_node(node, inner, graph);
        for (std::size_t at = 0; at < call.outputs.size(); ++at)
            scope.slots[call.outputs[at]] = inner.find(signature.outputs[at]);
    }

    /// Also empties the outputs that nothing reads.
    static void remove_dead_nodes(Graph& graph, std::vector<bool>& is_read) {
        for (const Slot slot : graph.outputs) {
            if (slot == no_slot) fail("an output has no value");
            is_read[slot] = true;
        }
        for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
            std::ranges::replace_if(
                node->outputs, [&](Slot slot) { return slot != no_slot && !is_read[slot]; }, no_slot);
            if (is_dead(*node)) continue;
            for (Graph& inner : node->graphs) remove_dead_nodes(inner, is_read);
            for (const Slot slot : node->inputs) {
                if (slot != no_slot) is_read[slot] = true;
            }
        }
        std::erase_if(graph.nodes, is_dead);
    }

    static bool is_dead(const Node& node) {
        return std::ranges::all_of(node.outputs, [](Slot slot) { return slot == no_slot; });
    }

    const std::vector<StoredTensor>& tensors_;
    const std::vector<Operator>& own_;
    std::map<std::pair<std::string, std::string>, const FunctionMessage*> functions_;
    BoundModel result_;
    std::set<std::string> lacking_;
    std::vector<std::pair<Slot, std::string>> lacking_in_slots_;
    std::size_t spent_ = 0;
};

}  // namespace

BoundModel bind_model(const ModelMessage& model, const std::vector<StoredTensor>& tensors,
                      const std::vector<Operator>& own, const std::vector<std::string>& outputs) {
    return Binder(model, tensors, own).run(model, outputs);
}

}  // namespace tenon::onnx
