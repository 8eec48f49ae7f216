// A compiled part: its nodes in order, with the values between them in the workspace. Your compiler takes the place of
// this. It may also keep the weights, which `part.data(value)` gives, and store its result under `part.key()`.
#include "part.hpp"

#include <utility>

#include "nodes.hpp"

using namespace tenon::plugin;

namespace {

/// Where a value lies while the part runs: it is an operand of the launch, or else in the workspace.
struct Home {
    int operand = -1;
    std::size_t offset = 0;
};

struct Layer {
    std::unique_ptr<Plan> code;
    int input_count = 0;
    /// Of the inputs and then the outputs.
    std::vector<Home> homes;
    std::size_t scratch = 0;
};

class Network : public Plan {
public:
    /// The graph lives only during this call, so the plan copies what it needs.
    explicit Network(const Graph& part) {
        std::vector<Home> homes(part.value_count());
        int operands = 0;
        for (const int value : part.inputs()) homes[value].operand = operands++;
        for (const int value : part.outputs()) homes[value].operand = operands++;

        for (const Node& node : part.nodes()) {
            Layer layer{translation_of(node.op())(node), node.input_count(), {}, 0};
            for (int input = 0; input < node.input_count(); ++input)
                layer.homes.push_back(homes[node.input_value(input)]);
            for (int output = 0; output < node.output_count(); ++output) {
                Home unread;
                Home& home = node.output_value(output) < 0 ? unread : homes[node.output_value(output)];
                if (home.operand < 0) home.offset = set_aside(node.output(output).numel() * sizeof(float));
                layer.homes.push_back(home);
            }
            layer.scratch = set_aside(layer.code->workspace_size());
            layers_.push_back(std::move(layer));
        }
    }

    std::size_t workspace_size() const override { return bytes_; }

    void run(const Launch& launch) const override {
        thread_local std::vector<void*> buffers;
        thread_local std::vector<std::size_t> offsets;
        for (const Layer& layer : layers_) {
            buffers.clear();
            offsets.clear();
            for (const Home& home : layer.homes) {
                buffers.push_back(home.operand < 0 ? launch.workspace() : launch.operand(home.operand));
                offsets.push_back(home.offset);
            }
            tenon_launch inner = launch.raw();
            inner.buffers = buffers.data();
            inner.offsets = offsets.data();
            inner.workspace_offset += layer.scratch;
            layer.code->run(Launch(inner, layer.input_count));
        }
    }

private:
    std::size_t set_aside(std::size_t bytes) { return std::exchange(bytes_, bytes_ + (bytes + 63) / 64 * 64); }

    std::vector<Layer> layers_;
    std::size_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<Plan> compile_part(const Graph& part) {
    return std::make_unique<Network>(part);
}
