// Elementwise fusion. A map sinks into a later one that reads its result, if nothing between them notices. A map of one
// element is instead copied into each reader, whatever that one's shape.
#include <tenon/core/base_ops.hpp>

#include "lifetimes.hpp"
#include "merged_map.hpp"
#include "passes.hpp"

namespace tenon::internal {
namespace {

class Fuser {
public:
    explicit Fuser(Graph& graph)
        : graph_(graph),
          last_read_(graph.buffers.size()),
          readers_(graph.buffers.size()),
          writers_(graph.buffers.size()) {
        for (std::size_t at = 0; at < graph.nodes.size(); ++at) note_reads(graph.nodes[at].inputs, at);
    }

    /// Call it for each node in turn.
    void fuse_into(std::size_t reader) {
        const GraphNode& node = graph_.nodes[reader];
        if (node.op != &base::map_op) last_other_ = reader;
        while (node.op == &base::map_op && absorb_one(reader)) continue;
        for_each_buffer(node.inputs, [&](std::size_t number) { readers_[number].push_back(reader); });
        for_each_buffer(node.outputs, [&](std::size_t number) { writers_[number].push_back(reader); });
    }

private:
    /// By buffer, the positions of the nodes so far that use it. Some may have sunk into others since.
    using Users = std::vector<std::vector<std::size_t>>;

    /// Fuses the producer of one input of a map into it. Returns false if there is none that can be.
    bool absorb_one(std::size_t reader) {
        // A copy, since fusing replaces the list.
        for (const Array& input : std::vector(graph_.nodes[reader].inputs)) {
            const std::optional<std::size_t> writer = latest(writers_, input);
            if (!writer || graph_.nodes[*writer].op != &base::map_op) continue;
            if (sink(*writer, reader) || copy_scalar(*writer, reader, input)) return true;
        }
        return false;
    }

    std::optional<std::size_t> latest(Users& users, const Array& array) const {
        if (!array.storage()) return std::nullopt;
        std::vector<std::size_t>& positions = users[number_of(array)];
        while (!positions.empty() && graph_.nodes[positions.back()].op == nullptr) positions.pop_back();
        return positions.empty() ? std::nullopt : std::optional(positions.back());
    }

    bool any_from(std::size_t position, Users& users, const std::vector<Array>& arrays) const {
        return std::ranges::any_of(arrays, [&](const Array& array) { return latest(users, array) >= position; });
    }

    void note_reads(const std::vector<Array>& arrays, std::size_t position) {
        for (const Array& array : arrays) {
            if (array.storage()) last_read_[number_of(array)] = std::max(last_read_[number_of(array)], position);
        }
    }

    /// Whether one element's work could reach another element's memory.
    static bool crosses(const std::vector<Array>& first, const std::vector<Array>& second) {
        return std::ranges::any_of(first, [&](const Array& a) {
            return a.storage() && std::ranges::any_of(second, [&](const Array& b) {
                       return a.storage() == b.storage() && !is_same_view(a, b);
                   });
        });
    }

    bool holds_too_much(std::size_t writer) const {
        const auto is_last_read = [&](const Array& input) { return last_read_[number_of(input)] <= writer; };
        const GraphNode& map = graph_.nodes[writer];
        return writer < last_other_ &&
               large_inputs_freed(graph_, map, is_last_read) >= std::ssize(map.outputs) + most_waiting_inputs;
    }

    bool can_sink(std::size_t writer, std::size_t reader) {
        const GraphNode& producer = graph_.nodes[writer];
        const GraphNode& consumer = graph_.nodes[reader];
        if (producer.outputs[0].shape() != consumer.outputs[0].shape() || crosses(producer.outputs, consumer.inputs) ||
            crosses(producer.outputs, consumer.outputs) || crosses(producer.inputs, consumer.outputs)) {
            return false;
        }
        return !any_from(writer + 1, readers_, producer.outputs) && !any_from(writer + 1, writers_, producer.outputs) &&
               !any_from(writer + 1, writers_, producer.inputs);
    }

    bool sink(std::size_t writer, std::size_t reader) {
        if (!can_sink(writer, reader) || holds_too_much(writer)) return false;
        GraphNode& producer = graph_.nodes[writer];
        GraphNode& consumer = graph_.nodes[reader];
        MergedMap merged;
        const Shape produced = merged.append(producer);
        const Shape results = merged.append(consumer, producer.outputs, produced);
        for (std::size_t at = 0; at < results.size(); ++at) merged.store(consumer.outputs[at], results[at]);
        for (std::size_t at = 0; at < produced.size(); ++at) {
            const Array& output = producer.outputs[at];
            const bool is_needed =
                graph_.buffer_of(output).kind != GraphBuffer::Kind::temporary || last_read_[number_of(output)] > reader;
            if (is_needed && !holds(consumer.outputs, output)) merged.store(output, produced[at]);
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
        if (any_from(writer, writers_, producer.inputs) || share_a_buffer(consumer.outputs, producer.inputs))
            return false;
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
    Users readers_;
    Users writers_;
    /// The latest node so far that is no map.
    std::size_t last_other_ = 0;
};

}  // namespace

void fuse_maps(Graph& graph) {
    Fuser fuser(graph);
    for (std::size_t at = 0; at < graph.nodes.size(); ++at) fuser.fuse_into(at);
    remove_dead_work(graph);
}

}  // namespace tenon::internal
