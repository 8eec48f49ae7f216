#include "graph_compiler.hpp"

#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/observer.hpp>
#include <tenon/plugin/problem.hpp>

#include "abi_graph.hpp"
#include "ops/lowering.hpp"
#include "process/exit.hpp"

namespace tenon::internal {
namespace {

/// A plugin's plan for a part. Nodes and the plan cache know it by its number, and do not keep it alive.
struct CompiledPart {
    CompiledPart(const Plugin& plugin, PortableGraph graph, Device device, void* plan, std::size_t workspace_size)
        : plugin(plugin), graph(std::move(graph)), device(device), plan(plan), workspace_size(workspace_size) {}
    ~CompiledPart();
    CompiledPart(const CompiledPart&) = delete;
    CompiledPart& operator=(const CompiledPart&) = delete;

    const Plugin& plugin;
    PortableGraph graph;
    Device device;
    void* plan;
    std::size_t workspace_size;
};

using PartHandle = std::weak_ptr<const CompiledPart>;

CompiledPart::~CompiledPart() {
    const ExitDelay delay;
    if (plugin.graph_compiler->destroy == nullptr || is_exiting()) return;
    const tenon_device_kind& kind = device.state().table();
    if (kind.activate == nullptr || kind.activate(device.state().handle()) == TENON_OK)
        plugin.graph_compiler->destroy(plan);
}

class Parts {
public:
    static Parts& instance() {
        static auto* const parts = new Parts;
        return *parts;
    }

    std::int64_t add(const PartHandle& part) {
        const std::lock_guard lock(mutex_);
        if (by_number_.size() >= size_to_sweep_) {
            std::erase_if(by_number_, [](const auto& entry) { return entry.second.expired(); });
            size_to_sweep_ = 2 * by_number_.size() + 1;
        }
        by_number_[++count_] = part;
        return count_;
    }

