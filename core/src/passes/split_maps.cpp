// A temporary that some maps use whole and others in slabs, as between `chunk` and `cat`, keeps them from fusing. So
// the former take the slabs as operands of their own, and each slab becomes a temporary.
#include <tenon/core/base_ops.hpp>

#include <map>
#include <set>

#include "merged_map.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

constexpr std::int64_t most_slabs = 4;
constexpr std::size_t most_maps = 8;

/// Shorter runs of elements would waste most of each access.
constexpr std::int64_t shortest_run = 8;

/// Equal slabs of a shape along one axis.
struct Cut {
    Shape shape;
    std::size_t axis;
    std::int64_t count;

    /// Of an operand that broadcasts to the shape.
    Array slab_of(const Array& operand, std::int64_t number) const {
        const std::size_t missing = shape.size() - operand.shape().size();
        if (!operand.storage() || axis < missing || operand.shape()[axis - missing] == 1) return operand;
        Shape part = operand.shape();
        part[axis - missing] /= count;
        return operand.view(part, operand.strides(), number * part[axis - missing] * operand.strides()[axis - missing]);
    }

    std::optional<std::int64_t> number_of(const Array& view, const Array& whole) const {
        for (std::int64_t number = 0; number < count; ++number) {
            if (is_same_view(view, slab_of(whole, number))) return number;
        }
        return std::nullopt;
    }
};

std::optional<Cut> cut_between(const Array& whole, const Array& slab) {
    if (slab.shape().size() != whole.shape().size()) return std::nullopt;
    const std::size_t axis = std::ranges::mismatch(whole.shape(), slab.shape()).in1 - whole.shape().begin();
    if (axis == whole.shape().size() || slab.shape()[axis] * whole.strides()[axis] < shortest_run) return std::nullopt;
    const std::int64_t count = whole.shape()[axis] / slab.shape()[axis];
    if (count < 2 || count > most_slabs || count * slab.shape()[axis] != whole.shape()[axis]) return std::nullopt;
    return Cut{whole.shape(), axis, count};
}

bool can_be_cut(const GraphNode& map, const Cut& cut) {
    return map.outputs[0].shape() == cut.shape && !is_positional(map) && !share_a_buffer(map.inputs, map.outputs);
}

/// One map that does the work of all, which have one shape and do not depend on each other.
std::optional<GraphNode> side_by_side(const std::vector<GraphNode>& maps) {
    MergedMap merged;
    for (const GraphNode& map : maps) {
        const Shape results = merged.append(map);
        for (std::size_t at = 0; at < results.size(); ++at) merged.store(map.outputs[at], results[at]);
    }
    GraphNode node = maps[0];
    return merged.replace(node) ? std::optional(node) : std::nullopt;
}

class Splitter {
public:
    explicit Splitter(Graph& graph)
        : graph_(graph), uses_(graph.buffers.size()), cuts_(graph.nodes.size()), is_taken_(graph.nodes.size()) {
        for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
            for (const auto* operands : {&graph.nodes[at].inputs, &graph.nodes[at].outputs}) {
                for (const Array& operand : *operands) {
                    if (graph.is_temporary(operand)) uses_[number_of(operand)].push_back({at, operand});
                }
            }
        }
    }

    bool has_slabs() const {
        return std::ranges::any_of(uses_, [](const std::vector<Use>& uses) { return cut_of(uses).has_value(); });
    }

    /// Where a map's result is only updated in place by another map, as gradients are summed, it becomes a temporary of
    /// its own, whatever reads the sum.
    void separate_updates() {
        for (const std::vector<Use>& uses : uses_) {
            if (uses.size() < 3 || uses[0].node == uses[1].node || uses[1].node != uses[2].node) continue;
            GraphNode &writer = graph_.nodes[uses[0].node], &updater = graph_.nodes[uses[1].node];
            const Array view = uses[0].view;
            const auto has_view = [&](const std::vector<Array>& operands) {
                return find_view(operands, view) < operands.size();
            };
            const bool is_update = writer.op == &base::map_op && updater.op == &base::map_op &&
                                   has_view(writer.outputs) && has_view(updater.inputs) && has_view(updater.outputs) &&
                                   (uses.size() == 3 || uses[3].node != uses[2].node);
            if (!is_update) continue;
            const Array own =
                graph_.add_temporary(Layout::ordered_like(view.dtype(), view.shape(), view.layout()), view.device());
            writer.outputs[find_view(writer.outputs, view)] = updater.inputs[find_view(updater.inputs, view)] = own;
        }
    }

    void choose() {
        for (std::size_t buffer = 0; buffer < uses_.size(); ++buffer) {
            if (const std::optional<Cut> cut = cut_of(uses_[buffer])) spread(buffer, *cut);
        }
    }

    void rewrite() {
        std::vector<GraphNode> nodes;
        for (std::size_t at = 0; at < graph_.nodes.size(); ++at) {
            std::vector<GraphNode> parts;
            for (std::int64_t number = 0; number < (cuts_[at] ? cuts_[at]->count : 1); ++number) {
                GraphNode& node = parts.emplace_back(graph_.nodes[at]);
                for (auto* operands : {&node.inputs, &node.outputs}) {
                    for (Array& operand : *operands)
                        operand = renamed(cuts_[at] ? cuts_[at]->slab_of(operand, number) : operand);
                }
            }
            if (const std::optional<GraphNode> all = cuts_[at] ? side_by_side(parts) : std::nullopt) parts = {*all};
            std::ranges::move(parts, std::back_inserter(nodes));
        }
        graph_.nodes = std::move(nodes);
    }

