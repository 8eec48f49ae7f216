#include "partition.hpp"

#include <tenon/core/error.hpp>

#include "graph_compiler.hpp"
#include "part.hpp"
#include "passes/passes.hpp"
#include "stages.hpp"

namespace tenon::internal {
namespace {

/// A graph, and what one plugin has claimed of it.
class Offer {
public:
    Offer(Graph& graph, const ConstantInputs& constants, const GraphCompiler& compiler)
        : graph_(graph),
          compiler_(compiler),
          is_constant_(find_constant(graph, constants)),
          places_(graph.nodes.size()),
          claims_(graph.nodes.size()) {
        for (std::size_t number = 0; number < is_constant_.size(); ++number)
            is_constant_[number] = is_constant_[number] && graph.buffers[number].kind == GraphBuffer::Kind::input;
        std::vector<bool> is_shown;
        for (const GraphNode& node : graph.nodes) is_shown.push_back(compiler.may_see(node));
        portable_ = make_portable(graph, is_shown, is_constant_);
        is_claimed_ = compiler.claim(portable_);
        for (std::size_t at = 0; at < portable_.nodes.size(); ++at) {
            if (is_claimed_[at] && portable_.nodes[at].origin != PortableGraph::none) note_claim(at);
        }
    }

    /// Afterwards this offer is out of date.
    void decompose_unclaimed() {
        std::vector<GraphNode> recorded = std::exchange(graph_.nodes, {}), nodes;
        for (std::size_t at = 0; at < recorded.size(); ++at) {
            graph_.nodes = {std::move(recorded[at])};
            if (!claims_[at].is_claimed) decompose(graph_);
            std::ranges::move(graph_.nodes, std::back_inserter(nodes));
        }
        graph_.nodes = std::move(nodes);
    }

    /// Likewise. It marks the constants that the plugin has taken.
    void compile_parts(const Bindings& bindings, ConstantInputs& compiled_in) {
        const std::vector<Unit> units = find_units(graph_, claims_, is_constant_);
        std::vector<const Unit*> last_readers(graph_.buffers.size(), units.data());
        for (const Unit& unit : units) {
            for (const std::size_t at : unit)
                for_each_buffer(graph_.nodes[at].inputs, [&](std::size_t number) { last_readers[number] = &unit; });
        }
        std::vector<GraphNode> nodes;
        for (const Unit& unit : units) {
            const auto is_needed = [&](const Array& home) {
                return !graph_.is_temporary(home) || last_readers[number_of(home)] > &unit;
            };
            if (claims_[unit[0]].is_claimed && add_part(cut(unit, is_needed), bindings, compiled_in, nodes)) continue;
            for (const std::size_t at : unit) nodes.push_back(std::move(graph_.nodes[at]));
        }
        graph_.nodes = std::move(nodes);
    }

private:
    void note_claim(std::size_t place) {
        const PortableGraph::Node& node = portable_.nodes[place];
        places_[node.origin] = place;
        claims_[node.origin].is_claimed = true;
        for (const ValueId input : node.inputs) {
            if (input != no_value && !can_stay_inside(input))
                claims_[node.origin].loaded.push_back(number_of(portable_.values[input].home));
        }
    }

    /// Whether it is a node's result, or claimed views lead to it from such results.
    bool can_stay_inside(ValueId value) const {
        const std::size_t producer = portable_.values[value].producer;
        if (producer == PortableGraph::none) return false;
        const PortableGraph::Node& node = portable_.nodes[producer];
        if (node.origin != PortableGraph::none) return true;
        return is_claimed_[producer] &&
               std::ranges::all_of(node.inputs, [&](ValueId input) { return can_stay_inside(input); });
    }

    /// The permutes at its ends are new, so the plugin is asked about the part once more.
    std::optional<Part> cut(const Unit& unit, const std::function<bool(const Array&)>& is_needed) {
        std::vector<std::size_t> nodes;
        for (const std::size_t at : unit) nodes.push_back(places_[at]);
        for (const bool permutes : {true, false}) {
            Part part = cut_out({portable_, is_claimed_, nodes, is_needed, permutes}, graph_);
            if (part.graph.outputs.empty()) break;
            if (std::ranges::count(compiler_.claim(part.graph), false) == 0) return part;
        }
        return std::nullopt;
    }

    bool add_part(std::optional<Part> part, const Bindings& bindings, ConstantInputs& compiled_in,
                  std::vector<GraphNode>& nodes) {
        GraphNode node = part ? compiler_.compile(part->graph, graph_, bindings) : GraphNode();
        if (node.op == nullptr) return false;
        for (const PortableGraph::Value& value : part->graph.values) {
            if (value.is_constant && !graph_.buffer_of(value.home).constant) compiled_in[number_of(value.home)] = true;
        }
        std::ranges::move(part->before, std::back_inserter(nodes));
        nodes.push_back(std::move(node));
        std::ranges::move(part->after, std::back_inserter(nodes));
        return true;
    }

    Graph& graph_;
    const GraphCompiler& compiler_;
    std::vector<bool> is_constant_;
    PortableGraph portable_;
    std::vector<bool> is_claimed_;

    /// By the nodes of `graph_`: where a claimed one is in `portable_`.
    std::vector<std::size_t> places_;
    std::vector<Claim> claims_;
};

}  // namespace

bool has_graph_compiler(const Graph& graph) {
    return !graph.nodes.empty() && !GraphCompiler::on(graph.nodes[0].device()).empty();
}

ConstantInputs partition(Graph& graph, const ConstantInputs& constants, const Bindings& bindings) {
    ConstantInputs compiled_in(constants.size());
    for (const GraphCompiler& compiler : GraphCompiler::on(graph.nodes.at(0).device())) {
        // What neither the plugin nor a kernel takes whole, the plugin may want in pieces.
        Offer(graph, constants, compiler).decompose_unclaimed();
        remove_dead_work(graph);
        named("graph", [&] { Offer(graph, constants, compiler).compile_parts(bindings, compiled_in); });
    }
    decompose(graph);
    return compiled_in;
}

}  // namespace tenon::internal
