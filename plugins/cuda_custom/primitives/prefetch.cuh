// Fetching weights into the cache while earlier kernels still run. That reads no value, so it needs no wait.
#pragma once

/// More would push the first bytes out again before they are used.
constexpr u64 most_prefetched_bytes = 32 << 20;

/// Asks for this block's share of `bytes`, from an address that is aligned to 16.
inline void prefetch_share(const void* start, u64 bytes) {
#if __CUDA_ARCH__ >= 900
    constexpr u64 piece = 2048;
    const u64 share = (bytes + gridDim.x * piece - 1) / (gridDim.x * piece) * piece;
    const u64 first = blockIdx.x * share + threadIdx.x * piece;
    if (threadIdx.x * piece < share && first + piece <= min(bytes, most_prefetched_bytes)) {
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(static_cast<const char*>(start) + first),
                     "n"(u32(piece)));
    }
#endif
}
