// A warp's `warp_rows` x `warp_columns` sums of a matrix product whose factors pass through shared memory in slices:
// on tensor cores, or in registers with plain multiply-adds. Needs those two sizes and `Element`.
#pragma once

#include "convolution_parameters.hpp"
#include "fragments.cuh"
#include "tensor_cores.cuh"

using Wide = WideOf<Element>;

constexpr int full_width = 16 / sizeof(Element);
constexpr int slice_depth = slice_bytes / sizeof(Element);

/// `Outer` rows or columns of a factor by `slice_depth`. Its lines lie as in global memory: along the depth, swizzled
/// against bank conflicts, or else across it, padded.
template <int Outer, bool AlongDepth>
struct alignas(16) Slice {
    static constexpr int outer_count = Outer;
    static constexpr bool is_along_depth = AlongDepth;
    /// For steps that are multiples of 8.
    static constexpr int outer_pitch = AlongDepth ? slice_depth : 1;

    Element elements[(Outer + slice_padding) * slice_depth];

    static u32 offset(u32 outer, u32 depth) {
        if (AlongDepth) return outer * slice_depth + (depth ^ outer / 2 % 4 * full_width);
        return depth * (Outer + slice_padding) + outer;
    }
};

/// Each lane has an eighth of the rows by a quarter of the columns.
template <class Left, class Right>
class ScalarSums {
public:
    void add(const Left& left, u32 row, const Right& right, u32 column) {
#pragma unroll 1
        for (u32 depth = 0; depth < slice_depth; depth += full_width) {
            Wide a[rows][full_width];
            Wide b[columns][full_width];
            read<8>(a, left, row, row_lane(), depth);
            read<4>(b, right, column, column_lane(), depth);
            // In the order in which the right factor arrives, so that little of it is held at a time.
#pragma unroll
            for (int step = 0; step < full_width * columns; ++step) {
                const int j = Right::is_along_depth ? step / full_width : step % columns;
                const int k = Right::is_along_depth ? step % full_width : step / columns;
#pragma unroll
                for (int i = 0; i < rows; ++i) sums_[i][j] += a[i][k] * b[j][k];
            }
        }
    }

    /// Calls `function(row, column, sum)` for each of this lane's sums.
    template <class Function>
    void for_each(Function function) const {
#pragma unroll
        for (int i = 0; i < rows; ++i) {
#pragma unroll
            for (int j = 0; j < columns; ++j)
                function(place<Left, 8>(row_lane(), i), place<Right, 4>(column_lane(), j), sums_[i][j]);
        }
    }

private:
    static constexpr int rows = warp_rows / 8;
    static constexpr int columns = warp_columns / 4;

    // Each factor is shared by lanes that differ in one of the two lowest bits, which halves the cost of a wide load.
    static u32 row_lane() { return threadIdx.x / 2 % 8; }
    static u32 column_lane() { return threadIdx.x % 2 + threadIdx.x / 16 % 2 * 2; }

    template <class Factor, int Lanes>
    static u32 place(u32 lane, int at) {
        if (Factor::is_along_depth) return at * Lanes + lane;
        return (at / full_width * Lanes + lane) * full_width + at % full_width;
    }

    template <int Lanes, int Count, class Factor>
    static void read(Wide (&values)[Count][full_width], const Factor& slice, u32 outer, u32 lane, u32 depth) {
#pragma unroll
        for (int at = 0; at < Count; ++at) {
            constexpr bool is_along = Factor::is_along_depth;
            const int first = is_along ? at : at / full_width * full_width;
            const int step = place<Factor, Lanes>(0, first);
            const u32 offset = Factor::offset(outer + place<Factor, Lanes>(lane, 0) + step % 8, depth + at - first);
            const auto pack = load_as<Wide, full_width>(slice.elements + offset + step / 8 * 8 * Factor::outer_pitch);
#pragma unroll
            for (int each = 0; each < full_width; ++each)
                (is_along ? values[at][each] : values[first + each][at - first]) = pack[each];
        }
    }

    Wide sums_[rows][columns] = {};
};

/// One instruction multiplies two *octets* of rows and one of columns over two halves of 16 bytes of depth.
template <class Left, class Right>
class TensorSums {
public:
    void add(const Left& left, u32 row, const Right& right, u32 column) {
#pragma unroll
        for (u32 depth = 0; depth < slice_depth; depth += 2 * full_width) {
            u32 a[row_octets][2];
            u32 b[column_octets][2];
            read<false>(b, right, column, depth);
            read<true>(a, left, row, depth);
#pragma unroll
            for (int i = 0; i < row_octets; i += 2) {
                const u32 pair[] = {a[i][0], a[i + 1][0], a[i][1], a[i + 1][1]};
#pragma unroll
                for (int j = 0; j < column_octets; ++j) {
                    if constexpr (is_tf32) {
                        multiply_tf32(sums_[i / 2][j], pair, b[j]);
                    } else {
                        multiply_halves<Element>(sums_[i / 2][j], pair, b[j]);
                    }
                }
            }
        }
    }

    /// Calls `function(row, column, sum)` for each of this lane's sums.
    template <class Function>
    void for_each(Function function) const {
#pragma unroll
        for (int i = 0; i < row_octets; ++i) {
#pragma unroll
            for (int j = 0; j < 2 * column_octets; ++j)
                function(i * 8 + lane() / 4, j / 2 * 8 + lane() % 4 * 2 + j % 2,
                         sums_[i / 2][j / 2][i % 2 * 2 + j % 2]);
        }
    }

private:
    static constexpr bool is_tf32 = sizeof(Element) == 4;
    static constexpr int row_octets = warp_rows / 8;
    static constexpr int column_octets = warp_columns / 8;

    static int lane() { return threadIdx.x % 32; }

    static u32 rounded(u32 word) { return is_tf32 ? to_tf32(__uint_as_float(word)) : word; }

    template <bool IsLeft, int Octets, class Factor>
    static void read(u32 (&words)[Octets][2], const Factor& slice, u32 outer, u32 depth) {
        if constexpr (is_tf32 && !Factor::is_along_depth) {
            // No instruction transposes 32-bit matrices.
            const Element* own = slice.elements + Factor::offset(outer + lane() / 4, depth + lane() % 4);
#pragma unroll
            for (int at = 0; at < 2 * Octets; ++at)
                words[at / 2][at % 2] = to_tf32(own[Factor::offset(at / 2 * 8, at % 2 * 4)]);
        } else {
            // The four matrices arrive in the order in which the product takes them.
            const auto octet_of = [](u32 matrix) { return IsLeft ? matrix % 2 : matrix / 2; };
            const auto half_of = [](u32 matrix) { return IsLeft ? matrix / 2 : matrix % 2; };
            const u32 own_outer = outer + octet_of(lane() / 8) * 8 + (Factor::is_along_depth ? lane() % 8 : 0);
            const u32 own_depth = depth + half_of(lane() / 8) * full_width + (Factor::is_along_depth ? 0 : lane() % 8);
            const Element* own = slice.elements + Factor::offset(own_outer, own_depth);
#pragma unroll
            for (int octet = 0; octet < Octets; octet += 2) {
                u32 matrices[4];
                load_matrices<!Factor::is_along_depth>(matrices, own + octet * 8 * Factor::outer_pitch);
#pragma unroll
                for (int at = 0; at < 4; ++at) words[octet + octet_of(at)][half_of(at)] = rounded(matrices[at]);
            }
        }
    }

    f32 sums_[row_octets / 2][column_octets][4] = {};
};
