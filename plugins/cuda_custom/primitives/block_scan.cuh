// Running sums over the threads of a block.
#pragma once

constexpr int block_warps = block_size / 32;

template <class T>
struct Scanned {
    /// Of the threads before this one.
    T before;
    T total;
};

/// All threads of the block must call this.
template <class T>
Scanned<T> scan_block(T value) {
    __shared__ T warp_totals[block_warps];
    const u32 lane = threadIdx.x % 32;
    T sum = value;
#pragma unroll
    for (u32 distance = 1; distance < 32; distance *= 2) {
        const T other = __shfl_up_sync(~0U, sum, distance);
        if (lane >= distance) sum += other;
    }
    __syncthreads();
    if (lane == 31) warp_totals[threadIdx.x / 32] = sum;
    __syncthreads();
    Scanned<T> result{sum - value, 0};
#pragma unroll
    for (int warp = 0; warp < block_warps; ++warp) {
        if (warp < threadIdx.x / 32) result.before += warp_totals[warp];
        result.total += warp_totals[warp];
    }
    return result;
}