    std::shared_ptr<const CompiledPart> find(std::int64_t number) {
        const std::lock_guard lock(mutex_);
        const auto found = by_number_.find(number);
        return found != by_number_.end() ? found->second.lock() : nullptr;
    }

private:
    std::mutex mutex_;
    std::map<std::int64_t, PartHandle> by_number_;
    std::int64_t count_ = 0;
    std::size_t size_to_sweep_ = 0;
};

/// What the part means, for TENON_VERIFY and for a program that is exiting.
void run_op_by_op(const Call& call) {
    const std::shared_ptr<const CompiledPart> part = Parts::instance().find(call.attributes.integer("part"));
    if (!part) fail("its compiled function no longer exists");
    const PortableGraph& graph = part->graph;
    std::vector<Array> values(graph.values.size());
    for (std::size_t at = 0; at < graph.inputs.size(); ++at) values[graph.inputs[at]] = *call.inputs[at];
    for (std::size_t at = 0; at < graph.outputs.size(); ++at) values[graph.outputs[at]] = *call.outputs[at];
    const auto operands = [&](const std::vector<ValueId>& numbers) {
        std::vector<ArrayRef> arrays;
        for (const ValueId number : numbers) {
            if (number != no_value && !values[number].defined()) {
                const Array& home = graph.values[number].home;
                values[number] =
                    Array::empty(Layout::contiguous(home.dtype(), home.shape()), call.outputs[0]->device());
            }
            arrays.push_back(number != no_value ? ArrayRef(values[number]) : ArrayRef());
        }
        return arrays;
    };
    for (const PortableGraph::Node& node : graph.nodes) {
        const std::vector<ArrayRef> inputs = operands(node.inputs), outputs = operands(node.outputs);
        if (node.origin == PortableGraph::none) {
            node.op->decompose({inputs, node.attributes, outputs});
        } else {
            apply(*node.op, inputs, node.attributes, outputs);
        }
    }
}

Layouts as_given(const Signature& signature) {
    Layouts layouts;
    for (const ArrayRef destination : signature.destinations) layouts.push_back(destination->layout_ptr());
    return layouts;
}

const Op graph_op{.name = "graph", .shape_rule = as_given, .decompose = run_op_by_op};

tenon_status prepare_part(void* plugin, const tenon_problem* raw, void** plan, std::size_t* workspace_size) {
    const plugin::Problem problem(*raw);
    const std::shared_ptr<const CompiledPart> part = Parts::instance().find(problem.integer("part"));
    if (!part || &part->plugin != plugin ||
        !std::ranges::all_of(problem.operands(), &plugin::TensorInfo::is_contiguous))
        return TENON_UNSUPPORTED;
    *plan = new PartHandle(part);
    *workspace_size = part->workspace_size;
    return TENON_OK;
}

tenon_status run_part(void* plan, const tenon_launch* launch) {
    const std::shared_ptr<const CompiledPart> part = static_cast<PartHandle*>(plan)->lock();
    if (!part) fail("its compiled function no longer exists");
    return part->plugin.graph_compiler->run(part->plan, launch);
}

/// The elements of a constant on the host. `copies` keeps those that had to be fetched.
const void* data_of(const Array& home, const Graph& graph, const Bindings& bindings,
                    std::deque<std::vector<std::byte>>& copies) {
    const std::shared_ptr<Storage>& own = graph.buffer_of(home).constant;
    const Binding place = own ? Binding{own} : bindings[number_of(home)];
    place.storage->materialise();
    const std::size_t offset = place.offset + home.offset();
    if (home.device().is_cpu()) return static_cast<const std::byte*>(place.storage->own_buffer()) + offset;
    std::vector<std::byte>& copy = copies.emplace_back(home.layout().extent_bytes());
    home.device().state().download(copy.data(), place.storage->own_buffer(), offset, copy.size());
    return copy.data();
}

/// Claiming and compiling are to an observer what `prepare` is in a kernel.
tenon_status observed(const Plugin& plugin, const std::function<tenon_status()>& ask) {
    Observer* observer = ObserverScope::current();
    if (observer == nullptr) return ask();
    tenon_status status = TENON_OK;
    observer->prepare(plugin.kernels.back().info, [&] { status = ask(); });
    return status;
}

}  // namespace

tenon_kernel kernel_for_parts(const tenon_graph_extension& extension, const Plugin& plugin) {
    return {.struct_size = sizeof(tenon_kernel),
            .op = graph_op.name,
            .device_kind = extension.device_kind,
            .dtypes = UINT32_MAX,
            .priority = 1000,
            .flags = extension.flags,
            .context = const_cast<Plugin*>(&plugin),
            .prepare = prepare_part,
            .run = run_part,
            .destroy = [](void* plan) { delete static_cast<PartHandle*>(plan); }};
}

std::vector<GraphCompiler> GraphCompiler::on(Device device) {
    const Dispatch dispatch = Dispatch::on(Backend::on(device));
    std::vector<GraphCompiler> compilers;
    for (const Plugin* plugin : dispatch.backend->plugins()) {
        if (!plugin->graph_compiler || plugin->graph_compiler->device_kind != device.kind() || is_exiting()) continue;
        if ((dispatch.flags & TENON_REQUIRE_DETERMINISM) == 0 || plugin->kernels.back().info.deterministic)
            compilers.push_back({*plugin, dispatch});
    }
    return compilers;
}

bool GraphCompiler::may_see(const GraphNode& node) const {
    const Op& op = *node.op;
    if (find_op(op.name) != &op || op.is_collective) return false;
    const Device device = dispatch_.backend->device();
    const auto is_plain = [&](const Array& operand) {
        if (!operand.storage()) return !operand.defined() || &op == &base::map_op;
        return operand.numel() > 0 && operand.layout().writer() == nullptr && operand.device() == device;
    };
    if (!std::ranges::all_of(node.inputs, is_plain) || !std::ranges::all_of(node.outputs, is_plain)) return false;
    Layouts outputs;
    for (const Array& output : node.outputs) outputs.push_back(output.layout_ptr());
    return may_be_shown(plugin_->kernels.back().info, device, op, NodeCall(node).signature(), outputs);
}

std::vector<bool> GraphCompiler::claim(const PortableGraph& graph) const {
    std::vector<std::uint8_t> claimed(graph.nodes.size());
    if (claimed.empty()) return {};
    const tenon_graph_extension& table = *plugin_->graph_compiler;
    const AbiGraph shown(graph, plugin_->kernels.back(), dispatch_);
    dispatch_.backend->device().state().activate();
    check_status(observed(*plugin_, [&] { return table.claim(table.context, shown.raw(), claimed.data()); }),
                 plugin_->name);
    forget_reported_error();
    return {claimed.begin(), claimed.end()};
}

GraphNode GraphCompiler::compile(PortableGraph part, Graph& graph, const Bindings& bindings) const {
    AbiGraph shown(part, plugin_->kernels.back(), dispatch_);
    GraphNode node{&graph_op};
    std::deque<std::vector<std::byte>> copies;
    for (const ValueId input : part.inputs) {
        node.inputs.push_back(part.values[input].home);
        if (part.values[input].is_constant) shown.set_data(input, data_of(node.inputs.back(), graph, bindings, copies));
    }
    for (const ValueId output : part.outputs) node.outputs.push_back(part.values[output].home);

    const tenon_graph_extension& table = *plugin_->graph_compiler;
    const Device device = dispatch_.backend->device();
    device.state().activate();
    void* plan = nullptr;
    std::size_t workspace_size = 0;
    const tenon_status status =
        observed(*plugin_, [&] { return table.compile(table.context, shown.raw(), &plan, &workspace_size); });
    if (status != TENON_UNSUPPORTED) check_status(status, plugin_->name);
    forget_reported_error();
    if (status == TENON_UNSUPPORTED) return {};

    const auto compiled = std::make_shared<const CompiledPart>(*plugin_, std::move(part), device, plan, workspace_size);
    graph.kept.push_back(compiled);
    node.attributes = {{"part", Parts::instance().add(compiled)}};
    return node;
}

}  // namespace tenon::internal
