#include "setup.hpp"

#include <tenon/core/error.hpp>

#include "instance.hpp"
#include "passes/fixed_work.hpp"

namespace tenon::internal {
namespace {

/// Pairs the buffers of a graph from `split_off_fixed_work` with those of a setup's, if the two do the same work.
class Matching {
public:
    Matching(const Graph& wanted, const Graph& known) : wanted_(wanted), known_(known) {}

    bool holds() {
        return std::ranges::equal(wanted_.nodes, known_.nodes, [&](const GraphNode& a, const GraphNode& b) {
            const auto are_paired = [&](const Array& x, const Array& y) { return pair(x, y); };
            // The bytes that a kernel makes for its partner depend on that kernel and on its inputs alone.
            const bool is_private = a.op->opaque_output == 0 && a.outputs.size() == 1;
            return a.op == b.op && a.dispatch == b.dispatch && (is_private || a.attributes == b.attributes) &&
                   std::ranges::equal(a.inputs, b.inputs, are_paired) &&
                   std::ranges::equal(a.outputs, b.outputs, are_paired);
        });
    }

    const GraphBuffer& partner_of(std::size_t number) const { return known_.buffers[partners_.at(number)]; }

private:
    bool pair(const Array& a, const Array& b) {
        if (!a.storage() || !b.storage()) return is_same_view(a, b);
        const GraphBuffer &x = wanted_.buffer_of(a), &y = known_.buffer_of(b);
        const std::size_t ours = wanted_.number_of(a), theirs = known_.number_of(b);
        return a.layout() == b.layout() && a.offset() == b.offset() && a.storage()->bytes() == b.storage()->bytes() &&
               x.kind == y.kind &&
               (lacks_memory(x) ? is_owned(known_, y) : x.original.lock() == y.original.lock() && x.epoch == y.epoch) &&
               partners_.try_emplace(ours, theirs).first->second == theirs &&
               inverse_.try_emplace(theirs, ours).first->second == ours;
    }

    const Graph& wanted_;
    const Graph& known_;
    std::unordered_map<std::size_t, std::size_t> partners_;
    std::unordered_map<std::size_t, std::size_t> inverse_;
};

/// For each node, whether it is linked to a changed buffer. Links run both ways, since temporaries are not kept.
std::vector<bool> find_affected(const Graph& graph, std::vector<bool> is_changed) {
    const auto has_changed = [&](const Array& array) { return array.storage() && is_changed[graph.number_of(array)]; };
    std::vector<bool> is_affected(graph.nodes.size());
    for (bool spreads = true; std::exchange(spreads, false);) {
        for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
            const GraphNode& node = graph.nodes[at];
            if (is_affected[at] ||
                (std::ranges::none_of(node.inputs, has_changed) && std::ranges::none_of(node.outputs, has_changed)))
                continue;
            is_affected[at] = spreads = true;
            for (const Array& output : node.outputs) {
                if (output.storage()) is_changed[graph.number_of(output)] = true;
            }
            for (const Array& input : node.inputs) {
                if (input.storage() && graph.buffer_of(input).kind == GraphBuffer::Kind::temporary)
                    is_changed[graph.number_of(input)] = true;
            }
        }
    }
    return is_affected;
}

void give_memory(Graph& graph, std::size_t number, const std::shared_ptr<Storage>& storage) {
    graph.constants.emplace_back(storage, Layout::contiguous(DType::u8, storage->bytes()));
    graph.buffers[number].original = storage;
}

}  // namespace

std::shared_ptr<Setup> Setup::find_or_make(Setups& known, Graph work, Graph& rest) {
    std::vector<std::size_t> kept;
    for (std::size_t number = 0; number < work.buffers.size(); ++number) {
        if (lacks_memory(work.buffers[number])) kept.push_back(number);
    }
    std::erase_if(known, [](const std::weak_ptr<Setup>& each) { return each.expired(); });
    for (const std::weak_ptr<Setup>& each : known) {
        // Another thread may be letting go of a plan.
        std::shared_ptr<Setup> setup = each.lock();
        if (!setup) continue;
        Matching matching(work, setup->work_);
        if (!matching.holds()) continue;
        for (const std::size_t number : kept) give_memory(rest, number, matching.partner_of(number).original.lock());
        return setup;
    }
    for (const std::size_t number : kept) {
        const Storage& stand_in = *work.buffers[number].stand_in;
        const auto storage = std::make_shared<Storage>(stand_in.device(), stand_in.bytes());
        for (Graph* graph : {&work, &rest}) give_memory(*graph, number, storage);
    }
    auto setup = std::make_shared<Setup>(work);
    known.push_back(setup);
    return setup;
}

void Setup::refresh() {
    Executable::Externals externals;
    if (!executable_.find_externals(externals)) fail("a tensor was given other data during a call that uses it");
    const Graph& graph = executable_.graph();
    std::vector<std::uint64_t> versions(graph.buffers.size());
    std::vector<bool> is_changed(graph.buffers.size(), versions_.empty());
    for (std::size_t number = 0, next = 0; number < versions.size(); ++number) {
        if (graph.buffers[number].kind != GraphBuffer::Kind::external) continue;
        versions[number] = externals[next++]->version();
        if (!versions_.empty()) is_changed[number] = versions[number] != versions_[number];
    }
    if (versions == versions_) return;
    Instance(executable_, externals, true).run_steps(find_affected(graph, std::move(is_changed)));
    versions_ = std::move(versions);
}

}  // namespace tenon::internal
