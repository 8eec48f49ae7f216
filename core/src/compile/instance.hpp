// An executable bound to an arena of its own, for one caller at a time.
#pragma once

#include <list>

#include "executable.hpp"

namespace tenon::internal {

class Instance {
public:
    /// It keeps the externals' addresses, and may be run only while they are alive. The first takes the executable's
    /// arena.
    Instance(const Executable& executable, const Executable::Externals& externals, bool is_first);
    ~Instance();

    /// Queues every step, and returns results that no later call touches.
    Arrays run(List<Array> arguments);

    /// Queues the chosen steps of a graph without arguments.
    void run_steps(const std::vector<bool>& is_chosen) const;

private:
    struct Step {
        const GraphNode& node;
        const Plan& plan;
        std::vector<Array> operands;
        std::vector<ArrayRef> references;
        Array workspace;
        /// For a kernel, once its operands are bound.
        Prepared::Places places;

        Call call() const;
        void find_places();
        /// `is_watched` if anything has to be told of it.
        void run(bool is_watched) const;
    };

    /// Consecutive steps that can be one graph, or a single step that cannot.
    struct Segment {
        std::size_t first;
        std::size_t stop;
    };

    /// Where each argument is read. A null buffer means that it is copied to memory of the instance's.
    using Addresses = SmallVector<std::pair<void*, std::size_t>, 4>;

    /// A device's graphs hold addresses, so each set of arguments' addresses has its own.
    struct Capture {
        Addresses addresses;
        int replay_count = 0;
        /// For each segment, or null.
        std::vector<void*> graphs;
    };

    /// What has to be bound again when memory that belongs to a call has moved.
    struct Uses {
        /// Each with the graph's array for it.
        std::vector<std::pair<Array*, const Array*>> operands;
        std::vector<Step*> steps;
    };

    Array bound(const Array& array) const;
    /// Appends it, bound, to `arrays`, which must have room. What lies in a call's own memory is bound in that call.
    const Array& bind(std::vector<Array>& arrays, const Array& array, Step* user = nullptr);
    void bind_again(const Uses& uses) const;
    Addresses addresses_of(List<Array> arguments) const;
    Capture& capture_for(Addresses addresses);
    void bind_arguments(const Addresses& addresses);
    /// Memory for the results that are handed out. The others are left undefined.
    Arrays allocate_results();
    void* capture(const Segment& segment) const;
    void replay(Capture& capture, bool is_watched);

    const Executable& executable_;
    const Graph& graph_;
    DeviceState* device_ = nullptr;
    const tenon_capture_extension* extension_ = nullptr;
    /// All ranks have to capture in the same call, so arguments are then copied, whatever their addresses.
    bool has_collective_ = false;

    std::shared_ptr<Storage> arena_;
    /// By buffer number: the memory of each that is outside the arena, and how far into it the buffer starts.
    std::vector<std::pair<std::shared_ptr<Storage>, std::size_t>> homes_;
    /// For each argument, where it is copied if it cannot be read in place; allocated when first needed.
    std::vector<std::shared_ptr<Storage>> staging_;
    Addresses bound_addresses_;

    std::vector<Step> steps_;
    Uses argument_uses_;
    Uses result_uses_;
    std::vector<Segment> segments_;
    std::list<Capture> captures_;

    /// Each result that is handed out: its position, and its buffer's number.
    std::vector<std::pair<std::size_t, std::size_t>> handed_out_;
    /// The results where the steps leave them, and the layouts in which the caller gets them.
    std::vector<Array> results_;
    std::vector<LayoutPtr> result_layouts_;
};

}  // namespace tenon::internal
