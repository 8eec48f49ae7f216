// The pass that makes one `map_each` of many small maps with one program: the casts of a model's weights and of their
// gradients, or the counters of its norms. Each would otherwise cost a launch.
#include "ops/core_ops.hpp"

#include <algorithm>
#include <functional>
#include <iterator>
#include <list>

#include "footprint.hpp"
#include "lifetimes.hpp"
#include "node_plan.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

/// Fewer maps do better on branches of their own, and larger ones hardly notice their launch.
constexpr std::size_t fewest_maps = 8;
constexpr std::int64_t most_elements = 1 << 22;

constexpr std::size_t most_open_batches = 32;

/// A result that is at most this part of the peak may wait.
constexpr std::size_t least_noticed_share = 100'000;

/// Nodes by position, in the order in which a sweep met them. They all move to the last one's place.
using Batch = std::vector<std::size_t>;

/// Whether the node at a position may join a batch, which is empty if the node would be its first.
using Admits = std::function<bool(std::size_t, const Batch&)>;

/// Replaces the batch by one node if it is large enough and the backend takes that.
void merge_batch(Graph& graph, const Batch& batch) {
    if (batch.size() < fewest_maps) return;
    const GraphNode& last = graph.nodes[batch.back()];
    GraphNode merged{&base::map_each_op, last.attributes.with({"count", batch.size()}), {}, {}};
    for (const std::size_t at : batch) {
        std::ranges::copy(graph.nodes[at].inputs, std::back_inserter(merged.inputs));
        std::ranges::copy(graph.nodes[at].outputs, std::back_inserter(merged.outputs));
    }
    if (kernel_for(merged) == nullptr) return;
    for (const std::size_t at : batch) graph.nodes[at] = GraphNode();
    graph.nodes[batch.back()] = std::move(merged);
}

/// Whether a map streams through operands that are laid out alike, as `map_each` wants them.
bool is_small_flat_map(const GraphNode& node) {
    if (node.op != &base::map_op || node.outputs[0].numel() > most_elements) return false;
    const Layout& first = node.outputs[0].layout();
    const auto is_flat = [&](const Array& array) { return array.numel() == 1 || array.layout().addresses_like(first); };
    return first.is_dense() && std::ranges::all_of(node.inputs, is_flat) && std::ranges::all_of(node.outputs, is_flat);
}

/// Carries maps along, forwards or backwards, until a node is in the way.
void sweep(Graph& graph, bool goes_forwards, const Admits& admits) {
    std::vector<GraphNode>& nodes = graph.nodes;
    struct Open {
        Batch batch;
        Footprint footprint;
    };
    std::list<Open> open;
    for (std::size_t turn = 0; turn < nodes.size(); ++turn) {
        const std::size_t at = goes_forwards ? turn : nodes.size() - 1 - turn;
        const GraphNode& node = nodes[at];
        const auto smallest = std::ranges::min_element(open, {}, [](const Open& each) { return each.batch.size(); });
        const Open* surplus = open.size() > most_open_batches ? &*smallest : nullptr;
        open.remove_if([&](const Open& each) {
            const bool is_closed = &each == surplus || each.footprint.conflicts_with(node);
            if (is_closed) merge_batch(graph, each.batch);
            return is_closed;
        });
        if (!is_small_flat_map(node) || !admits(at, {})) continue;
        const auto alike = std::ranges::find_if(open, [&](const Open& each) {
            return nodes[each.batch[0]].attributes == node.attributes && admits(at, each.batch);
        });
        Open& joined = alike != open.end() ? *alike : open.emplace_back();
        joined.batch.push_back(at);
        joined.footprint.add(node);
    }
    for (const Open& each : open) merge_batch(graph, each.batch);
    graph.drop_empty_nodes();
}

}  // namespace

void gather_maps(Graph& graph) {
    std::vector<Lifetime> lifetimes = lifetimes_of(graph);
    const auto lifetime_of = [&](const Array& array) {
        return array.storage() ? lifetimes[number_of(array)] : Lifetime();
    };

    // A map may run later if that frees as much memory as it holds on to.
    sweep(graph, true, [&](std::size_t at, const Batch&) {
        std::size_t held = 0;
        std::size_t freed = 0;
        for (const Array& input : graph.nodes[at].inputs) held += lifetime_of(input).bytes;
        for (const Array& output : graph.nodes[at].outputs)
            freed += lifetime_of(output).first == at ? lifetime_of(output).bytes : 0;
        return held <= freed;
    });

    // It may run earlier if its results would all be alive together anyway, or are as small as a bias.
    lifetimes = lifetimes_of(graph);
    const std::size_t negligible_bytes = peak_of(lifetimes).bytes / least_noticed_share;
    sweep(graph, false, [&](std::size_t at, const Batch& batch) {
        const auto outlives = [&](const Array& output) {
            return lifetime_of(output).last > batch[0] || lifetime_of(output).bytes <= negligible_bytes;
        };
        return batch.empty() || std::ranges::all_of(graph.nodes[at].outputs, outlives);
    });
}

}  // namespace tenon::internal