private:
    struct Use {
        std::size_t node;
        Array view;

        std::int64_t numel() const { return view.numel(); }
    };

    struct Slabs {
        Cut cut;
        Array whole;
        std::vector<Array> temporaries;
    };

    static std::optional<Cut> cut_of(const std::vector<Use>& uses) {
        if (uses.empty()) return std::nullopt;
        const auto [least, most] = std::ranges::minmax_element(uses, {}, &Use::numel);
        return cut_between(most->view, least->view);
    }

    /// The view of all of a buffer, if only maps use it, and only whole or in the cut's slabs.
    std::optional<Array> whole_of(std::size_t buffer, const Cut& cut) const {
        const std::vector<Use>& uses = uses_[buffer];
        if (uses.size() > most_maps * most_slabs || slabs_.contains(buffer)) return std::nullopt;
        const Array& whole = std::ranges::max_element(uses, {}, &Use::numel)->view;
        const auto fits = [&](const Use& use) {
            const GraphNode& node = graph_.nodes[use.node];
            if (node.op != &base::map_op || cuts_[use.node]) return false;
            if (is_same_view(use.view, whole)) return !is_taken_[use.node] && can_be_cut(node, cut);
            return cut.number_of(use.view, whole) && node.outputs[0].shape() == use.view.shape();
        };
        if (whole.shape() != cut.shape || whole.layout().may_overlap() || !std::ranges::all_of(uses, fits))
            return std::nullopt;
        return whole;
    }

    /// Cuts a buffer, the maps that use it whole, and in turn their other temporaries.
    void spread(std::size_t first, const Cut& cut) {
        std::map<std::size_t, Array> wholes;
        std::set<std::size_t> maps;
        for (std::vector<std::size_t> waiting{first}; !waiting.empty() && maps.size() <= most_maps;) {
            const std::size_t buffer = waiting.back();
            waiting.pop_back();
            const std::optional<Array> whole = uses_[buffer].empty() ? std::nullopt : whole_of(buffer, cut);
            if (!whole || !wholes.emplace(buffer, *whole).second) continue;
            for (const Use& use : uses_[buffer]) {
                if (is_same_view(use.view, *whole) && maps.insert(use.node).second)
                    for_each_buffer(graph_.nodes[use.node], [&](std::size_t other) { waiting.push_back(other); });
            }
        }
        if (maps.size() > most_maps) return;
        for (const std::size_t map : maps) cuts_[map] = cut;
        for (const auto& [buffer, whole] : wholes) {
            for (const Use& use : uses_[buffer]) is_taken_[use.node] = true;
            const LayoutPtr layout = Layout::ordered_like(whole.dtype(), cut.slab_of(whole, 0).shape(), whole.layout());
            Slabs& slabs = slabs_.emplace(buffer, Slabs{cut, whole, {}}).first->second;
            while (std::ssize(slabs.temporaries) < cut.count)
                slabs.temporaries.push_back(graph_.add_temporary(layout, whole.device()));
        }
    }

    Array renamed(const Array& operand) const {
        const auto found = operand.storage() ? slabs_.find(number_of(operand)) : slabs_.end();
        if (found == slabs_.end()) return operand;
        const Slabs& slabs = found->second;
        return slabs.temporaries[slabs.cut.number_of(operand, slabs.whole).value()];
    }

    Graph& graph_;
    /// By buffer, for temporaries.
    std::vector<std::vector<Use>> uses_;
    /// By node: how it is cut, and whether it uses a buffer that is.
    std::vector<std::optional<Cut>> cuts_;
    std::vector<bool> is_taken_;
    std::map<std::size_t, Slabs> slabs_;
};

}  // namespace

void split_maps(Graph& graph) {
    Splitter survey(graph);
    if (!survey.has_slabs()) return;
    survey.separate_updates();
    Splitter splitter(graph);
    splitter.choose();
    splitter.rewrite();
    fuse_maps(graph);
}

}  // namespace tenon::internal
