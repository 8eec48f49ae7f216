// thin_product.cu's sums where each member of a team has a whole tile of its own. Members are `member_stride` apart.
#pragma once

constexpr int packs_per_row = tile_columns / width;
constexpr int pack_count = tile_rows * packs_per_row;

using Tile = Sums[pack_count];

inline void multiply_step(Tile& sums, const Buffers& buffers, const SingleProduct& product, Place corner, Rest depth) {
    Fragment<tile_rows> left;
    Fragment<tile_columns> right;
    LEFT.read(left, {corner.row, Index(product.rows)}, depth);
    RIGHT.read(right, {corner.column, columns}, depth);
#pragma unroll
    for (int at = 0; at < step_depth; ++at) {
#pragma unroll
        for (int place = 0; place < tile_rows * tile_columns; ++place) {
            sums[place / width][place % width] += left[place / tile_columns][at] * right[place % tile_columns][at];
        }
    }
}

/// Leaves the team's sums with its first member. All threads of the block must call this.
inline void gather_team(Tile& sums, int team, int member) {
    constexpr int per_warp = team_size * member_stride < 32 ? team_size : 32 / member_stride;
    constexpr int warps = team_size / per_warp;
#pragma unroll 1
    for (int distance = 1; distance < per_warp; distance *= 2) {
#pragma unroll
        for (int at = 0; at < pack_count * width; ++at) {
            Wide& sum = sums[at / width][at % width];
            sum += __shfl_xor_sync(~0U, sum, distance * member_stride);
        }
    }
    if constexpr (warps > 1) {
        __shared__ Sums shares[warps][pack_count][teams];
#pragma unroll
        for (int at = 0; at < pack_count && member % per_warp == 0; ++at)
            shares[member / per_warp][at][team] = sums[at];
        __syncthreads();
#pragma unroll 1
        for (int warp = 1; warp < warps && member == 0; ++warp) {
#pragma unroll
            for (int at = 0; at < pack_count; ++at) sums[at] = sums[at] + shares[warp][at][team];
        }
    }
}

class TeamSums {
public:
    const int member = threadIdx.x / member_stride % team_size;
    const int team = member_stride == 1 ? threadIdx.x / team_size : threadIdx.x % member_stride;

    /// Where a round starts for this thread.
    Index first_depth() const { return member * step_depth; }

    void add_round(const Buffers& buffers, const SingleProduct& product, Place corner, Rest depth) {
#pragma unroll
        for (int step = 0; step < steps_in_flight; ++step)
            multiply_step(sums_, buffers, product, corner, {depth.first + step * team_size * step_depth, depth.end});
    }

    void hand_on(const Buffers& buffers, const SingleProduct& product, Place corner, Index split) {
        gather_team(sums_, team, member);
        Place places[pack_count];
#pragma unroll
        for (int at = 0; at < pack_count; ++at)
            places[at] = {corner.row + at / packs_per_row, corner.column + at % packs_per_row * width};
        if (member == 0) deliver(buffers, product, split, sums_, places);
    }

private:
    Tile sums_ = {};
};
