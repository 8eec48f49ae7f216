// The passes that remove work.
#include <cstring>

#include "lifetimes.hpp"
#include "passes.hpp"
#include "process/hash.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t negligible_share = 10000;

/// A node, with how often each input's buffer had been written when it ran.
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
    return x.op == y.op && x.attributes == y.attributes && a.generations == b.generations &&
           std::equal(x.inputs.begin(), x.inputs.end(), y.inputs.begin(), y.inputs.end(), is_same_view) &&
           std::equal(x.outputs.begin(), x.outputs.end(), y.outputs.begin(), y.outputs.end(), same_place);
}

std::size_t hash_of(const Computation& computation) {
    const GraphNode& node = *computation.node;
    std::size_t hash = node.attributes.hash();
    for (const Array& input : node.inputs) {
        std::uint64_t place = input.offset();
        if (input.is_immediate()) std::memcpy(&place, input.own_address(), sizeof place);
        hash = mix(mix(hash, reinterpret_cast<std::uintptr_t>(input.storage().get())), place);
    }
    for (const std::size_t generation : computation.generations) hash = mix(hash, generation);
    return hash;
}

std::vector<std::size_t> count_writes(const Graph& graph) {
    std::vector<std::size_t> counts(graph.buffers.size());
    for (const GraphNode& node : graph.nodes) {
        for (const Array& output : node.outputs) {
            if (output.defined()) ++counts[number_of(output)];
        }
    }
    return counts;
}

}  // namespace

void remove_dead_work(Graph& graph) {
    std::vector<bool> is_read(graph.buffers.size());
    const auto mark_read = [&](const std::vector<Array>& arrays) {
        for (const Array& array : arrays) {
            if (array.storage()) is_read[number_of(array)] = true;
        }
    };
    const auto matters = [&](const Array& output) {
        return output.defined() &&
               (is_read[number_of(output)] || graph.buffer_of(output).kind != GraphBuffer::Kind::temporary);
    };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (node->op != nullptr && std::any_of(node->outputs.begin(), node->outputs.end(), matters)) {
            mark_read(node->inputs);
        } else {
            node->op = nullptr;
        }
    }
    graph.drop_empty_nodes();
}

void remove_repeated_work(Graph& graph) {
    const std::vector<std::size_t> writes = count_writes(graph);
    const auto is_final = [&](const Array& output) {
        return !output.defined() ||
               (writes[number_of(output)] == 1 && graph.buffer_of(output).kind != GraphBuffer::Kind::input);
    };
    const auto can_go = [&](const Array& output) { return !output.defined() || graph.is_temporary(output); };
    // Backward may compute again on purpose what forward has let go of.
    const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
    const Peak peak = peak_of(lifetimes);
    const auto would_raise_peak = [&](const Array& earlier) {
        const Lifetime lifetime = earlier.defined() ? lifetimes[number_of(earlier)] : Lifetime();
        return lifetime.last < peak.step && lifetime.bytes > peak.bytes / negligible_share;
    };

    Replacements replacements;
    std::vector<std::size_t> generations(graph.buffers.size());
    std::unordered_multimap<std::size_t, Computation> seen;
    for (GraphNode& node : graph.nodes) {
        replace_storages(replacements, node.inputs);
        Computation computation{&node, {}};
        for (const Array& input : node.inputs) {
            if (input.storage()) computation.generations.push_back(generations[number_of(input)]);
        }
        for (const Array& output : node.outputs) {
            if (output.defined()) ++generations[number_of(output)];
        }
        if (!std::all_of(node.outputs.begin(), node.outputs.end(), is_final)) continue;

        const bool is_past_peak = static_cast<std::size_t>(&node - graph.nodes.data()) > peak.step;
        const std::size_t hash = hash_of(computation);
        const auto [first, last] = seen.equal_range(hash);
        const auto earlier = std::find_if(first, last, [&](const auto& entry) {
            return repeats(entry.second, computation) &&
                   (!is_past_peak || std::ranges::none_of(entry.second.node->outputs, would_raise_peak));
        });
        if (earlier == last) {
            seen.emplace(hash, std::move(computation));
            continue;
        }
        if (!std::ranges::all_of(node.outputs, can_go)) continue;
        for (std::size_t at = 0; at < node.outputs.size(); ++at) {
            if (node.outputs[at].defined())
                replacements[node.outputs[at].storage().get()] = earlier->second.node->outputs[at].storage();
        }
    }
    remove_dead_work(graph);
}

}  // namespace tenon::internal
