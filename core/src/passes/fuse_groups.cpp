// Fusion beyond chains of maps. From each node a group grows along its readers. The backend is offered all of it, and
// then less and less, and what it takes becomes one node.
#include "ops/core_ops.hpp"

#include <set>

#include "footprint.hpp"
#include "group.hpp"
#include "lifetimes.hpp"
#include "node_plan.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t most_members = 12;

/// How far ahead members are looked for. Joining distant nodes would keep memory alive for long.
constexpr std::size_t reach = 48;

/// On a processor, such an op's own kernel with the maps beside it is up to twice as fast as one program.
bool fuses_as_parts(const GraphNode& node) {
    return node.op->fusion == Fusion::as_parts && !node.device().is_cpu();
}

bool suits_map_reduce(const GraphNode& node) {
    return is_map_or_reduce(node) || fuses_as_parts(node);
}

bool may_follow(const GraphNode& node) {
    return node.op->fusion == Fusion::anywhere || fuses_as_parts(node);
}

/// Whether it is a matmul or the like that leaves much of a GPU idle, so that waiting for it costs more than its work.
bool is_small_product(const GraphNode& node) {
    constexpr std::int64_t most_elements = 1 << 20;
    return node.op->fusion == Fusion::first && !node.outputs[0].device().is_cpu() &&
           node.outputs[0].numel() < most_elements;
}

/// Whether both pass once over the same elements, as the sums in a norm's gradient do.
bool are_siblings(const GraphNode& a, const GraphNode& b) {
    const auto is_streamed = [](const GraphNode& node, const Array& input) {
        return node.op == &base::reduce_op || input.numel() == node.outputs[0].numel();
    };
    if (!is_map_or_reduce(a) || !is_map_or_reduce(b)) return false;
    return std::ranges::any_of(a.inputs, [&](const Array& input) {
        return input.storage() && input.numel() > 1 && find_view(b.inputs, input) < b.inputs.size() &&
               is_streamed(a, input) && is_streamed(b, input);
    });
}

/// Takes the first map that reads `array` out of `node`, if that is a `map_each` of several.
std::optional<GraphNode> take_reader(GraphNode& node, const Array& array) {
    if (node.op != &base::map_each_op) return std::nullopt;
    const std::int64_t count = node.attributes.integer("count");
    const auto reader = std::ranges::find(node.inputs, array.storage(), &Array::storage);
    if (count < 2 || reader == node.inputs.end()) return std::nullopt;
    const std::int64_t number = (reader - node.inputs.begin()) * count / std::ssize(node.inputs);
    const auto take = [&](std::vector<Array>& operands) {
        const std::int64_t share = std::ssize(operands) / count;
        const auto start = operands.begin() + number * share;
        std::vector<Array> taken(start, start + share);
        operands.erase(start, start + share);
        return taken;
    };
    const Attributes program{{"program", node.attributes.integers("program")},
                             {"results", node.attributes.integers("results")}};
    node.attributes = program.with({"count", count - 1});
    return GraphNode{&base::map_op, program, take(node.inputs), take(node.outputs)};
}

class GroupFuser {
public:
    explicit GroupFuser(Graph& graph) : graph_(graph), reads_(graph.buffers.size()) {
        for (const GraphNode& node : graph.nodes) count_reads(node.inputs, 1);
    }

    /// Returns whether the node at `first` has become part of another.
    bool fuse_from(std::size_t first) {
        const Fusion fusion = graph_.nodes[first].op->fusion;
        if (fusion != Fusion::first && !may_follow(graph_.nodes[first])) return false;
        const std::vector<std::size_t> mixed = grow(first, Kinds::all);
        if (fuse_a_start_of(mixed)) return true;
        if (fusion == Fusion::first) return is_small_product(graph_.nodes[first]) && fuse_update(first);
        // A member that the backend does not take must not keep the later ones out.
        const std::vector<std::size_t> alike = grow(first, Kinds::like_the_first);
        return alike != mixed && fuse_a_start_of(alike);
    }

private:
    /// What suits a `map_reduce` is one kind of node, and all other ops the other.
    enum class Kinds { all, like_the_first };

