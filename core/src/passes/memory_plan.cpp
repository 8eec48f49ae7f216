#include "memory_plan.hpp"

#include <tenon/core/base_ops.hpp>

#include <optional>

#include "backends/device_state.hpp"

namespace tenon::internal {
namespace {

/// Each buffer's size, and the first and last node that use it. Results are used after the last node.
std::vector<Lifetime> lifetimes_of(const Graph& graph) {
    std::vector<Lifetime> lifetimes(graph.buffers.size());
    const auto use = [&](const std::vector<Array>& arrays, std::size_t step) {
        for (const Array& array : arrays) {
            if (!array.storage()) continue;
            Lifetime& lifetime = lifetimes[graph.number_of(array)];
            lifetime = {array.storage()->bytes(), lifetime.bytes == 0 ? step : lifetime.first, step};
        }
    };
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        use(graph.nodes[at].inputs, at);
        use(graph.nodes[at].outputs, at);
    }
    use(graph.results, graph.nodes.size());
    return lifetimes;
}

bool fills_its_buffer(const Array& array) {
    return array.layout().is_dense() && array.layout().extent_bytes() == array.storage()->bytes();
}

bool is_temporary(const Graph& graph, const Array& array) {
    return array.storage() && graph.buffer_of(array).kind == GraphBuffer::Kind::temporary;
}

/// Whether the node's op and its kernel allow an output in the very place of an input.
bool can_overwrite(const GraphNode& node, std::size_t output, std::size_t input) {
    const Array& read = node.inputs[input];
    const Array& written = node.outputs[output];
    const auto is_there = [&](const Array& other) { return other.storage() == read.storage(); };
    if (read.dtype() != written.dtype() || !read.layout().addresses_like(written.layout()) ||
        std::ranges::any_of(node.outputs, is_there)) {
        return false;
    }
    GraphNode changed = node;
    changed.outputs[output] = Array(read.storage(), written.layout_ptr(), 0);
    const Kernel* kernel = kernel_for(changed);
    return kernel != nullptr && (node.op == &base::map_op || kernel == kernel_for(node));
}

struct Access {
    std::size_t space;
    std::size_t start;
    std::size_t stop;
    bool is_write;

    bool conflicts_with(const Access& other) const {
        return space == other.space && start < other.stop && other.start < stop && (is_write || other.is_write);
    }
};

std::vector<Access> accesses_of(const Graph& graph, const ArenaLayout& arena, std::size_t step,
                                std::size_t workspace_bytes) {
    constexpr std::size_t arena_space = SIZE_MAX;
    std::vector<Access> accesses;
    const GraphNode& node = graph.nodes[step];
    for (const std::vector<Array>* operands : {&node.inputs, &node.outputs}) {
        for (const Array& array : *operands) {
            if (!array.storage()) continue;
            const GraphBuffer& buffer = graph.buffer_of(array);
            const bool is_write = operands == &node.outputs || array.layout().writer() != nullptr;
            const std::size_t start = arena.offsets[graph.number_of(array)] + array.offset();
            // Borrowed buffers may overlap anywhere.
            accesses.push_back(buffer.stand_in->is_borrowed()
                                   ? Access{buffer.region, 0, SIZE_MAX, is_write}
                                   : Access{is_in_arena(buffer) ? arena_space : buffer.region, start,
                                            start + array.layout().extent_bytes(), is_write});
        }
    }
    const std::size_t workspace = arena.offsets[graph.buffers.size() + step];
    if (workspace_bytes > 0) accesses.push_back({arena_space, workspace, workspace + workspace_bytes, true});
    return accesses;
}

/// A step that is given another's memory has to wait for it, so a small buffer rests for a few steps if it can.
std::optional<ArenaLayout> plan_for_branches(std::vector<Lifetime> lifetimes, std::size_t end,
                                             std::size_t ample_bytes) {
    constexpr std::size_t largest_rested = 4 << 20;
    constexpr std::size_t rest = 2;
    for (Lifetime& each : lifetimes) {
        if (each.bytes <= largest_rested) each.last = std::min(each.last + rest, end);
    }
    ArenaLayout layout = plan_arena(lifetimes);
    if (layout.bytes > ample_bytes) return std::nullopt;
    return layout;
}

/// Threads share out a buffer in order, so in the place of one of its own size each finds its part in its own cache.
/// Anywhere else, other cores have to give up the lines first. The largest buffers are the last to lose that benefit.
std::optional<ArenaLayout> plan_for_threads(const std::vector<Lifetime>& lifetimes, std::size_t ample_bytes) {
    constexpr std::size_t least_shared_out = 256 << 10;
    constexpr std::size_t most_cached = 64 << 20;
    if (peak_of(lifetimes).bytes > std::min(most_cached, ample_bytes)) return std::nullopt;
    const std::size_t largest = std::ranges::max(lifetimes, {}, &Lifetime::bytes).bytes;
    for (std::size_t least_apart = least_shared_out; least_apart <= largest / 2; least_apart *= 2) {
        ArenaLayout layout = plan_arena_by_size(lifetimes, least_apart);
        if (layout.bytes <= ample_bytes) return layout;
    }
    return std::nullopt;
}

}  // namespace

