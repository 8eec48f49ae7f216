// For each op of cpu_reference: its results in f64, and how far a correct kernel may be from them before it stores
// them.
#pragma once

#include <tenon/core/op.hpp>
#include "comparison.hpp"

namespace tenon::differential {

/// Row-major, and f64 where they are floating.
using Estimates = std::vector<Estimate>;

/// Room for the estimate of `output`, with bounds of 0.
Estimate blank_estimate(const Array& output);

Estimates estimate_map(const Call& call, const Estimates& inputs);

/// Sets the bounds of outputs whose values are there.
using Rule = void (*)(const Attributes&, const Estimates& inputs, Estimates& outputs);

/// For an op whose error goes with the norm of a whole matrix or line. Throws for any other.
Rule normwise_rule_of(std::string_view op);

/// Any op but `map`. Throws if there is no rule for it.
Estimates estimate_kernel(const Op& op, const Call& call, const Estimates& inputs);

}  // namespace tenon::differential
