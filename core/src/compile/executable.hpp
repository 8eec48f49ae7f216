// A graph that is ready to be replayed: optimised, with a plan for each node and a place for each buffer.
#pragma once

#include <mutex>

#include "passes/memory_plan.hpp"

namespace tenon::internal {

class Instance;

class Executable {
public:
    /// The storages that outlive a call, held for the length of one.
    using Externals = SmallVector<std::shared_ptr<Storage>, 16>;

    explicit Executable(Graph graph);
    ~Executable();

    /// Fills `externals`. Returns false if one has been freed or replaced, after which this can never run again.
    bool find_externals(Externals& externals) const;

    /// Whether an argument shares memory with another tensor, of which the recording knew nothing, and either is
    /// written.
    bool is_confused_by(List<Array> arguments, const Externals& externals) const;

    /// Replays on the arguments, and returns results that no later call touches. Threads may call it at once.
    Arrays run(List<Array> arguments, const Externals& externals);

    /// A line for each kernel.
    std::string describe() const;

    /// As the passes have left it.
    const Graph& graph() const { return graph_; }
    std::size_t fingerprint() const { return graph_.fingerprint; }
    std::size_t kernel_count() const { return graph_.nodes.size(); }
    std::size_t arena_bytes() const { return memory_.bytes; }

private:
    friend class Instance;

    void plan_nodes();
    void allocate_arena();

    Graph graph_;
    std::vector<std::shared_ptr<const Plan>> plans_;
    std::vector<std::size_t> workspace_bytes_;
    ArenaLayout memory_;
    /// The arena of the first instance.
    std::shared_ptr<Storage> arena_;
    std::vector<bool> is_written_;
    std::vector<std::size_t> argument_numbers_;
    std::vector<std::size_t> external_numbers_;
    bool writes_outside_ = false;

    std::mutex mutex_;
    bool is_arena_taken_ = false;
    std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace tenon::internal
