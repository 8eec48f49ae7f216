// A `map_reduce` program cut into plain maps, with the reductions between them. It knows nothing of tiles or threads.
#pragma once

#include <tenon/plugin/map_reduce.hpp>

#include "block_reduce.hpp"

namespace tenon::onednn {

/// Memory that a stage reads or writes.
struct StagePlace {
    enum class Kind {
        operand,  // of the launch
        total,    // a reduction's running result for each group, in f64
        group,    // a value for each group
        term,     // a value for each element of the current block
        kept,     // a value for each element of the current groups, which is too costly to compute again
    };

    Kind kind = Kind::operand;
    DType dtype = DType::f32;
    /// One value for all elements.
    bool is_scalar = false;
};

/// A map from some places to others. It has no outputs if there is nothing to do.
struct Stage {
    plugin::Program program;
    std::vector<int> inputs;
    std::vector<int> outputs;
};

struct StageReduction {
    Reduction kind;
    int term;
    int total;
};

/// First `groups` runs once for each group, then `elements` and the reductions go over all of the groups' elements.
struct StagePass {
    Stage groups;
    Stage elements;
    std::vector<StageReduction> reductions;
};

struct MapReduceStages {
    /// Starts with the operands.
    std::vector<StagePlace> places;
    std::vector<StagePass> passes;

    /// `is_dense` tells for each operand whether the rows of its blocks are contiguous, and can be reduced in place.
    MapReduceStages(const plugin::MapReduce& problem, std::span<const plugin::TensorInfo> operands,
                    const std::vector<bool>& is_dense);
};

}  // namespace tenon::onednn