void reuse_inputs(Graph& graph) {
    const std::vector<Lifetime> lifetimes = lifetimes_of(graph);
    const auto is_whole_temporary = [&](const Array& array) {
        return is_temporary(graph, array) && fills_its_buffer(array);
    };
    Replacements replacements;
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        GraphNode& node = graph.nodes[at];
        // Its own copy, so that the lifetimes still name its buffers.
        const GraphNode recorded = node;
        replace_storages(replacements, node.inputs);
        replace_storages(replacements, node.outputs);
        if (node.op->may_alias == nullptr) continue;
        for (std::size_t output = 0; output < node.outputs.size(); ++output) {
            const Array& written = recorded.outputs[output];
            if (!is_whole_temporary(written) || lifetimes[graph.number_of(written)].first != at) continue;
            for (std::size_t input = 0; input < node.inputs.size(); ++input) {
                const Array& read = recorded.inputs[input];
                if (!is_whole_temporary(read) || lifetimes[graph.number_of(read)].last != at ||
                    !can_overwrite(node, output, input)) {
                    continue;
                }
                replacements[written.storage().get()] = node.inputs[input].storage();
                replace_storages(replacements, node.outputs);
                break;
            }
        }
    }
    replace_storages(replacements, graph.results);
}

void hand_out_results(Graph& graph) {
    for (const Array& result : graph.results) {
        if (!is_temporary(graph, result) || !result.device().is_cpu() || result.numel() == 0) continue;
        graph.buffers[graph.number_of(result)].is_handed_out =
            fills_its_buffer(result) && std::ranges::count(graph.results, result.storage(), &Array::storage) == 1;
    }
}

std::vector<Lifetime> arena_lifetimes(const Graph& graph, const std::vector<std::size_t>& workspace_bytes) {
    constexpr std::size_t largest_packed = 1024;
    const std::size_t end = graph.nodes.size();
    std::vector<Lifetime> lifetimes = lifetimes_of(graph);
    for (std::size_t number = 0; number < graph.buffers.size(); ++number) {
        const GraphBuffer& buffer = graph.buffers[number];
        Lifetime& lifetime = lifetimes[number];
        if (buffer.is_kept_in_arena)
            lifetime = {buffer.stand_in->bytes(), lifetime.bytes > 0 ? lifetime.first : end, end};
        if (!is_in_arena(buffer)) lifetime = {};
        if (lifetime.bytes <= largest_packed) lifetime.alignment = 16;
    }
    for (std::size_t at = 0; at < workspace_bytes.size(); ++at) lifetimes.push_back({workspace_bytes[at], at, at});
    return lifetimes;
}

std::vector<std::size_t> workspaces_of(const Graph& graph) {
    std::vector<std::size_t> bytes;
    for (const GraphNode& node : graph.nodes) {
        const std::shared_ptr<const Plan> plan = plan_for(node);
        bytes.push_back(plan && plan->workspace() ? plan->workspace()->extent_bytes() : 0);
    }
    return bytes;
}

std::size_t peak_bytes(const Graph& graph) {
    return peak_of(arena_lifetimes(graph, {})).bytes;
}

ArenaLayout plan_memory(const Graph& graph, const std::vector<std::size_t>& workspace_bytes, std::size_t ample_bytes) {
    const std::vector<Lifetime> lifetimes = arena_lifetimes(graph, workspace_bytes);
    std::optional<ArenaLayout> roomy;
    if (!graph.buffers.empty() && !graph.nodes.empty()) {
        const Device device = graph.buffers[0].stand_in->device();
        for (const GraphBuffer& buffer : graph.buffers) {
            if (buffer.is_handed_out) ample_bytes -= std::min(ample_bytes, buffer.stand_in->bytes());
        }
        if (device.state().capture_extension() != nullptr) {
            roomy = plan_for_branches(lifetimes, graph.nodes.size(), ample_bytes);
        } else if (device.is_cpu() && graph.nodes[0].dispatch.thread_count > 1) {
            roomy = plan_for_threads(lifetimes, ample_bytes);
        }
    }
    return roomy ? *roomy : plan_arena(lifetimes);
}

std::vector<std::vector<std::int32_t>> find_waits(const Graph& graph, const ArenaLayout& arena,
                                                  const std::vector<std::size_t>& workspace_bytes, std::size_t first,
                                                  std::size_t stop) {
    const std::size_t count = stop - first;
    std::vector<std::vector<Access>> accesses;
    std::vector<std::vector<std::int32_t>> waits(count);
    std::vector<std::vector<char>> follows;
    for (std::size_t at = 0; at < count; ++at) {
        const std::vector<Access>& own =
            accesses.emplace_back(accesses_of(graph, arena, first + at, workspace_bytes[first + at]));
        const auto conflicts = [&](const Access& other) {
            return std::ranges::any_of(own, [&](const Access& access) { return access.conflicts_with(other); });
        };
        std::vector<char>& is_after = follows.emplace_back(at);
        for (std::size_t earlier = at; earlier-- > 0;) {
            if (is_after[earlier] != 0 || std::ranges::none_of(accesses[earlier], conflicts)) continue;
            waits[at].push_back(static_cast<std::int32_t>(earlier));
            is_after[earlier] = 1;
            std::ranges::transform(follows[earlier], is_after, is_after.begin(), std::bit_or<char>());
        }
    }
    return waits;
}

}  // namespace tenon::internal
