// A node with its plan, ready to run wherever its buffers lie.
#pragma once

#include "dispatch/plan.hpp"
#include "graph/graph.hpp"

namespace tenon::internal {

/// By buffer number, where each starts during one run.
using Addresses = SmallVector<Address, 32>;

class Step {
public:
    /// It refers to `node`, which must stay where it is.
    explicit Step(const GraphNode& node);

    const GraphNode& node() const { return *node_; }

    /// Null if the step is a decomposition, or runs on the host.
    const Prepared* kernel() const { return kernel_; }

    std::size_t workspace_bytes() const { return workspace_bytes_; }

    /// Launches the kernel, on the device's own stream unless another is given.
    void launch(const Addresses& addresses, Address workspace, void* stream = nullptr) const;

    /// Runs it as `apply` would, with a workspace of its own, and in sight of observers, the profiler and the log.
    void execute(const Addresses& addresses) const;

private:
    const GraphNode* node_;
    std::shared_ptr<const Plan> plan_;
    const Prepared* kernel_ = nullptr;
    std::size_t workspace_bytes_ = 0;

    /// As they would be if every buffer started at null.
    Prepared::Places places_;

    /// The position among those of each operand that lies in a buffer, with its number.
    SmallVector<std::pair<std::uint32_t, std::uint32_t>, 6> in_buffers_;
};

/// Whether anything on this thread has to be told of each kernel.
bool are_kernels_watched();

}  // namespace tenon::internal
