// Elementwise fusion. A map sinks into a later one that reads its result, if nothing between them notices. A map of one
// element is instead copied into each reader, whatever that one's shape.
#include <tenon/core/base_ops.hpp>

#include "merged_map.hpp"

namespace tenon::internal {
namespace {

class Fuser {
public:
    explicit Fuser(Graph& graph) : graph_(graph), last_read_(graph.buffers.size()) {
        for (std::size_t at = 0; at < graph.nodes.size(); ++at) note_reads(graph.nodes[at].inputs, at);
        note_reads(graph.results, graph.nodes.size());
    }

    /// Fuses the producer of one input of a map into it. Returns false if there is none that can be.
    bool absorb_one(std::size_t reader) {
        // A copy, since fusing replaces the list.
        for (const Array& input : std::vector(graph_.nodes[reader].inputs)) {
            if (!input.storage()) continue;
            std::size_t writer = reader;
            while (writer > 0 && !touches(graph_.nodes[writer - 1].outputs, {input})) --writer;
            if (writer-- == 0) continue;
            const GraphNode& producer = graph_.nodes[writer];
            if (producer.op != &base::map_op || producer.dispatch != graph_.nodes[reader].dispatch) continue;
            if (sink(writer, reader) || copy_scalar(writer, reader, input)) return true;
        }
        return false;
    }

private:
    void note_reads(const std::vector<Array>& arrays, std::size_t position) {
        for (const Array& array : arrays) {
            if (array.storage())
                last_read_[graph_.number_of(array)] = std::max(last_read_[graph_.number_of(array)], position);
        }
    }

    template <class Test>
    bool any_pair(const std::vector<Array>& first, const std::vector<Array>& second, Test&& test) const {
        for (const Array& a : first) {
            for (const Array& b : second) {
                if (a.storage() && b.storage() && graph_.region_of(a) == graph_.region_of(b) && test(a, b)) return true;
            }
        }
        return false;
    }

    bool touches(const std::vector<Array>& first, const std::vector<Array>& second) const {
        return any_pair(first, second, [](const Array&, const Array&) { return true; });
    }

    /// Whether one element's work could reach another element's memory.
    bool crosses(const std::vector<Array>& first, const std::vector<Array>& second) const {
        return any_pair(first, second, [](const Array& a, const Array& b) { return !is_same_view(a, b); });
    }

    bool can_sink(std::size_t writer, std::size_t reader) const {
        const GraphNode& producer = graph_.nodes[writer];
        const GraphNode& consumer = graph_.nodes[reader];
        if (producer.outputs[0].shape() != consumer.outputs[0].shape() || crosses(producer.outputs, consumer.inputs) ||
            crosses(producer.outputs, consumer.outputs) || crosses(producer.inputs, consumer.outputs)) {
            return false;
        }
        return std::none_of(&producer + 1, &consumer, [&](const GraphNode& between) {
            return touches(between.inputs, producer.outputs) || touches(between.outputs, producer.outputs) ||
                   touches(between.outputs, producer.inputs);
        });
    }

    bool sink(std::size_t writer, std::size_t reader) {
        if (!can_sink(writer, reader)) return false;
        GraphNode& producer = graph_.nodes[writer];
        GraphNode& consumer = graph_.nodes[reader];
        MergedMap merged;
        const Shape produced = merged.append(producer);
        const Shape results = merged.append(consumer, producer.outputs, produced);
        for (std::size_t at = 0; at < results.size(); ++at) merged.store(consumer.outputs[at], results[at]);
        for (std::size_t at = 0; at < produced.size(); ++at) {
            const Array& output = producer.outputs[at];
            const bool is_needed = graph_.buffer_of(output).kind != GraphBuffer::Kind::temporary ||
                                   last_read_[graph_.number_of(output)] > reader;
            if (is_needed && !touches({output}, consumer.outputs)) merged.store(output, produced[at]);
        }
        if (!merged.replace(consumer)) return false;
        note_reads(consumer.inputs, reader);
        producer = GraphNode();
        return true;
    }

    bool copy_scalar(std::size_t writer, std::size_t reader, const Array& input) {
        GraphNode producer = graph_.nodes[writer];
        GraphNode& consumer = graph_.nodes[reader];
        const Array& output = producer.outputs[0];
        if (producer.outputs.size() != 1 || output.numel() != 1 || is_positional(producer) ||
            input.storage() != output.storage() || input.offset() != output.offset() ||
            input.layout().extent_bytes() != size_of(output.dtype()) || input.dtype() != output.dtype()) {
            return false;
        }
        for (std::size_t at = writer; at <= reader; ++at) {
            if (touches(graph_.nodes[at].outputs, producer.inputs)) return false;
        }
        for (Array& scalar : producer.inputs) {
            if (scalar.storage()) scalar = scalar.view({}, {});
        }
        MergedMap merged;
        const Shape produced = merged.append(producer);
        const Shape results = merged.append(consumer, {input}, produced);
        for (std::size_t at = 0; at < results.size(); ++at) merged.store(consumer.outputs[at], results[at]);
        if (!merged.replace(consumer)) return false;
        note_reads(consumer.inputs, reader);
        return true;
    }

    Graph& graph_;
    std::vector<std::size_t> last_read_;
};

}  // namespace

void fuse_maps(Graph& graph) {
    Fuser fuser(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) {
        while (graph.nodes[at].op == &base::map_op && fuser.absorb_one(at)) {
        }
    }
    remove_dead_work(graph);
}

}  // namespace tenon::internal