    bool fuse_a_start_of(const std::vector<std::size_t>& all) {
        for (std::vector<std::size_t> members = all; members.size() > 1; members.pop_back()) {
            if (members.size() < all.size() && is_better_left(all[0], members.back(), all[members.size()])) continue;
            std::optional<GraphNode> fused = join(members);
            if (!fused || !is_taken(*fused, members)) continue;
            substitute(members, std::move(*fused));
            return true;
        }
        return false;
    }

    /// Offers the last weight's gradient with its part of the optimizer's `map_each`, which then need not wait for it.
    bool fuse_update(std::size_t first) {
        std::vector<GraphNode>& nodes = graph_.nodes;
        for (std::size_t at = first + 1; at < std::min(nodes.size(), first + reach); ++at) {
            if (nodes[at].op->fusion == Fusion::first) return false;
            GraphNode rest = nodes[at];
            std::optional<GraphNode> update = take_reader(rest, nodes[first].outputs[0]);
            if (!update) continue;
            const auto place = [&] { return nodes.begin() + static_cast<std::ptrdiff_t>(at); };
            GraphNode whole = std::exchange(nodes[at], std::move(rest));
            nodes.insert(place(), std::move(*update));
            if (grow(first, Kinds::all) == std::vector{first, at} && fuse_a_start_of({first, at})) return true;
            *nodes.erase(place()) = std::move(whole);
            return false;
        }
        return false;
    }

    /// Whether `last` is a map that widens a product for `next`, such as a norm. Fewer bytes pass if it joins that.
    bool is_better_left(std::size_t first, std::size_t last, std::size_t next) const {
        const std::vector<GraphNode>& nodes = graph_.nodes;
        return nodes[first].op->fusion == Fusion::first && nodes[last].op == &base::map_op &&
               !is_map_or_reduce(nodes[next]) &&
               size_of(nodes[last].outputs[0].dtype()) > size_of(nodes[first].outputs[0].dtype());
    }

    void count_reads(const std::vector<Array>& arrays, int change) {
        for (const Array& array : arrays) {
            if (array.storage()) reads_[number_of(array)] += change;
        }
    }

    /// The large inputs that only this map needs, and that no member makes.
    std::int64_t held_by(const GraphNode& node, const std::vector<std::size_t>& members) const {
        const auto is_last_read = [&](const Array& input) {
            return reads_[number_of(input)] == 1 && std::ranges::none_of(members, [&](std::size_t member) {
                       return share_a_buffer(graph_.nodes[member].outputs, {input});
                   });
        };
        return node.op == &base::map_op ? large_inputs_freed(graph_, node, is_last_read) : 0;
    }

    std::vector<std::size_t> grow(std::size_t first, Kinds kinds) const {
        const std::vector<GraphNode>& nodes = graph_.nodes;
        std::vector<std::size_t> members{first};
        Footprint inside;
        Footprint downstream;
        // Norms and the like that were passed over. A mere sibling is left to the one that feeds it.
        Footprint rivals;
        std::int64_t waiting = held_by(nodes[first], members);
        inside.add(nodes[first]);
        for (std::size_t at = first + 1; at < std::min(nodes.size(), first + reach) && members.size() < most_members;
             ++at) {
            const GraphNode& node = nodes[at];
            const auto is_sibling = [&](std::size_t member) { return are_siblings(nodes[member], node); };
            const bool is_related = inside.feeds(node) || (is_map_or_reduce(nodes[first]) && !rivals.feeds(node) &&
                                                           std::ranges::any_of(members, is_sibling));
            const bool is_wanted =
                may_follow(node) && (kinds == Kinds::all || suits_map_reduce(node) == suits_map_reduce(nodes[first]));
            if (is_related && is_wanted && !downstream.conflicts_with(node)) {
                members.push_back(at);
                waiting += held_by(node, members);
                inside.add(node);
            } else if (waiting > most_waiting_inputs && !may_follow(node)) {
                break;
            } else if (inside.conflicts_with(node) || downstream.conflicts_with(node)) {
                downstream.add(node);
            } else if (may_follow(node) && !suits_map_reduce(node)) {
                rivals.add(node);
            }
        }
        return members;
    }

