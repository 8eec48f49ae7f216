// What the plugin offers: a graph compiler that works on the CPU's buffers.
#include <openvino/runtime/core.hpp>
#include <tenon/plugin/program.hpp>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "ops.hpp"

namespace openvino {
namespace {

/// Never destroyed, since a compiled function in a global may outlive this library's objects.
ov::Core& core() {
    static auto* const instance = new ov::Core;
    return *instance;
}

/// OpenVINO's maxima and minima drop a NaN, where Tenon's keep it.
bool drops_nan(const Node& node) {
    if (node.op() != "map") return node.op() == "max_pool" || (node.op() == "reduce" && node.text("kind") != "sum");
    return std::ranges::any_of(Program(node).instructions, [](const Instruction& step) {
        return step.opcode == TENON_OP_MIN || step.opcode == TENON_OP_MAX;
    });
}

void refuse_nan(const float* values, std::int64_t count) {
    if (std::any_of(values, values + count, [](float value) { return std::isnan(value); }))
        throw std::domain_error("an input or a weight holds a NaN, which OpenVINO would turn into a number");
}

class CompiledPart : public Plan {
public:
    explicit CompiledPart(const Graph& part) {
        const Model model(part);
        index_checks_ = model.index_checks();
        compiled_ = core().compile_model(model.get(), "CPU", ov::hint::inference_precision(ov::element::f32),
                                         ov::inference_num_threads(part.thread_count()));
        request_ = compiled_.create_infer_request();
        const bool checks_floats = std::ranges::any_of(part.nodes(), drops_nan);
        for (int at = 0; at < std::ssize(part.inputs()); ++at) {
            const int value = part.inputs()[at];
            const std::int64_t count =
                checks_floats && part.value(value).dtype == DType::f32 ? part.value(value).numel() : 0;
            if (part.is_constant(value)) {
                refuse_nan(part.data<float>(value), count);
            } else {
                variables_.push_back({at, count});
            }
        }
    }

    void run(const Launch& launch) const override {
        for (const auto& [input, count, axis_size, wraps] : index_checks_) {
            for (const std::int64_t index : std::span(launch.input<std::int64_t>(input), count))
                checked_index(index, axis_size, wraps);
        }
        for (const Variable& each : variables_) refuse_nan(launch.input<float>(each.input), each.checked_count);
        // OpenVINO reads and writes Tenon's buffers in place.
        const std::lock_guard lock(mutex_);
        const auto bind = [&](const ov::Output<const ov::Node>& port, void* buffer) {
            request_.set_tensor(port, ov::Tensor(port.get_element_type(), port.get_shape(), buffer));
        };
        for (int at = 0; at < std::ssize(variables_); ++at)
            bind(compiled_.input(at), launch.operand(variables_[at].input));
        for (int at = 0; at < std::ssize(compiled_.outputs()); ++at) bind(compiled_.output(at), launch.output(at));
        request_.infer();
    }

private:
    /// An input that is not constant, and how many floats of it are searched for a NaN.
    struct Variable {
        int input;
        std::int64_t checked_count;
    };

    std::vector<IndexCheck> index_checks_;
    std::vector<Variable> variables_;
    ov::CompiledModel compiled_;

    /// A request serves one thread at a time.
    mutable std::mutex mutex_;
    mutable ov::InferRequest request_;
};

/// A part without a layer is not worth the passage between two pools of threads.
std::unique_ptr<Plan> compile(const Graph& part) {
    const auto is_layer = [](const Node& node) {
        return node.op().starts_with("matmul") || node.op() == "convolution" || node.op() == "attention";
    };
    return std::ranges::any_of(part.nodes(), is_layer) ? std::make_unique<CompiledPart>(part) : nullptr;
}

}  // namespace
}  // namespace openvino

TENON_PLUGIN("openvino", "1.0", plugin) {
    plugin.add(
        tenon::plugin::GraphCompiler{.claims = openvino::claims, .compile = openvino::compile, .deterministic = false});
}
