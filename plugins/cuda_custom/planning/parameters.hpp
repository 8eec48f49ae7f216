// The kernel parameters that the host fills in. Both the host compiler and NVRTC read this file, so it includes
// nothing.
#pragma once

namespace tenon::cuda_custom {

using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

/// Threads per block, unless a kernel is declared with KERNEL_OF.
constexpr int block_size = 256;

/// A divisor with what turns division into a multiplication and a shift (Granlund and Montgomery, PLDI 1994).
struct Divisor {
    u64 value;
    u64 multiplier64;
    u32 multiplier32;
    u32 shift;
};

/// The positions [begin, end) of a loop nest.
struct Range {
    u64 begin;
    u64 end;
};

/// Each operand's stride along an op's axis, in elements.
struct AxisStrides {
    u64 of[4];
};

/// How blocks share `count` lines of `length` elements. A team of threads works on one line, a block holds a group of
/// teams, and a long line is cut into `splits` chunks that go to different blocks.
struct Lines {
    u64 count;
    u64 length;
    u64 chunk;
    Divisor groups;
    u32 splits;
    /// A power of two.
    u32 team_size;
    /// Where the bits of a thread's index that number it within its team begin, and those that number the team.
    u32 member_shift;
    u32 team_shift;
};

/// One map of a `map_each` launch.
struct MapExtent {
    u64 count;
    u32 first_block;
    u32 is_aligned;
};

/// The strides of one factor of a matrix product: from row to row of the left one or column to column of the right
/// one, and along the summed axis.
struct FactorStrides {
    u64 outer;
    u64 depth;
};

struct MatrixStrides {
    u64 row;
    u64 column;
};

/// A batch of matrix products, cut into tiles. A tile sums `chunk` of the depth.
struct Product {
    Divisor rows;
    Divisor columns;
    u64 depth;
    u64 chunk;
    u64 output_count;
    Divisor row_tiles;
    Divisor column_tiles;
    Divisor splits;
    FactorStrides left;
    FactorStrides right;
    MatrixStrides output;
    u64 bias_stride;
};

/// One matrix product whose number of columns is a constant of its kernel. A block sums `chunk` of the depth.
struct SingleProduct {
    u64 rows;
    u64 depth;
    u64 chunk;
    u64 splits;
    Divisor blocks_per_chunk;
    FactorStrides left;
    FactorStrides right;
};

/// The elements of one factor in a slice of tf32_product.cu.
constexpr int tf32_slice_size = 4096;

/// A gather or scatter of `count` elements, whose indices run along an axis of `length` and point into one of `size`.
struct Indexing {
    u64 count;
    u64 length;
    i64 size;
    u64 wraps;
};

/// The largest output that a block of `scatter_add` sums in shared memory.
constexpr int most_bins = 2048;

/// Rows of `packs` that are added to those at `targets`, from those of a table at `sources`.
struct RowSums {
    Divisor packs;
    Indexing targets;
    Indexing sources;
    u64 output_stride;
    u64 index_stride;
    u64 table_stride;
    u64 pick_stride;
    u64 factor_stride;
};

/// The terms that a thread of `add_rows` takes.
constexpr int row_batch = 8;

/// A search of `flags` for the `rows` that are set, in which each block has a `chunk`.
struct Compaction {
    u64 flags;
    u64 chunk;
    u64 rows;
};

/// The flags that a thread of `nonzero` reads at once, and those of a block.
constexpr int flag_width = 16;
constexpr int flag_tile = flag_width * block_size;

/// Consecutive elements that a thread of `scan` takes at once.
constexpr int scan_width = 4;

enum class Reduction { sum, prod, max, min, argmax, argmin };

enum class LossReduction : u32 { none, sum, mean };

struct CrossEntropy {
    u64 rows;
    Divisor classes;
    MatrixStrides logits;
    MatrixStrides gradient;
    u64 target_stride;
    u64 loss_stride;
    u64 grad_stride;
    i64 ignore_index;
    LossReduction reduction;
    /// Whether an earlier launch has stored the divisor.
    u32 has_divisor;
};

/// One spatial axis of a window, for kernels that have the sizes as constants. They list the innermost first.
struct WindowAxis {
    i32 input;
    i32 output;
    i32 window;
    i32 stride;
    i32 padding;
    i32 dilation;
};

struct PoolAxis {
    Divisor input;
    Divisor output;
    Divisor stride;
    i32 window;
    i32 padding;
    i32 dilation;
};

/// A pooling of channels-last images that writes `count` elements.
struct Pooling {
    u64 count;
    Divisor channels;
    PoolAxis axes[3];
    u64 counts_padding;
};

}  // namespace tenon::cuda_custom
