// How hopper_product.cuh cuts a product into tiles, and its launch.
#pragma once

#include <functional>

#include "product.hpp"
#include "tile_parameters.hpp"

namespace tenon::cuda_custom {

/// Later GPUs do not have Hopper's `wgmma`.
inline bool is_hopper(const Gpu& gpu) {
    return gpu.architecture == 90;
}

/// The elements of depth in one slice.
inline i64 hopper_slice_depth(DType dtype) {
    return line_bytes / static_cast<i64>(size_of(dtype));
}

/// The kernel has the names.
struct HopperTiling {
    i64 strips = 1;
    i64 columns = 64;
    i64 teams = 1;
    i64 consumers = 2;
    i64 cluster_size = 1;
    /// The slices that one block sums.
    i64 chunk = 1;

    i64 rows() const { return strips * strip_rows * consumers / teams; }
};

struct HopperWork {
    const ProductView& product;
    const FusedMap& map;
    /// The stacks of `rows` that cover all rows of the result.
    std::function<i64(i64 rows)> count_stacks;
    /// Whether the kernel's `Tile` and `Fetcher` know of clusters.
    bool allows_clusters = false;
};

/// A tensor of four axes whose boxes have lines as slices do. `lines` is a box's extent along the other three.
TensorView swizzled_view(Binding address, DType dtype, Dims shape, Dims strides, Dims lines);

/// One `wgmma` of 64 rows. Only its left factor can be in registers.
struct AsyncProduct {
    enum Factor { along_depth, across_depth, in_registers };

    DType dtype;
    i64 columns;
    Factor left;
    Factor right;
};

/// Defines `multiply_async(sums, left, right, adds)`, which starts it, and overwrites the sums unless it `adds`. The
/// instruction has an operand for each sum, which C++ cannot spell for any number of them.
void define_multiply_async(Source& source, const AsyncProduct& product);

/// The tiling that a rough model expects to be fastest.
HopperTiling choose_tiling(const HopperWork& work, const Gpu& gpu);

/// Adds the launches of `source`, which includes hopper_product.cuh. `tiles` is its parameter of that name.
void launch_on_hopper(Recipe& recipe, Source source, const HopperWork& work, const HopperTiling& tiling, Words tiles,
                      std::vector<TensorView> factors, const Gpu& gpu);

}  // namespace tenon::cuda_custom
