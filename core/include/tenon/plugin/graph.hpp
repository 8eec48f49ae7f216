// A compiler of whole graphs, as C++. graph.h states the contract.
//
//     TENON_PLUGIN("my_npu", "1.0", plugin) {
//         plugin.add(GraphCompiler{.claims = claims, .compile = compile});
//     }
#pragma once

#include <tenon/plugin/graph.h>
#include <tenon/plugin/disk_cache.hpp>
#include <tenon/plugin/plugin.hpp>

namespace tenon::plugin {

/// A view of a `tenon_graph_node`: a Problem, with the numbers of its operands' values.
class Node : public Problem {
public:
    explicit Node(const tenon_graph_node& raw) : Problem(*raw.problem), node_(raw) {}

    /// -1 for an operand that is left out, and for an output that nothing reads.
    int input_value(int index) const { return index < input_count() ? node_.inputs[index] : -1; }
    int output_value(int index) const { return index < output_count() ? node_.outputs[index] : -1; }

private:
    const tenon_graph_node& node_;
};

/// A view of a `tenon_graph`, valid during one call.
class Graph {
public:
    explicit Graph(const tenon_graph& raw) : raw_(raw) {
        for (const tenon_graph_node* node : std::span(raw.nodes, raw.node_count)) nodes_.emplace_back(*node);
    }

    const tenon_graph& raw() const { return raw_; }
    int thread_count() const { return raw_.thread_count; }

    /// In an order in which they could run.
    const std::vector<Node>& nodes() const { return nodes_; }

    /// The values of `Launch::input` and `Launch::output`, in their order.
    std::span<const std::int32_t> inputs() const { return {raw_.inputs, raw_.inputs + raw_.input_count}; }
    std::span<const std::int32_t> outputs() const { return {raw_.outputs, raw_.outputs + raw_.output_count}; }

    int value_count() const { return raw_.value_count; }
    bool is_constant(int value) const { return raw_.values[value]->is_constant != 0; }

    TensorInfo value(int value) const {
        const tenon_tensor& tensor = *raw_.values[value]->tensor;
        return {static_cast<DType>(tensor.dtype),
                {tensor.shape, tensor.shape + tensor.rank},
                {tensor.strides, tensor.strides + tensor.rank},
                tensor.alignment};
    }

    /// While a part is being compiled, a constant's elements on the host. Otherwise null.
    template <class T = std::byte>
    const T* data(int value) const {
        return static_cast<const T*>(raw_.values[value]->data);
    }

    /// A key for a `DiskCache`, the same for parts that compute the same from the same constants. Add to it the
    /// versions of the plugin and of the hardware.
    std::string key() const {
        std::string key;
        append(key, std::span(&raw_.flags, 1));
        append(key, inputs());
        append(key, outputs());
        for (int number = 0; number < value_count(); ++number) {
            const TensorInfo tensor = value(number);
            key += name_of(tensor.dtype);
            append(key, std::span(tensor.shape));
            if (data(number) != nullptr) key += digest({data<char>(number), tensor.numel() * size_of(tensor.dtype)});
        }
        for (const tenon_graph_node* node : std::span(raw_.nodes, raw_.node_count)) append(key, *node);
        return key;
    }

private:
    template <class T>
    static void append(std::string& key, std::span<const T> elements) {
        key += ' ' + std::to_string(elements.size()) + ':';
        if (!elements.empty()) key.append(reinterpret_cast<const char*>(elements.data()), elements.size_bytes());
    }

    static void append(std::string& key, const tenon_graph_node& node) {
        const tenon_problem& problem = *node.problem;
        key += problem.op;
        append(key, std::span(node.inputs, problem.input_count));
        append(key, std::span(node.outputs, problem.output_count));
        for (const tenon_attribute* attribute : std::span(problem.attributes, problem.attribute_count)) {
            key += attribute->name;
            if (attribute->type == TENON_INTEGERS) append(key, std::span(attribute->integers, attribute->count));
            if (attribute->type == TENON_REALS) append(key, std::span(attribute->reals, attribute->count));
            if (attribute->type == TENON_TEXT) append(key, std::span(attribute->text, std::strlen(attribute->text)));
        }
    }

    const tenon_graph& raw_;
    std::vector<Node> nodes_;
};

/// A graph compiler's declaration. The last three fields are as in `Kernel`.
struct GraphCompiler {
    const char* device_kind = "cpu";

    /// Whether it wants that node of the graph.
    bool (*claims)(const Graph& graph, const Node& node) = nullptr;

    /// Returns a plan for a connected part of the claimed nodes, or null to leave that part to kernels.
    std::unique_ptr<Plan> (*compile)(const Graph& part) = nullptr;

    bool deterministic = true;
    bool blocking = false;
    int knows_minor = 0;
};

inline void Plugin::add(const GraphCompiler& compiler) {
    if (graph_table_ != nullptr) throw std::invalid_argument("a plugin can have only one GraphCompiler");
    if (compiler.claims == nullptr || compiler.compile == nullptr)
        throw std::invalid_argument("its GraphCompiler lacks `claims` or `compile`");
    const auto claim = [](void* self, const tenon_graph* raw, std::uint8_t* claimed) {
        return guarded([&] {
            const Graph graph(*raw);
            for (const Node& node : graph.nodes()) *claimed++ = static_cast<GraphCompiler*>(self)->claims(graph, node);
        });
    };
    const auto compile = [](void* self, const tenon_graph* raw, void** plan, std::size_t* workspace_size) {
        return guarded([&]() -> tenon_status {
            std::unique_ptr<Plan> result = static_cast<GraphCompiler*>(self)->compile(Graph(*raw));
            if (!result) return TENON_UNSUPPORTED;
            result->load();
            *workspace_size = result->workspace_size();
            *plan = new Prepared{std::move(result), raw->input_count};
            return TENON_OK;
        });
    };
    graph_table_ = new tenon_graph_extension{.struct_size = sizeof(tenon_graph_extension),
                                             .device_kind = compiler.device_kind,
                                             .context = new GraphCompiler(compiler),
                                             .claim = claim,
                                             .compile = compile,
                                             .run = run,
                                             .destroy = destroy,
                                             .flags = flags_of(compiler)};
}

}  // namespace tenon::plugin
