// A graph that is ready to be replayed: optimised, and with a kernel for each node.
#pragma once

#include "graph/interpret.hpp"
#include "layer_passes.hpp"
#include "passes/arena.hpp"
#include "step.hpp"

namespace tenon::internal {

class DeviceGraphs;

/// Compiles, side by side, the kernels that decomposing and fusing `graph` will time.
void compile_rivals(Graph graph, const LayerPasses& layer_passes);

class Executable {
public:
    /// `graph` has been decomposed.
    Executable(Graph graph, const LayerPasses& layer_passes);
    ~Executable();
    Executable(const Executable&) = delete;
    Executable& operator=(const Executable&) = delete;

    /// Queues every step, and gives the outputs memory. Threads may call it at once.
    void run(const Bindings& bindings);

    /// As the passes have left it.
    const Graph& graph() const { return graph_; }

    /// The most that temporaries and workspaces need at once.
    std::size_t scratch_bytes() const { return scratch_bytes_; }

private:
    /// A buffer's number, and the step before which it gets memory or after which it loses that.
    struct Event {
        std::size_t step;
        std::size_t number;
    };

    void list_events(const std::vector<Lifetime>& lifetimes);

    /// Takes each buffer from the pool when it is first needed, and gives it back when it is dead, as eager code does.
    void run_from_pool(const Bindings& bindings, Addresses& addresses) const;

    Graph graph_;
    std::vector<Step> steps_;
    std::vector<std::size_t> inputs_;
    std::vector<Event> births_;
    std::vector<Event> deaths_;
    std::size_t scratch_bytes_ = 0;

    /// Null unless the device can capture.
    std::unique_ptr<DeviceGraphs> device_graphs_;
};

}  // namespace tenon::internal
