#include "executable.hpp"

#include "backends/device_state.hpp"
#include "device_graphs.hpp"
#include "dispatch/tuning/rehearsal.hpp"
#include "ops/core_ops.hpp"
#include "ops/region.hpp"
#include "passes/lifetimes.hpp"
#include "passes/node_plan.hpp"
#include "passes/passes.hpp"

namespace tenon::internal {
namespace {

/// The blocks that one run has taken from a pool, by the number of their buffer.
class Blocks {
public:
    Blocks(MemoryPool& pool, std::size_t count) : pool_(pool) { taken_.resize(count); }
    ~Blocks() {
        for (std::size_t number = 0; held_ > 0; ++number) give_back(number);
    }
    Blocks(const Blocks&) = delete;
    Blocks& operator=(const Blocks&) = delete;

    Address take(std::size_t number, std::size_t bytes) {
        if (bytes == 0) return {};
        taken_[number] = {pool_.allocate(bytes), bytes};
        ++held_;
        return {taken_[number].first.buffer};
    }

    void give_back(std::size_t number) {
        auto& [block, bytes] = taken_[number];
        if (bytes == 0) return;
        pool_.release(block, std::exchange(bytes, 0));
        --held_;
    }

private:
    MemoryPool& pool_;
    SmallVector<std::pair<MemoryPool::Block, std::size_t>, 32> taken_;
    std::size_t held_ = 0;
};

void fuse(Graph& graph, const LayerPasses& layer_passes) {
    remove_repeated_work(graph);
    remove_copies(graph);
    fuse_gathers(graph);
    separate_overwrites(graph);
    fuse_maps(graph);
    split_maps(graph);
    fuse_groups(graph);
    layer_passes.on_regions(graph);
}

}  // namespace

void compile_rivals(Graph graph, const LayerPasses& layer_passes) {
    Rehearsal rehearsal;
    decompose(graph);
    remove_dead_work(graph);
    fuse(graph, layer_passes);
    if (rehearsal.tentative.empty()) return;

    // A region is timed against its parts.
    std::vector<std::shared_ptr<const Plan>> plans;
    for (const GraphNode& node : graph.nodes) {
        const std::shared_ptr<const Plan> plan = node.op == &base::region_op ? plan_for(node) : nullptr;
        if (!plan || !plan->is_tentative()) continue;
        const auto allocate = [&](const LayoutPtr& layout) { return graph.add_temporary(layout, node.device()); };
        for_each_step(NodeCall(node).call(), allocate, [&](const Op& op, const Call& call) {
            plans.push_back(plan_for(op, {call.inputs, call.attributes, call.outputs}, node.device()));
        });
    }
    plans.insert(plans.begin(), rehearsal.tentative.begin(), rehearsal.tentative.end());
    std::vector<const Prepared*> kernels;
    for (const auto& rival : rehearsal.rivals) kernels.push_back(rival.get());
    for (const auto& plan : plans) {
        if (plan && plan->action() == Plan::Action::kernel) kernels.push_back(&plan->prepared());
    }
    load_all(kernels);
}

Executable::Executable(Graph graph, const LayerPasses& layer_passes) : graph_(std::move(graph)) {
    remove_dead_work(graph_);
    const std::size_t eager_bytes = peak_of(lifetimes_of(graph_)).bytes;
    fuse(graph_, layer_passes);
    gather_maps(graph_);
    postpone_large_results(graph_);
    recompute_beyond(graph_, eager_bytes);
    reuse_inputs(graph_);

    std::vector<const Prepared*> kernels;
    std::vector<std::size_t> workspace_bytes;
    std::vector<bool> is_listed(graph_.buffers.size());
    steps_.reserve(graph_.nodes.size());
    for (const GraphNode& node : graph_.nodes) {
        const Step& step = steps_.emplace_back(node);
        if (step.kernel() != nullptr && !step.kernel()->is_loaded()) kernels.push_back(step.kernel());
        workspace_bytes.push_back(step.workspace_bytes());
        for_each_buffer(node, [&](std::size_t number) {
            if (graph_.buffers[number].kind == GraphBuffer::Kind::input && !is_listed[number])
                inputs_.push_back(number);
            is_listed[number] = true;
        });
    }
    load_all(kernels);

    const std::vector<Lifetime> lifetimes = lifetimes_of(graph_, workspace_bytes);
    list_events(lifetimes);
    if (!steps_.empty() && graph_.nodes[0].device().state().capture_extension() != nullptr)
        device_graphs_ = std::make_unique<DeviceGraphs>(graph_, steps_, lifetimes, eager_bytes);
}

Executable::~Executable() = default;

void Executable::list_events(const std::vector<Lifetime>& lifetimes) {
    std::vector<Lifetime> scratch = lifetimes;
    for (std::size_t number = 0; number < graph_.buffers.size(); ++number) {
        if (lifetimes[number].bytes == 0) continue;
        births_.push_back({lifetimes[number].first, number});
        deaths_.push_back({lifetimes[number].last, number});
        if (graph_.buffers[number].kind == GraphBuffer::Kind::output) scratch[number] = {};
    }
    for (std::vector<Event>* events : {&births_, &deaths_}) {
        std::ranges::stable_sort(*events, {}, &Event::step);
        events->push_back({SIZE_MAX, 0});
    }
    scratch_bytes_ = peak_of(scratch).bytes;
}

void Executable::run(const Bindings& bindings) {
    if (steps_.empty()) return;
    Addresses addresses;
    addresses.resize(graph_.buffers.size());
    for (const std::size_t number : inputs_) {
        const std::shared_ptr<Storage>& constant = graph_.buffers[number].constant;
        addresses[number] = constant ? Address{constant->own_buffer()}
                                     : Address{bindings[number].storage->own_buffer(), bindings[number].offset};
    }
    if (!device_graphs_ || !device_graphs_->try_to_run(bindings, addresses)) run_from_pool(bindings, addresses);
}

void Executable::run_from_pool(const Bindings& bindings, Addresses& addresses) const {
    const bool is_watched = are_kernels_watched();
    const std::size_t workspace = graph_.buffers.size();
    Blocks blocks(graph_.nodes[0].device().state().pool(), workspace + 1);
    const Event* birth = births_.data();
    const Event* death = deaths_.data();
    for (std::size_t at = 0; at < steps_.size(); ++at) {
        for (; birth->step == at; ++birth) {
            const GraphBuffer& buffer = graph_.buffers[birth->number];
            if (buffer.kind == GraphBuffer::Kind::temporary) {
                addresses[birth->number] = blocks.take(birth->number, buffer.stand_in->bytes());
                continue;
            }
            const Storage& output = *bindings[birth->number].storage;
            output.materialise();
            addresses[birth->number] = {output.own_buffer()};
        }
        const Step& step = steps_[at];
        if (is_watched || step.kernel() == nullptr) {
            step.execute(addresses);
        } else {
            step.launch(addresses, blocks.take(workspace, step.workspace_bytes()));
            blocks.give_back(workspace);
        }
        for (; death->step == at; ++death) blocks.give_back(death->number);
    }
}

}  // namespace tenon::internal
