#include "packed_mask.hpp"

#include "planning/geometry.hpp"

namespace tenon::cuda_custom {
namespace {

/// How many tiles differ along each axis.
Dims tile_counts(const TensorInfo& mask) {
    Dims counts;
    for (int axis = 0; axis < 4; ++axis)
        counts.push_back(mask.strides[axis] == 0 ? 1 : ceil_divide(mask.shape[axis], axis < 2 ? 1 : mask_tile_side));
    return counts;
}

i64 tile_count(const TensorInfo& mask) {
    const Dims counts = tile_counts(mask);
    return counts[0] * counts[1] * counts[2] * counts[3];
}

/// With the own rows of the blocks that read it as its rows.
TensorInfo oriented(TensorInfo mask, bool has_keys) {
    if (has_keys) {
        std::swap(mask.shape[2], mask.shape[3]);
        std::swap(mask.strides[2], mask.strides[3]);
    }
    return mask;
}

i64 tile_bytes(DType dtype) {
    return i64{mask_tile_side} * mask_tile_side * (dtype == DType::boolean ? 1 : 32) / 8;
}

}  // namespace

HeadStrides strides_of(const TensorInfo& tensor) {
    const auto stride = [&](int axis) { return static_cast<u64>(tensor.shape[axis] > 1 ? tensor.strides[axis] : 0); };
    return {stride(0), stride(1), stride(2)};
}

PackedMask::PackedMask(Recipe& recipe, const TensorInfo& mask)
    : kinds(recipe.reserve(tile_count(mask))),
      tiles(recipe.reserve(tile_count(mask) * tile_bytes(mask.dtype))),
      mask_(mask) {}

bool PackedMask::suits(const TensorInfo& mask) {
    constexpr i64 most_growth = 4;
    const Dims counts = tile_counts(mask);
    const auto distinct = [&](int axis) { return mask.strides[axis] == 0 ? 1 : mask.shape[axis]; };
    return mask.dtype == DType::boolean ||
           counts[2] * counts[3] * mask_tile_side * mask_tile_side <= most_growth * distinct(2) * distinct(3);
}

void PackedMask::describe(const TensorInfo& mask, bool has_keys, Attention& problem) {
    const Dims counts = tile_counts(oriented(mask, has_keys));
    const auto stride = [&](int axis, i64 inner) { return static_cast<u32>(counts[axis] > 1 ? inner : 0); };
    const i64 matrix = counts[2] * counts[3];
    problem.mask_tiles = {stride(0, counts[1] * matrix), stride(1, matrix), stride(2, counts[3]), stride(3, 1)};
    problem.sharing_sequences = make_divisor(counts[0] == 1 && counts[1] > 1 ? mask.shape[0] : 1);
}

void PackedMask::fill(Recipe& recipe, Binding source, bool has_keys) const {
    const TensorInfo mask = oriented(mask_, has_keys);
    const Dims counts = tile_counts(mask);
    const MaskPacking packing{.column_tiles = make_divisor(counts[3]),
                              .row_tiles = make_divisor(counts[2]),
                              .heads = make_divisor(counts[1]),
                              .rows = static_cast<u32>(mask.shape[2]),
                              .columns = static_cast<u32>(mask.shape[3]),
                              .strides = strides_of(mask),
                              .column_stride = static_cast<u64>(mask.strides[3])};
    const Source kernel = Addressing(false).source("pack_mask.cu").type("Mask", mask.dtype);
    recipe.launch(kernel, "pack_mask", tile_count(mask), {source, kinds, tiles}, packing).threads = mask_tile_threads;
}

}  // namespace tenon::cuda_custom
