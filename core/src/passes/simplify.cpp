// The passes that remove work.
#include "graph/graph.hpp"
#include "process/hash.hpp"

namespace tenon::internal {
namespace {

/// A node, with how often each input's region had been written when it ran.
struct Computation {
    const GraphNode* node;
    std::vector<std::size_t> generations;
};

bool repeats(const Computation& a, const Computation& b) {
    const auto same_place = [](const Array& x, const Array& y) {
        if (!x.defined() || !y.defined()) return x.defined() == y.defined();
        return x.layout() == y.layout() && x.offset() == y.offset() && x.storage()->bytes() == y.storage()->bytes();
    };
    const GraphNode& x = *a.node;
    const GraphNode& y = *b.node;
    return x.op == y.op && x.attributes == y.attributes && x.dispatch == y.dispatch && a.generations == b.generations &&
           std::equal(x.inputs.begin(), x.inputs.end(), y.inputs.begin(), y.inputs.end(), is_same_view) &&
           std::equal(x.outputs.begin(), x.outputs.end(), y.outputs.begin(), y.outputs.end(), same_place);
}

std::size_t hash_of(const GraphNode& node) {
    std::size_t hash = node.attributes.hash();
    for (const Array& input : node.inputs) hash = mix(hash, reinterpret_cast<std::uintptr_t>(input.storage().get()));
    return hash;
}

std::vector<std::size_t> count_writes(const Graph& graph) {
    std::vector<std::size_t> counts(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) {
        for (const Array& output : node.outputs) {
            if (output.defined()) ++counts[graph.number_of(output)];
        }
    }
    return counts;
}

}  // namespace

void remove_dead_work(Graph& graph) {
    std::vector<bool> is_read(graph.buffers.size());
    const auto mark_read = [&](const std::vector<Array>& arrays) {
        for (const Array& array : arrays) {
            if (array.storage()) is_read[graph.number_of(array)] = true;
        }
    };
    const auto matters = [&](const Array& output) {
        return output.defined() &&
               (is_read[graph.number_of(output)] || graph.buffer_of(output).kind != GraphBuffer::Kind::temporary);
    };
    mark_read(graph.results);
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (node->op != nullptr && std::any_of(node->outputs.begin(), node->outputs.end(), matters)) {
            mark_read(node->inputs);
        } else {
            node->op = nullptr;
        }
    }
    std::erase_if(graph.nodes, [](const GraphNode& node) { return node.op == nullptr; });
}

void remove_repeated_work(Graph& graph) {
    const std::vector<std::size_t> writes = count_writes(graph);
    const auto is_final = [&](const Array& output) {
        return !output.defined() ||
               (writes[graph.number_of(output)] == 1 && graph.buffer_of(output).kind == GraphBuffer::Kind::temporary);
    };
    Replacements replacements;
    std::vector<std::size_t> generations(graph.buffers.size());
    std::unordered_multimap<std::size_t, Computation> seen;
    for (GraphNode& node : graph.nodes) {
        replace_storages(replacements, node.inputs);
        Computation computation{&node, {}};
        for (const Array& input : node.inputs) {
            if (input.storage()) computation.generations.push_back(generations[graph.region_of(input)]);
        }
        for (const Array& output : node.outputs) {
            if (output.defined()) ++generations[graph.region_of(output)];
        }
        if (!std::all_of(node.outputs.begin(), node.outputs.end(), is_final)) continue;

        const auto [first, last] = seen.equal_range(hash_of(node));
        const auto earlier =
            std::find_if(first, last, [&](const auto& entry) { return repeats(entry.second, computation); });
        if (earlier == last) {
            seen.emplace(hash_of(node), std::move(computation));
            continue;
        }
        for (std::size_t at = 0; at < node.outputs.size(); ++at) {
            if (node.outputs[at].defined())
                replacements[node.outputs[at].storage().get()] = earlier->second.node->outputs[at].storage();
        }
    }
    replace_storages(replacements, graph.results);
    remove_dead_work(graph);
}

}  // namespace tenon::internal
