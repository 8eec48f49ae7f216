// The pass that moves nodes past the moment at which most memory is in use.
#include <algorithm>

#include "passes/lifetimes.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {
namespace {

constexpr int most_moves = 32;
/// A move orders work that could have run side by side, so it has to free at least this part of the peak.
constexpr std::size_t least_share = 100;

/// The first later node that must stay after this one, or the number of nodes.
std::size_t first_follower(const Graph& graph, std::size_t step) {
    const auto follows = [&](const GraphNode& later) { return are_ordered(graph.nodes[step], later); };
    return std::find_if(graph.nodes.begin() + step + 1, graph.nodes.end(), follows) - graph.nodes.begin();
}

class Schedule {
public:
    explicit Schedule(Graph& graph) : graph_(graph), workspace_bytes_(workspaces_of(graph)) {}

    /// Returns false if no move helps.
    bool lower_peak() {
        const std::vector<Lifetime> lifetimes = lifetimes_of(graph_, workspace_bytes_);
        const Peak peak = peak_of(lifetimes);
        std::vector<std::pair<std::int64_t, std::size_t>> candidates;
        for (std::size_t step = 0; step < std::min(peak.step, graph_.nodes.size()); ++step) {
            const std::int64_t gain = gain_of(step, peak.step, lifetimes);
            if (gain > 0 && gain >= peak.bytes / least_share) candidates.emplace_back(gain, step);
        }
        std::ranges::sort(candidates, std::greater());
        for (const auto& [gain, step] : candidates) {
            const std::size_t place = first_follower(graph_, step) - 1;
            if (place < peak.step || graph_.nodes[step].op->is_collective) continue;
            rotate(step, step + 1, place + 1);
            if (peak_of(lifetimes_of(graph_, workspace_bytes_)).bytes < peak.bytes) return true;
            rotate(step, place, place + 1);
        }
        return false;
    }

private:
    /// The bytes that are no longer in use at `peak` if the node runs after it.
    std::int64_t gain_of(std::size_t step, std::size_t peak, const std::vector<Lifetime>& lifetimes) const {
        std::int64_t gain = 0;
        const GraphNode& node = graph_.nodes[step];
        for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
            for (const Array& array : *operands) {
                if (!array.storage()) continue;
                const Lifetime& lifetime = lifetimes[number_of(array)];
                const auto bytes = static_cast<std::int64_t>(lifetime.bytes);
                if (lifetime.first == step && lifetime.last >= peak) gain += bytes;
                if (lifetime.first < step && lifetime.last < peak) gain -= bytes;
            }
        }
        return gain;
    }

    void rotate(std::size_t first, std::size_t middle, std::size_t stop) {
        const auto turn = [&](auto& all) { std::rotate(&all[first], all.data() + middle, all.data() + stop); };
        turn(graph_.nodes);
        turn(workspace_bytes_);
    }

    Graph& graph_;
    std::vector<std::size_t> workspace_bytes_;
};

}  // namespace

void postpone_large_results(Graph& graph) {
    Schedule schedule(graph);
    for (int move = 0; move < most_moves && schedule.lower_peak(); ++move) continue;
}

}  // namespace tenon::internal
