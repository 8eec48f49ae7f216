// Finding how far to go along a direction in which a loss falls.
#pragma once

#include <tenon/tensor.hpp>

#include <functional>

namespace tenon::internal {

/// The loss at a distance along the line.
struct Probe {
    double distance = 0;
    double loss = 0;
    /// The derivative along the line, and the whole gradient.
    double slope = 0;
    Tensor gradient = {};
};

/// When a search gives up, and settles for the best point that it has.
struct SearchLimits {
    /// After the first.
    std::int64_t probes;
    /// Of the interval that holds the answer.
    double width;
};

/// A point where the loss has fallen enough from `start`, and the slope has flattened enough: the strong Wolfe
/// conditions. It tries `distance` first, and then the points that PyTorch does.
Probe strong_wolfe_search(const std::function<Probe(double)>& probe, const Probe& start, double distance,
                          SearchLimits limits);

}  // namespace tenon::internal
