// A barrier for all blocks of a cooperative launch.
#pragma once

/// The driver keeps a counter for each such launch, where cooperative groups look for it too. Their header is not at
/// hand at run time.
inline u32* grid_counter() {
    u32 high;
    u32 low;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    return reinterpret_cast<u32*>(u64(high) << 32 | low) + 1;
}

/// All threads must call this. What any of them wrote before can be read afterwards.
inline void synchronize_grid() {
    __syncthreads();
    if (threadIdx.x == 0) {
        // The arrivals add up to the top bit, so the counter needs no reset.
        constexpr u32 phase_bit = 1U << 31;
        const u32 share = blockIdx.x == 0 ? phase_bit - (gridDim.x - 1) : 1;
        u32 before;
        u32 now;
        asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                     : "=r"(before)
                     : "l"(grid_counter()), "r"(share)
                     : "memory");
        do {
            asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(grid_counter()) : "memory");
        } while (((now ^ before) & phase_bit) == 0);
    }
    __syncthreads();
}
