// Replaying steps as graphs of the device's own, such as CUDA graphs.
//
// Those hold addresses, while a run's inputs and outputs lie wherever they lie. Mostly they take turns among a few
// places, and each set of places gets its own graphs. A buffer that keeps moving is copied to or from a fixed place if
// it is small, and otherwise the steps that use it are launched singly, between the graphs.
#pragma once

#include <list>
#include <mutex>

#include "graph/interpret.hpp"
#include "placement.hpp"
#include "step.hpp"

namespace tenon::internal {

class DeviceGraphs {
public:
    /// It refers to `graph` and `steps`.
    DeviceGraphs(const Graph& graph, const std::vector<Step>& steps, std::vector<Lifetime> lifetimes,
                 std::size_t eager_bytes);

    /// `addresses` has those of the inputs. Returns false, and does nothing, if this run has to go kernel by kernel.
    bool try_to_run(const Bindings& bindings, Addresses& addresses);

private:
    using Blocks = std::array<std::shared_ptr<Storage>, Placement::block_count>;

    /// An input or an output.
    struct Slot {
        std::size_t number;
        bool is_output;
        bool is_written = false;

        /// What the last run made of an output.
        std::weak_ptr<Storage> latest = {};

        /// Whether its address has changed too often for graphs to hold it.
        bool moves = false;
        std::shared_ptr<Storage> fixed_place = {};
    };

    /// Consecutive steps that are one graph, or a single step.
    struct Segment {
        std::size_t first;
        std::size_t stop;
        bool waits_for_collectives = false;
        std::vector<std::vector<std::int32_t>> waits = {};
    };

    /// The addresses of the blocks, and then of each slot that neither moves nor lies in a block.
    using Key = SmallVector<Address, 32>;

    struct Capture {
        Key key;
        bool is_due;

        /// For each segment, or null.
        std::vector<std::shared_ptr<void>> graphs = {};
    };

    /// Returns whether an output that may share a block has outlived the next run's start, and so no longer may.
    bool notice_kept_outputs();

    void place();
    void cut_into_segments();
    Blocks take_blocks();
    Key bind(const Bindings& bindings, const Blocks& blocks, Addresses& addresses) const;
    Capture* capture_for(const Key& key);
    void give_up_on_what_moves_most();
    Address workspace_of(std::size_t step, const Blocks& blocks) const;
    std::shared_ptr<void> capture(Segment& segment, const Addresses& addresses, const Blocks& blocks) const;
    void launch(const Capture* capture, const Addresses& addresses, const Blocks& blocks) const;
    void copy_moving(bool outputs, const Addresses& own_addresses) const;

    const Graph& graph_;
    const std::vector<Step>& steps_;
    std::vector<Lifetime> lifetimes_;
    std::size_t eager_bytes_;
    Device device_;

    std::mutex mutex_;
    bool has_run_ = false;
    std::vector<Slot> slots_;
    std::vector<bool> may_share_;
    std::optional<Placement> placement_;
    std::vector<Segment> segments_;

    /// The most recently used first.
    std::list<Capture> captures_;

    /// Blocks go back to the pool between runs, unless they then come back at ever new addresses.
    std::array<bool, Placement::block_count> keeps_block_ = {};
    Blocks kept_blocks_;
};

}  // namespace tenon::internal
