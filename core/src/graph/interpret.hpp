// Running a graph op by op, as eager code would.
#pragma once

#include "graph.hpp"

namespace tenon::internal {

/// Where a buffer lies during one run. An output's storage is a placeholder until the run gives it memory.
struct Binding {
    std::shared_ptr<Storage> storage;
    std::size_t offset = 0;
};

/// By buffer number. Temporaries and the graph's own constants need none.
using Bindings = SmallVector<Binding, 32>;

/// The same memory without a version or claims, for work that was accounted for when it was recorded.
std::shared_ptr<Storage> alias_of(Device device, void* buffer, std::size_t bytes);

/// Applies each node, and frees each temporary after its last use. Under a recorder, that records the nodes once more.
void interpret(const Graph& graph, const Bindings& bindings);

}  // namespace tenon::internal
