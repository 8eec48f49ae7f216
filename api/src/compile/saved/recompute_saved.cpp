// The pass that lets the readers of a stored value compute it themselves, where fewer bytes then move. Nothing changes
// unless the backend takes all of the new nodes.
#include <algorithm>
#include <map>

#include "../layers.hpp"
#include "derivation.hpp"
#include "ops/core_ops.hpp"
#include "passes/group.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {
namespace {

/// Each of them repeats the arithmetic.
constexpr std::size_t most_readers = 3;

std::int64_t bytes_of(const Array& array) {
    return static_cast<std::int64_t>(array.layout().extent_bytes());
}

bool is_fused(const GraphNode& node) {
    return node.op == &base::map_op || node.op == &base::region_op || node.op == &base::map_reduce_op;
}

class Recomputer {
public:
    Recomputer(Graph& graph, std::int64_t least_bytes)
        : graph_(graph), least_bytes_(least_bytes), users_(users_of(graph)) {}

    void visit(std::size_t writer) {
        // A value that one result's readers come to hold may make the next one worth computing.
        const auto recomputes = [&](const Array& output) { return recompute(output, writer); };
        while (is_fused(graph_.nodes[writer]) &&
               std::ranges::any_of(std::vector(graph_.nodes[writer].outputs), recomputes))
            continue;
    }

    void finish() {
        Nodes nodes;
        for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
            if (graph_.nodes[at].op != nullptr) nodes.push_back(std::move(graph_.nodes[at]));
            if (preparations_.contains(at)) std::ranges::move(preparations_[at], std::back_inserter(nodes));
        }
        graph_.nodes = std::move(nodes);
    }

private:
    bool recompute(const Array& value, std::size_t writer) {
        if (!graph_.is_temporary(value) || bytes_of(value) < least_bytes_) return false;
        // A copy, since recomputing changes the list.
        const std::set<std::size_t> readers = users_[number_of(value)].readers;
        const std::size_t writer_count = users_[number_of(value)].writers.size();
        if (writer_count != 1 || readers.empty() || readers.size() > most_readers || *readers.begin() <= writer)
            return false;
        const auto takes_maps = [&](std::size_t at) {
            return is_fused(graph_.nodes[at]) || graph_.nodes[at].op->fusion == Fusion::anywhere;
        };
        const GraphNode& node = graph_.nodes[writer];
        if (!std::ranges::all_of(readers, takes_maps) ||
            std::ranges::count(node.outputs, value.storage(), &Array::storage) != 1)
            return false;

        std::multimap<std::int64_t, Derivation, std::greater<>> by_gain;
        for (const Route route : {Route::from_inputs, Route::from_results, Route::from_halves}) {
            std::optional<Derivation> found = derive(graph_, node, value, route);
            users_.resize(graph_.buffers.size());
            if (!found || !is_safe(found->map, writer, *readers.rbegin())) continue;
            const std::int64_t gain = gain_of(*found, readers);
            if (gain > bytes_of(value) / 4) by_gain.emplace(gain, std::move(*found));
        }
        for (auto& [gain, derivation] : by_gain) {
            if (apply(std::move(derivation), writer, readers)) return true;
        }
        return false;
    }

    /// Whether the last reader would find in the map's inputs what the writer did, and little more than the value
    /// would have to stay alive for it.
    bool is_safe(const GraphNode& map, std::size_t writer, std::size_t last) const {
        std::int64_t bytes = 0;
        for (const Array& input : map.inputs) {
            if (!input.storage()) continue;
            const auto& [writers, readers] = users_[number_of(input)];
            const auto next = writers.upper_bound(writer);
            const bool is_updated = writers.contains(writer) && holds(graph_.nodes[writer].inputs, input);
            if (is_updated || (next != writers.end() && *next <= last)) return false;
            if (graph_.is_temporary(input) && readers.lower_bound(last) == readers.end())
                bytes += static_cast<std::int64_t>(input.storage()->bytes());
        }
        return bytes <= bytes_of(map.outputs[0]) / 8 * 9;
    }

    /// The bytes that would no longer move.
    std::int64_t gain_of(const Derivation& derivation, const std::set<std::size_t>& readers) const {
        std::int64_t gain = (1 + std::ssize(readers)) * bytes_of(derivation.map.outputs[0]);
        for (const Array& input : derivation.map.inputs) {
            const auto lacks_it = [&](std::size_t at) { return !holds(graph_.nodes[at].inputs, input); };
            if (input.storage())
                gain -= bytes_of(input) * (std::ranges::count_if(readers, lacks_it) + holds(derivation.kept, input));
        }
        return gain;
    }

    std::optional<GraphNode> with_step(const GraphNode& reader, GraphNode map) {
        const Array value = map.outputs[0];
        Nodes steps = reader.op == &base::map_reduce_op ? parts_of(graph_, reader) : steps_of(graph_, reader);
        const auto first = std::ranges::find_if(steps, [&](const auto& step) { return holds(step.inputs, value); });
        if (first == steps.end() || first->op->fusion != Fusion::anywhere) return std::nullopt;
        // A region sees a value in one shape. The steps of a single program find one for themselves.
        const Array seen = *std::ranges::find(first->inputs, value.storage(), &Array::storage);
        if (!std::ranges::all_of(steps, is_map_or_reduce) && !reshape_step(map, value, seen)) return std::nullopt;
        steps.insert(first, std::move(map));
        return joined(std::move(steps), [&](const Array& output) { return holds(reader.outputs, output); });
    }

    bool apply(Derivation derivation, std::size_t writer, const std::set<std::size_t>& readers) {
        std::map<std::size_t, GraphNode> replacements;
        for (const std::size_t at : readers) {
            std::optional<GraphNode> reader = with_step(graph_.nodes[at], derivation.map);
            if (!reader) return false;
            replacements[at] = std::move(*reader);
        }
        const auto is_needed = [&](const Array& output) {
            return !holds(derivation.map.outputs, output) &&
                   (holds(graph_.nodes[writer].outputs, output) || holds(derivation.kept, output));
        };
        std::optional<GraphNode> rest =
            derivation.steps.empty() ? GraphNode() : joined(std::move(derivation.steps), is_needed);
        if (!rest) return false;
        replacements[writer] = std::move(*rest);

        users_.resize(graph_.buffers.size());
        for (auto& [at, node] : replacements) replace(at, std::move(node));
        for (GraphNode& node : derivation.preparations) {
            for_each_buffer(node.inputs, [&](std::size_t number) { users_[number].readers.insert(writer); });
            preparations_[writer].push_back(std::move(node));
        }
        return true;
    }

    void replace(std::size_t at, GraphNode replacement) {
        GraphNode& node = graph_.nodes[at];
        for_each_buffer(node.inputs, [&](std::size_t number) { users_[number].readers.erase(at); });
        for_each_buffer(node.outputs, [&](std::size_t number) { users_[number].writers.erase(at); });
        node = std::move(replacement);
        for_each_buffer(node.inputs, [&](std::size_t number) { users_[number].readers.insert(at); });
        for_each_buffer(node.outputs, [&](std::size_t number) { users_[number].writers.insert(at); });
    }

    Graph& graph_;
    std::int64_t least_bytes_;
    std::vector<Users> users_;
    /// By the position of the node that they follow.
    std::map<std::size_t, Nodes> preparations_;
};

}  // namespace

void recompute_saved(Graph& graph, std::int64_t least_bytes) {
    Recomputer recomputer(graph, least_bytes);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) recomputer.visit(at);
    recomputer.finish();
    remove_dead_work(graph);
}

}  // namespace tenon::internal
