// The passes that know layers, which the core does not.
#pragma once

#include "passes/constant_work.hpp"

namespace tenon::internal {

struct LayerPasses {
    /// Makes use of work on constant inputs being free.
    void (*on_constants)(Graph& graph, const ConstantInputs& inputs);

    /// Runs once regions have been formed.
    void (*on_regions)(Graph& graph);
};

}  // namespace tenon::internal
