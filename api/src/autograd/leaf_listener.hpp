// A hook into `backward()`, through which work on gradients can start before the pass has ended.
#pragma once

#include <tenon/tensor.hpp>

#include <atomic>
#include <unordered_set>

namespace tenon::internal {

/// Follows one backward pass. If the pass throws, it is destroyed without `finish`.
class LeafListener {
public:
    using Leaves = std::unordered_set<const TensorData*>;

    /// Called before a pass starts, with the leaves that it will reach. It may return null.
    using Factory = std::unique_ptr<LeafListener> (*)(const Leaves& leaves, BackwardOptions options);
    static inline std::atomic<Factory> factory = nullptr;

    virtual ~LeafListener() = default;

    /// The pass will add nothing more to this leaf's gradient.
    virtual void on_complete(const TensorData* leaf) = 0;
    virtual void finish() = 0;
};

}  // namespace tenon::internal
