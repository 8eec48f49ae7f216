#include "lifetimes.hpp"

#include "node_plan.hpp"

namespace tenon::internal {

std::vector<std::size_t> workspaces_of(const Graph& graph) {
    std::vector<std::size_t> bytes;
    for (const GraphNode& node : graph.nodes) {
        const std::shared_ptr<const Plan> plan = plan_for(node);
        bytes.push_back(plan && plan->workspace() ? plan->workspace()->extent_bytes() : 0);
    }
    return bytes;
}

std::vector<Lifetime> lifetimes_of(const Graph& graph, const std::vector<std::size_t>& workspace_bytes) {
    constexpr std::size_t largest_packed = 1024;
    std::vector<Lifetime> lifetimes(graph.buffers.size());
    for (std::size_t step = 0; step < graph.nodes.size(); ++step) {
        for_each_buffer(graph.nodes[step], [&](std::size_t number) {
            const GraphBuffer& buffer = graph.buffers[number];
            if (buffer.kind == GraphBuffer::Kind::input) return;
            Lifetime& lifetime = lifetimes[number];
            if (lifetime.bytes == 0) lifetime = {buffer.stand_in->bytes(), step};
            if (lifetime.bytes <= largest_packed) lifetime.alignment = 16;
            lifetime.last = buffer.kind == GraphBuffer::Kind::output ? graph.nodes.size() : step;
        });
    }
    for (std::size_t at = 0; at < workspace_bytes.size(); ++at) lifetimes.push_back({workspace_bytes[at], at, at});
    return lifetimes;
}

}  // namespace tenon::internal
