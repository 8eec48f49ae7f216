// Where a graph's buffers lie when their addresses have to be known ahead, as in a device's own graphs.
#pragma once

#include <array>

#include "graph/graph.hpp"
#include "passes/arena.hpp"

namespace tenon::internal {

class Placement {
public:
    /// A run takes one block of each kind from the pool. An output that lies in one keeps all of it alive, so small
    /// outputs stay apart from large ones, and those from the temporaries if memory allows.
    enum Block : std::size_t { arena, small_outputs, large_outputs, block_count, none = block_count };

    struct Place {
        Block block = none;
        std::size_t offset = 0;
    };

    /// `lifetimes` are those of the buffers and then of the workspaces. `may_share` says by number which outputs may
    /// lie in a block. Up to `ample_bytes`, memory is spent on letting small steps run side by side.
    Placement(const Graph& graph, std::vector<Lifetime> lifetimes, const std::vector<bool>& may_share,
              std::size_t ample_bytes);

    std::size_t bytes_of(Block block) const { return bytes_[block]; }
    const Place& of_buffer(std::size_t number) const { return places_[number]; }
    const Place& of_workspace(std::size_t step) const { return places_[graph_->buffers.size() + step]; }

    /// For each step from `first` up to `stop`, the fewest earlier ones there that it has to wait for, counted from
    /// `first`. The time is quadratic in their number.
    std::vector<std::vector<std::int32_t>> find_waits(std::size_t first, std::size_t stop) const;

    /// The first later step, other than a collective, that has to wait for this one; or else the number of steps.
    std::size_t first_to_wait_for(std::size_t step) const;

private:
    /// Bytes of the arena, or of one buffer outside it.
    struct Access {
        std::size_t space;
        std::size_t start;
        std::size_t stop;
        bool is_write;
    };

    void append(Block block, std::size_t number);
    std::vector<Access> accesses_of(std::size_t step) const;
    static bool conflict(const std::vector<Access>& first, const std::vector<Access>& second);

    const Graph* graph_;
    std::vector<Lifetime> lifetimes_;
    std::vector<Place> places_;
    std::array<std::size_t, block_count> bytes_ = {};
};

}  // namespace tenon::internal
