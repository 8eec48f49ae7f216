#include "portable_graph.hpp"

#include <tenon/core/base_ops.hpp>

#include "array/view_strides.hpp"
#include "ops/program_words.hpp"
#include "process/hash.hpp"
#include "views.hpp"

namespace tenon::internal {
namespace {

/// How many of a buffer's latest writes are searched for the one that a read sees.
constexpr std::size_t reach = 64;

bool may_meet(const Array& a, const Array& b) {
    return a.offset() < b.offset() + b.layout().extent_bytes() && b.offset() < a.offset() + a.layout().extent_bytes();
}

/// Numbers that change from run to run are tensors by now, so a map's immediates can be part of its program.
GraphNode without_immediates(const GraphNode& node) {
    if (std::ranges::none_of(node.inputs, &Array::is_immediate)) return node;
    std::vector<plugin::Instruction> steps = decode_program(node.attributes.integers("program"));
    for (plugin::Instruction& step : steps) {
        if (step.opcode == TENON_OP_INPUT && node.inputs[step.a].is_immediate())
            step = constant_for(node.inputs[step.a], step.dtype);
    }
    Shape results = node.attributes.integers("results");
    Axes used;
    const Shape words = encode_program(steps, results, used);
    GraphNode map{node.op, {{"program", words}, {"results", results}}, {}, node.outputs};
    for (const std::int64_t input : used) map.inputs.push_back(node.inputs[input]);
    return map;
}

class Translator {
public:
    Translator(const Graph& graph, const std::vector<bool>& is_constant)
        : graph_(graph), is_constant_(is_constant), buffers_(graph.buffers.size()) {}

    void show(std::size_t origin) {
        const GraphNode node = without_immediates(graph_.nodes[origin]);
        std::vector<ValueId> inputs;
        for (const Array& input : node.inputs) inputs.push_back(input.defined() ? read(input) : no_value);
        const PortableGraph::Node& added =
            result_.add_node({node.op, node.attributes, std::move(inputs), {}, origin}, node.outputs);
        for (std::size_t at = 0; at < node.outputs.size(); ++at) write(node.outputs[at], added.outputs[at]);
    }

    void hide(const GraphNode& node) {
        for_each_buffer(node.inputs, [&](std::size_t number) { buffers_[number].is_read_in_memory = true; });
        for (const Array& output : node.outputs) write(output, no_value);
    }

    PortableGraph finish() {
        for (const PortableGraph::Node& node : result_.nodes) {
            for (const ValueId output : node.outputs) {
                if (node.origin == PortableGraph::none || output == no_value) continue;
                const Array& home = result_.values[output].home;
                if (!graph_.is_temporary(home) || buffers_[number_of(home)].is_read_in_memory)
                    result_.outputs.push_back(output);
            }
        }
        return std::move(result_);
    }

private:
    struct Write {
        Array view;
        /// `no_value` if the writer is not shown.
        ValueId value;
    };

    struct Buffer {
        std::vector<Write> writes;
        /// What has been read since the last of those, by a hash of the view.
        std::unordered_map<std::size_t, ValueId> reads;
        bool is_read_in_memory = false;
    };

    void write(const Array& view, ValueId value) {
        if (!view.storage()) return;
        Buffer& buffer = buffers_[number_of(view)];
        if (!buffer.writes.empty() && is_same_view(buffer.writes.back().view, view)) buffer.writes.pop_back();
        buffer.writes.push_back({view, value});
        buffer.reads = {};
    }

    ValueId read(const Array& view) {
        Buffer& buffer = buffers_[number_of(view)];
        const std::size_t hash = mix(view.layout().hash(), view.offset());
        const auto known = buffer.reads.find(hash);
        if (known != buffer.reads.end() && is_same_view(result_.values[known->second].home, view)) return known->second;

        const Array distinct = without_repeats(view);
        ValueId value = from_latest_write(buffer, distinct);
        if (value == no_value && join_writes(buffer)) value = from_latest_write(buffer, distinct);
        if (value == no_value) {
            buffer.is_read_in_memory = true;
            value = result_.add_input(distinct, is_constant_[number_of(view)]);
        }
        return buffer.reads[hash] = add_broadcast(result_, value, view);
    }

    ValueId from_latest_write(const Buffer& buffer, const Array& view) {
        for (std::size_t back = 1; back <= std::min(reach, buffer.writes.size()); ++back) {
            const Write& write = buffer.writes[buffer.writes.size() - back];
            if (may_meet(write.view, view))
                return write.value != no_value ? add_view(result_, write.value, view) : no_value;
        }
        return no_value;
    }

    /// Makes one write of those that fill a buffer piece by piece, as `cat` does.
    bool join_writes(Buffer& buffer) {
        if (buffer.writes.size() < 2 || buffer.is_read_in_memory) return false;
        std::vector<ValueId> pieces;
        for (const Write& write : buffer.writes) {
            if (write.value == no_value) return false;
            pieces.push_back(write.value);
        }
        const ValueId whole = add_concat(result_, pieces);
        if (whole != no_value) buffer.writes = {{result_.values[whole].home, whole}};
        return whole != no_value;
    }

    const Graph& graph_;
    const std::vector<bool>& is_constant_;
    std::vector<Buffer> buffers_;
    PortableGraph result_;
};

}  // namespace

ValueId PortableGraph::add_input(Array home, bool is_constant) {
    inputs.push_back(static_cast<ValueId>(values.size()));
    values.push_back({std::move(home), none, is_constant});
    return inputs.back();
}

const PortableGraph::Node& PortableGraph::add_node(Node node, const std::vector<Array>& homes) {
    node.outputs.clear();
    for (const Array& home : homes) {
        node.outputs.push_back(home.defined() ? static_cast<ValueId>(values.size()) : no_value);
        if (home.defined()) values.push_back({home, nodes.size()});
    }
    return nodes.emplace_back(std::move(node));
}

PortableGraph make_portable(const Graph& graph, const std::vector<bool>& is_shown,
                            const std::vector<bool>& is_constant) {
    Translator translator(graph, is_constant);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at)
        is_shown[at] ? translator.show(at) : translator.hide(graph.nodes[at]);
    return translator.finish();
}

}  // namespace tenon::internal
