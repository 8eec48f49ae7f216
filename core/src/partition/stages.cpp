// Each node gets a stage, an odd one if it is claimed. No node depends on a later stage, so whatever is connected
// within an odd one can run as a whole.
#include "stages.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace tenon::internal {
namespace {

constexpr std::size_t none = SIZE_MAX;

/// `later` comes at least `distance` stages after `earlier`.
struct Edge {
    std::size_t earlier;
    std::size_t later;
    std::size_t distance;
};

/// In the order of their later nodes.
std::vector<Edge> find_edges(const Graph& graph, const std::vector<Claim>& claims) {
    std::vector<Edge> edges;
    std::vector<std::size_t> writers(graph.buffers.size(), none);
    std::vector<std::vector<std::size_t>> readers(graph.buffers.size());
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        const Claim& claim = claims[at];
        const auto follow = [&](std::size_t earlier, bool is_loaded) {
            if (earlier == none || earlier == at) return;
            const bool changes_sides = claims[earlier].is_claimed != claim.is_claimed;
            edges.push_back({earlier, at, changes_sides ? 1U : is_loaded ? 2U : 0U});
        };
        for_each_buffer(graph.nodes[at].inputs, [&](std::size_t number) {
            follow(writers[number], std::ranges::count(claim.loaded, number) > 0);
            readers[number].push_back(at);
        });
        for_each_buffer(graph.nodes[at].outputs, [&](std::size_t number) {
            for (const std::size_t reader : std::exchange(readers[number], {})) follow(reader, false);
            follow(std::exchange(writers[number], at), false);
        });
        // A kernel may use an opaque input as scratch space.
        for (const Array& input : graph.nodes[at].inputs) {
            if (input.storage() && input.layout().writer() != nullptr) writers[number_of(input)] = at;
        }
    }
    return edges;
}

/// As early as possible, and then claimed nodes as late as their readers allow: work on weights alone thus joins the
/// part that uses it.
std::vector<std::size_t> find_stages(const Graph& graph, const std::vector<Claim>& claims) {
    const std::vector<Edge> edges = find_edges(graph, claims);
    std::vector<std::size_t> stages, latest(claims.size(), none);
    for (const Claim& claim : claims) stages.push_back(claim.is_claimed ? 1 : 0);
    for (const Edge& edge : edges)
        stages[edge.later] = std::max(stages[edge.later], stages[edge.earlier] + edge.distance);
    auto edge = edges.rbegin();
    for (std::size_t at = claims.size(); at-- > 0;) {
        if (claims[at].is_claimed && latest[at] != none) stages[at] = latest[at];
        for (; edge != edges.rend() && edge->later == at; ++edge)
            latest[edge->earlier] = std::min(latest[edge->earlier], stages[at] - edge->distance);
    }
    return stages;
}

}  // namespace

std::vector<Unit> find_units(const Graph& graph, const std::vector<Claim>& claims,
                             const std::vector<bool>& is_constant) {
    const std::vector<std::size_t> stages = find_stages(graph, claims);
    std::vector<std::size_t> leaders(claims.size());
    std::iota(leaders.begin(), leaders.end(), 0);
    const auto leader_of = [&](std::size_t at) {
        while (leaders[at] != at) at = leaders[at] = leaders[leaders[at]];
        return at;
    };
    std::map<std::pair<std::size_t, std::size_t>, std::size_t> first_users;
    for (std::size_t at = 0; at < claims.size(); ++at) {
        for_each_buffer(graph.nodes[at], [&](std::size_t number) {
            if (!claims[at].is_claimed || is_constant[number]) return;
            const std::size_t theirs = leader_of(first_users.try_emplace({stages[at], number}, at).first->second);
            const std::size_t ours = leader_of(at);
            leaders[std::max(ours, theirs)] = std::min(ours, theirs);
        });
    }
    std::map<std::pair<std::size_t, std::size_t>, Unit> by_place;
    for (std::size_t at = 0; at < claims.size(); ++at) by_place[{stages[at], leader_of(at)}].push_back(at);
    std::vector<Unit> units;
    for (auto& [place, unit] : by_place) units.push_back(std::move(unit));
    return units;
}

}  // namespace tenon::internal