    std::optional<GraphNode> join(const std::vector<std::size_t>& members) {
        Group group{{}, [&](const Array& output) {
                        return graph_.buffer_of(output).kind != GraphBuffer::Kind::temporary ||
                               (number_of(output) < reads_.size() && reads_[number_of(output)] > 0);
                    }};
        const auto suits = [&](std::size_t at) { return suits_map_reduce(graph_.nodes[at]); };
        const bool is_one_program = std::ranges::all_of(members, suits);
        for (const std::size_t at : members) {
            const GraphNode& node = graph_.nodes[at];
            if (!fuses_as_parts(node)) {
                group.nodes.push_back(node);
            } else if (is_one_program) {
                std::ranges::move(parts_of(graph_, node), std::back_inserter(group.nodes));
            } else {
                return std::nullopt;
            }
        }
        for (const std::size_t at : members) count_reads(graph_.nodes[at].inputs, -1);
        std::optional<GraphNode> fused = is_one_program ? as_map_reduce(std::move(group)) : as_region(std::move(group));
        for (const std::size_t at : members) count_reads(graph_.nodes[at].inputs, 1);
        return fused;
    }

    /// A member is not taken apart for another plugin than the one that would run it whole.
    bool is_taken(const GraphNode& fused, const std::vector<std::size_t>& members) const {
        const Kernel* kernel =
            Backend::on(fused.device()).candidates(fused.op->name).empty() ? nullptr : kernel_for(fused);
        return kernel != nullptr && std::ranges::all_of(members, [&](std::size_t at) {
                   const GraphNode& member = graph_.nodes[at];
                   const Kernel* own = fuses_as_parts(member) ? kernel_for(member) : nullptr;
                   return own == nullptr || own->info.plugin == kernel->info.plugin;
               });
    }

    /// The nodes between the members that no member has to follow.
    std::set<std::size_t> bystanders_of(const std::vector<std::size_t>& members) const {
        std::set<std::size_t> bystanders;
        Footprint upstream;
        for (std::size_t at = members.back(); at > members[0]; --at) {
            if (std::ranges::binary_search(members, at) || upstream.conflicts_with(graph_.nodes[at])) {
                upstream.add(graph_.nodes[at]);
            } else {
                bystanders.insert(at);
            }
        }
        return bystanders;
    }

    /// The fused node goes after all that its members need, and before all that needs them. It goes as late as it can,
    /// where it can overwrite more of its inputs. But it must then wait for their other readers, which a small product
    /// had better run beside.
    void substitute(const std::vector<std::size_t>& members, GraphNode fused) {
        std::vector<GraphNode>& nodes = graph_.nodes;
        std::vector<GraphNode> before;
        std::vector<GraphNode> after;
        const std::set<std::size_t> bystanders =
            is_small_product(nodes[members[0]]) ? bystanders_of(members) : std::set<std::size_t>();
        Footprint downstream;
        for (std::size_t at = members[0]; at <= members.back(); ++at) {
            const bool is_member = std::ranges::binary_search(members, at);
            const bool is_downstream = is_member || bystanders.contains(at) || downstream.conflicts_with(nodes[at]);
            if (is_downstream) downstream.add(nodes[at]);
            if (is_member) count_reads(nodes[at].inputs, -1);
            if (!is_member) (is_downstream ? after : before).push_back(std::move(nodes[at]));
        }
        count_reads(before.emplace_back(std::move(fused)).inputs, 1);
        std::ranges::move(after, std::back_inserter(before));
        // The gap is left at the start, where the search has been.
        const auto start = nodes.begin() + static_cast<std::ptrdiff_t>(members[0]);
        const auto stop = nodes.begin() + static_cast<std::ptrdiff_t>(members.back()) + 1;
        std::fill(start, std::ranges::move_backward(before, stop).out, GraphNode());
    }

    Graph& graph_;
    /// How many operands read each buffer.
    std::vector<int> reads_;
};

}  // namespace

void fuse_groups(Graph& graph) {
    GroupFuser fuser(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        if (graph.nodes[at].op != nullptr) fuser.fuse_from(at);
    }
    graph.drop_empty_nodes();
}

}  // namespace tenon::internal
