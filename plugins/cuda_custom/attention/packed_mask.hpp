// The launch that packs an attention's mask, as mask_tiles.cuh says.
#pragma once

#include "attention_parameters.hpp"
#include "planning/recipe.hpp"

namespace tenon::cuda_custom {

/// An axis of size 1 counts as broadcast.
HeadStrides strides_of(const TensorInfo& tensor);

/// A mask's place in the workspace.
class PackedMask {
public:
    PackedMask(Recipe& recipe, const TensorInfo& mask);

    /// Not if it has biases whose tiles would be mostly padding, as with few queries. Bits take little room anyway.
    static bool suits(const TensorInfo& mask);

    /// Tells `problem` how to find the tiles. `has_keys` is whether the blocks that read them have keys as their own
    /// rows.
    static void describe(const TensorInfo& mask, bool has_keys, Attention& problem);

    /// Adds the launch that fills it from `source`.
    void fill(Recipe& recipe, Binding source, bool has_keys) const;

    Binding kinds;
    Binding tiles;

private:
    TensorInfo mask_;
};

}  // namespace tenon::cuda_custom
