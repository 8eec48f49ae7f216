// The pass that trades a little time for memory, where other passes have done the opposite.
#include <algorithm>
#include <optional>

#include "backends/device_state.hpp"
#include "passes/lifetimes.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {
namespace {

constexpr int most_repeats = 4;
/// Alignment alone can cost an arena this much.
constexpr std::size_t least_excess = 4096;
/// A result has to be at least this part of the limit to be worth a launch.
constexpr std::size_t least_recomputed_share = 500;
/// A node that writes this many times what it reads takes little longer than that write.
constexpr std::size_t least_growth = 8;

/// Running a node again just before another.
struct Repeat {
    std::size_t node;
    std::size_t place;
    std::size_t bytes;
};

/// Nothing unless the node is cheap, and its result waits unused across `peak`.
std::optional<Repeat> repeat_of(const Graph& graph, std::size_t step, std::size_t peak) {
    const GraphNode& node = graph.nodes[step];
    if (node.outputs.size() != 1 || node.op->is_collective) return std::nullopt;
    const Array& result = node.outputs[0];
    if (!graph.is_temporary(result)) return std::nullopt;
    std::size_t read = 0;
    for (const Array& input : node.inputs) read += input.storage() ? input.storage()->bytes() : 0;
    if (read * least_growth > result.storage()->bytes()) return std::nullopt;

    const auto writes = [&](const GraphNode& other) { return holds(other.outputs, result); };
    const auto reads = [&](const GraphNode& other) { return holds(other.inputs, result); };
    const auto at = [&](std::size_t position) { return graph.nodes.begin() + static_cast<std::ptrdiff_t>(position); };
    const auto next = std::find_if(at(peak), graph.nodes.end(), reads);
    if (next == at(peak) || next == graph.nodes.end() || std::none_of(at(step), at(peak), reads) ||
        std::ranges::count_if(graph.nodes, writes) != 1) {
        return std::nullopt;
    }
    const GraphNode inputs_alone{.inputs = node.inputs};
    const auto changes_an_input = [&](const GraphNode& other) { return are_ordered(inputs_alone, other); };
    if (std::any_of(at(step), next, changes_an_input)) return std::nullopt;
    return Repeat{step, static_cast<std::size_t>(next - graph.nodes.begin()), result.storage()->bytes()};
}

void insert(Graph& graph, const Repeat& repeat) {
    GraphNode copy = graph.nodes[repeat.node];
    const Storage& first = *copy.outputs[0].storage();
    const Array second =
        graph.add_temporary(Layout::contiguous(DType::u8, static_cast<std::int64_t>(first.bytes())), first.device());
    const Replacements replacements{{&first, second.storage()}};
    replace_storages(replacements, copy.outputs);
    for (std::size_t at = repeat.place; at < graph.nodes.size(); ++at)
        replace_storages(replacements, graph.nodes[at].inputs);
    graph.nodes.insert(graph.nodes.begin() + static_cast<std::ptrdiff_t>(repeat.place), std::move(copy));
}

}  // namespace

void recompute_beyond(Graph& graph, std::size_t limit) {
    for (int count = 0; count < most_repeats; ++count) {
        const std::vector<Lifetime> lifetimes = lifetimes_of(graph, workspaces_of(graph));
        const Peak peak = peak_of(lifetimes);
        if (peak.step >= graph.nodes.size()) return;
        const bool has_arena = graph.nodes[0].device().state().capture_extension() != nullptr;
        const std::size_t bytes = has_arena ? plan_arena(lifetimes).bytes : peak.bytes;
        if (bytes <= limit + least_excess) return;
        // The smallest that is enough, or else the largest.
        const auto rank = [&](const Repeat& repeat) {
            const std::size_t excess = bytes - limit;
            return repeat.bytes >= excess ? std::pair(0, repeat.bytes) : std::pair(1, excess - repeat.bytes);
        };
        std::optional<Repeat> best;
        for (std::size_t step = 0; step < peak.step; ++step) {
            const Array& result = graph.nodes[step].outputs[0];
            const Lifetime lifetime = result.storage() ? lifetimes[number_of(result)] : Lifetime();
            if (lifetime.last <= peak.step || lifetime.bytes <= limit / least_recomputed_share) continue;
            const std::optional<Repeat> repeat = repeat_of(graph, step, peak.step);
            if (repeat && (!best || rank(*repeat) < rank(*best))) best = repeat;
        }
        if (!best) return;
        std::vector<GraphNode> before = graph.nodes;
        insert(graph, *best);
        if (peak_of(lifetimes_of(graph, workspaces_of(graph))).bytes < peak.bytes) continue;
        graph.nodes = std::move(before);
        return;
    }
}

}  // namespace tenon::internal
