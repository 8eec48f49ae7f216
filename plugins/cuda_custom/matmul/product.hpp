// Matrix products with a map behind them, on the kernels that include product.cuh.
#pragma once

#include "elementwise/fused_map.hpp"
#include "tile_parameters.hpp"

namespace tenon::cuda_custom {

constexpr int bias_input = 2;

/// One factor. Its outer axis is the left one's rows, or the right one's columns.
struct ProductFactor {
    Binding binding;
    i64 size = 1;
    i64 outer_stride = 0;
    i64 depth_stride = 0;
    int alignment = 1;
    /// Whether it stands for a convolution's patches. The strides are then unused.
    bool is_patches = false;
    /// If it is quantised, the bits of a code, and where the scales are. The strides then count codes.
    int code_bits = 0;
    Binding scales = {};

    bool runs_along_depth() const { return depth_stride == 1; }
};

/// The sum over all rows of one of the map's carried outputs, as for a bias's gradient.
struct ColumnSum {
    int term;
    TensorInfo tensor;
    Binding binding;
};

/// An op, seen as a batch of matrix products.
struct ProductView {
    DType dtype = DType::f32;
    ProductFactor left;
    ProductFactor right;
    i64 depth = 1;
    /// The axes of the op's output that make up the columns, outermost first. The others are the rows.
    Dims column_axes;
    bool allows_tf32 = false;
    /// For patches: the images' channels, and the initialisers of their `WindowAxis` list.
    i64 channels = 0;
    std::string window_axes;
    /// Two axes, with the strides of the left factor and of the right one.
    Loop batches{{1, 1}, {{0, 0}, {0, 0}}};
    /// Whether it needs 64-bit offsets.
    bool is_wide = false;
    /// Null unless the kernel, and not the map, adds it.
    Binding bias;
    i64 bias_stride = 0;
    /// Only for a single matrix on Hopper, whose depth is then not split.
    std::optional<ColumnSum> column_sum;

    /// Lets the kernel add the op's bias, if it has one. `inputs` holds the operand number of each input.
    void take_bias(const Problem& problem, const Dims& inputs) {
        if (!problem.has_input(bias_input)) return;
        bias = operand(inputs[bias_input]);
        bias_stride = problem.input(bias_input).strides[0];
    }

    double multiply_adds() const {
        return static_cast<double>(batches.count() * left.size) * static_cast<double>(right.size) *
               static_cast<double>(depth);
    }
};

/// A thin kernel takes all of an axis of at most this size in one thread.
constexpr i64 thin_size = 16;

/// A thin kernel gives each thread the whole of a depth of at most this size.
constexpr i64 shallow_depth = 32;

/// The blocks of a kernel that includes product.cuh.
struct ProductGrid {
    i64 blocks;
    /// The shares of the work that sum the same `chunk` of the depth.
    i64 blocks_per_chunk;
    i64 chunk;
    /// The number of columns that the map takes at once divides this.
    i64 widest;
};

/// Adds the launch that sums `splits` of `partials`, in the wide type, into `result`, which has no gaps.
void add_join(Recipe& recipe, Binding partials, i64 splits, const TensorInfo& result, Binding home, const Gpu& gpu);

/// Completes `source`, and adds its launch and, if the depth is split, the join's. Returns the former.
Step& launch_product(Recipe& recipe, Source source, const ProductView& product, const FusedMap& map,
                     const ProductGrid& grid, const Gpu& gpu);

/// The parameter of tiles.cuh, where the tiles of one cluster have `stack_rows` together.
MatrixTiles tiles_of(const ProductView& product, i64 stack_rows, i64 tile_columns);

/// As `launch_product`, for a kernel that includes tiles.cuh.
Step& launch_tiles(Recipe& recipe, Source source, const ProductView& product, const FusedMap& map, ProductGrid grid,
                   const Gpu& gpu);

/// Whether `plan_single_product` has the best kernel for it.
bool suits_single_product(const ProductView& product, const Gpu& gpu);

/// Whether that kernel passes weights through the tensor cores, for a few rows of 16 bits.
bool streams_to_tensor_cores(const ProductView& product, const Gpu& gpu);

/// Launches for matrix products on tensor cores, in large tiles. Their sums, with the bias, are the first input of
/// `map`.
Recipe plan_tiled_matmul(ProductView product, const FusedMap& map, const Gpu& gpu);

/// Launches for a product whose sums are the first input of `map`, if `suits_single_product`.
/// Its kernels are specialised to the columns, so that a new batch size compiles nothing.
Recipe plan_single_product(const ProductView& product, const FusedMap& map, const Gpu& gpu);

}  // namespace tenon::cuda_custom
