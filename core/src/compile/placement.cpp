#include "placement.hpp"

#include <algorithm>
#include <functional>

namespace tenon::internal {
namespace {

/// A small output is at most this part of the peak.
constexpr std::size_t small_share = 4096;

/// More outputs than this that are made after the peak are gradients. Programs seldom keep those, and apart from the
/// arena even small ones would add up to a higher peak.
constexpr std::size_t most_late_results = 16;

/// A step that is given another's memory has to wait for it, so a small buffer rests for a few steps if it can.
std::optional<ArenaLayout> plan_for_branches(std::vector<Lifetime> lifetimes, std::size_t end,
                                             std::size_t ample_bytes) {
    constexpr std::size_t largest_rested = 4 << 20;
    constexpr std::size_t rest = 2;
    for (Lifetime& each : lifetimes) {
        if (each.bytes <= largest_rested) each.last = std::min(each.last + rest, end);
    }
    if (peak_of(lifetimes).bytes > ample_bytes) return std::nullopt;
    ArenaLayout layout = plan_arena(lifetimes);
    if (layout.bytes > ample_bytes) return std::nullopt;
    return layout;
}

}  // namespace

Placement::Placement(const Graph& graph, std::vector<Lifetime> lifetimes, const std::vector<bool>& may_share,
                     std::size_t ample_bytes)
    : graph_(&graph), lifetimes_(lifetimes), places_(lifetimes.size()) {
    const std::size_t peak_step = peak_of(lifetimes).step;
    std::vector<std::size_t> outputs, large;
    for (std::size_t number = 0; number < graph.buffers.size(); ++number) {
        if (graph.buffers[number].kind == GraphBuffer::Kind::output && lifetimes[number].bytes > 0)
            outputs.push_back(number);
    }
    const auto is_late = [&](std::size_t number) { return lifetimes_[number].first > peak_step; };
    const bool has_gradients = static_cast<std::size_t>(std::ranges::count_if(outputs, is_late)) > most_late_results;
    std::size_t large_bytes = 0, other_bytes = 0;
    for (const std::size_t number : outputs) {
        const std::size_t bytes = std::exchange(lifetimes[number], {}).bytes;
        const std::size_t most_small = has_gradients && is_late(number) ? sizeof(double) : ample_bytes / small_share;
        const bool is_large = may_share[number] && bytes > most_small;
        (is_large ? large_bytes : other_bytes) += bytes;
        if (is_large) large.push_back(number);
        if (may_share[number] && !is_large) append(small_outputs, number);
    }
    ample_bytes -= std::min(ample_bytes, other_bytes);

    const std::size_t end = graph.nodes.size();
    std::optional<ArenaLayout> layout =
        plan_for_branches(lifetimes, end, ample_bytes - std::min(ample_bytes, large_bytes));
    if (layout) {
        for (const std::size_t number : large) append(large_outputs, number);
    } else {
        for (const std::size_t number : large) lifetimes[number] = lifetimes_[number];
        if (!large.empty()) layout = plan_for_branches(lifetimes, end, ample_bytes);
        if (!layout) layout = plan_arena(lifetimes);
    }
    bytes_[arena] = layout->bytes;
    for (std::size_t at = 0; at < lifetimes.size(); ++at) {
        if (lifetimes[at].bytes > 0) places_[at] = {arena, layout->offsets[at]};
    }
}

void Placement::append(Block block, std::size_t number) {
    const Lifetime& lifetime = lifetimes_[number];
    places_[number] = {block, (bytes_[block] + lifetime.alignment - 1) / lifetime.alignment * lifetime.alignment};
    bytes_[block] = places_[number].offset + lifetime.bytes;
}

std::vector<Placement::Access> Placement::accesses_of(std::size_t step) const {
    constexpr std::size_t arena_space = SIZE_MAX;
    std::vector<Access> accesses;
    const GraphNode& node = graph_->nodes[step];
    for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
        for (const Array& array : *operands) {
            if (!array.storage()) continue;
            const Place& place = places_[number_of(array)];
            const std::size_t start = place.offset + array.offset();
            // A kernel may use an opaque input as scratch space.
            accesses.push_back({place.block == arena ? arena_space : number_of(array), start,
                                start + array.layout().extent_bytes(),
                                operands == &node.outputs || array.layout().writer() != nullptr});
        }
    }
    const std::size_t start = of_workspace(step).offset, bytes = lifetimes_[graph_->buffers.size() + step].bytes;
    if (bytes > 0) accesses.push_back({arena_space, start, start + bytes, true});
    return accesses;
}

bool Placement::conflict(const std::vector<Access>& first, const std::vector<Access>& second) {
    return std::ranges::any_of(first, [&](const Access& a) {
        return std::ranges::any_of(second, [&](const Access& b) {
            return a.space == b.space && a.start < b.stop && b.start < a.stop && (a.is_write || b.is_write);
        });
    });
}

std::vector<std::vector<std::int32_t>> Placement::find_waits(std::size_t first, std::size_t stop) const {
    std::vector<std::vector<Access>> accesses;
    std::vector<std::vector<std::int32_t>> waits(stop - first);
    std::vector<std::vector<char>> follows;
    for (std::size_t at = 0; at < waits.size(); ++at) {
        accesses.push_back(accesses_of(first + at));
        std::vector<char>& is_after = follows.emplace_back(at);
        for (std::size_t earlier = at; earlier-- > 0;) {
            if (is_after[earlier] != 0 || !conflict(accesses[earlier], accesses[at])) continue;
            waits[at].push_back(static_cast<std::int32_t>(earlier));
            is_after[earlier] = 1;
            std::ranges::transform(follows[earlier], is_after, is_after.begin(), std::bit_or<char>());
        }
    }
    return waits;
}

std::size_t Placement::first_to_wait_for(std::size_t step) const {
    const std::vector<Access> own = accesses_of(step);
    std::size_t later = step + 1;
    while (later < graph_->nodes.size() &&
           (graph_->nodes[later].op->is_collective || !conflict(own, accesses_of(later))))
        ++later;
    return later;
}

}  // namespace tenon::internal
