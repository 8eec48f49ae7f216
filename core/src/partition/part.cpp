#include "part.hpp"

#include <tenon/core/base_ops.hpp>

#include <map>

#include "array/axis_order.hpp"
#include "views.hpp"

namespace tenon::internal {
namespace {

GraphNode copy_node(const Array& source, const Array& target) {
    const Shape program{int{TENON_OP_INPUT}, static_cast<int>(compute_type(source.dtype())), 0, 0, 0};
    return {&base::map_op, {{"program", program}, {"results", 0}}, {source}, {target}};
}

class Cutter {
public:
    Cutter(const PartRequest& request, Graph& graph) : request_(request), whole_(request.whole), graph_(graph) {}

    Part cut() {
        std::vector<ValueId> written;
        for (const std::size_t at : request_.nodes) {
            add_node(whole_.nodes[at]);
            for (const ValueId output : whole_.nodes[at].outputs) {
                if (output != no_value && request_.is_needed(whole_.values[output].home)) written.push_back(output);
            }
        }
        drop_overwritten(written);
        for (const ValueId input : part_.graph.inputs) ++uses_[number_of(part_.graph.values[input].home)];
        for (const ValueId output : written) ++uses_[number_of(whole_.values[output].home)];
        for (const ValueId output : written) add_output(own_.at(output));
        return std::move(part_);
    }

private:
    void add_node(PortableGraph::Node node) {
        const std::vector<ValueId> outputs = node.outputs;
        std::vector<Array> homes;
        for (const ValueId output : outputs) homes.push_back(output != no_value ? whole_.values[output].home : Array());
        for (ValueId& input : node.inputs) input = input != no_value ? obtain(input) : no_value;
        const PortableGraph::Node& added = part_.graph.add_node(std::move(node), homes);
        for (std::size_t at = 0; at < outputs.size(); ++at) own_[outputs[at]] = added.outputs[at];
    }

    /// Whether it is made by one of the part's nodes, or is a view of such a value.
    bool is_made_here(ValueId value) const {
        const std::size_t producer = whole_.values[value].producer;
        if (producer == PortableGraph::none) return false;
        const PortableGraph::Node& node = whole_.nodes[producer];
        if (node.origin != PortableGraph::none) return std::ranges::binary_search(request_.nodes, producer);
        return std::ranges::any_of(node.inputs, [&](ValueId input) { return is_made_here(input); });
    }

    ValueId obtain(ValueId value) {
        if (own_.contains(value)) return own_[value];
        const std::size_t producer = whole_.values[value].producer;
        const bool repeats = producer != PortableGraph::none && whole_.nodes[producer].op == &broadcast_view;
        if (is_made_here(value) || (repeats && request_.is_claimed[producer])) {
            add_node(whole_.nodes[producer]);
            return own_[value];
        }
        return own_[value] = add_input(whole_.values[value]);
    }

    bool is_reached_by_permuting(const Array& home) const {
        return home.layout().is_contiguous() || (request_.permutes && home.layout().is_dense());
    }

    Array add_temporary(const Array& model) {
        return graph_.add_temporary(Layout::contiguous(model.dtype(), model.shape()), model.device());
    }

    ValueId add_input(const PortableGraph::Value& value) {
        PortableGraph& part = part_.graph;
        if (is_reached_by_permuting(value.home)) {
            const Axes order = memory_order(value.home.layout());
            return add_permute(part, part.add_input(permuted(value.home, order), value.is_constant), inverse_of(order));
        }
        part_.before.push_back(copy_node(value.home, add_temporary(value.home)));
        return part.add_input(part_.before.back().outputs[0], false);
    }

    /// Of a tensor that is updated in place again and again, only the last value leaves.
    void drop_overwritten(std::vector<ValueId>& written) const {
        std::map<std::size_t, ValueId*> latest;
        for (ValueId& value : written) {
            const Array& home = whole_.values[value].home;
            ValueId* earlier = std::exchange(latest[number_of(home)], &value);
            if (earlier != nullptr && is_same_view(whole_.values[*earlier].home, home)) *earlier = no_value;
        }
        std::erase(written, no_value);
    }

    void add_output(ValueId value) {
        PortableGraph& part = part_.graph;
        const Array home = part.values[value].home;
        if (uses_[number_of(home)] == 1 && is_reached_by_permuting(home))
            return part.outputs.push_back(add_permute(part, value, memory_order(home.layout())));
        part.values[value].home = add_temporary(home);
        part_.after.push_back(copy_node(part.values[value].home, home));
        part.outputs.push_back(value);
    }

    const PartRequest& request_;
    const PortableGraph& whole_;
    Graph& graph_;
    Part part_;

    /// The part's number for each value of the whole.
    std::map<ValueId, ValueId> own_;

    /// By buffer, how many of the part's inputs and outputs lie in it.
    std::map<std::size_t, int> uses_;
};

}  // namespace

Part cut_out(const PartRequest& request, Graph& graph) {
    return Cutter(request, graph).cut();
}

}  // namespace tenon::internal
