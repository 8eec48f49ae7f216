// The PTX that Hopper adds: barriers that count bytes, the copy engine (TMA), clusters and products by warp groups.
#pragma once

/// Four neighbouring warps.
constexpr int warp_group_size = 128;

/// A barrier in shared memory. A phase ends when enough threads have arrived and all expected bytes have been copied.
class Barrier {
public:
    void initialize(u32 arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory"); }

    void arrive_expecting(u32 bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    void expect(u32 bytes) {
        asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(bytes) : "memory");
    }

    /// Arrives at this barrier's counterpart in a block of the cluster.
    void arrive_in(u32 block) {
        asm volatile(
            "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
            "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(this)),
            "r"(block)
            : "memory");
    }

    /// Waits for the end of the phase of that parity. A new barrier counts as having ended an odd one.
    void wait(u32 parity) {
        u32 has_ended;
        do {
            asm volatile(
                "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;"
                "selp.u32 %0, 1, 0, ended; }"
                : "=r"(has_ended)
                : "r"(shared_address(this)), "r"(parity)
                : "memory");
        } while (has_ended == 0);
    }

private:
    u64 state_;
};

/// Waits for all threads of the cluster, and shows them and the copy engine the barriers that were initialised.
template <int ClusterSize>
void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    __syncthreads();
    if constexpr (ClusterSize > 1) asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// One of a block's barriers 1 to 15, which opens once `threads` have arrived or wait.
inline void wait_at(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

inline void arrive_at(int barrier, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// A warp group gives up registers, or waits until it can have more.
template <int Count>
void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// Starts to copy the box at `corner` of a tensor of four axes to the first `Blocks` blocks of the cluster, or if that
/// is 1 to this block. Each one's `barrier` counts the bytes.
template <int Blocks = 1>
void start_box_copy(void* shared, const TensorMap& map, const u32 (&corner)[4], Barrier& barrier) {
    if constexpr (Blocks == 1) {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
            "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(shared)),
            "l"(&map), "r"(shared_address(&barrier)), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3])
            : "memory");
    } else {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
            "[%0], [%1, {%3, %4, %5, %6}], [%2], %7;" ::"r"(shared_address(shared)),
            "l"(&map), "r"(shared_address(&barrier)), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]),
            "h"(u16((1 << Blocks) - 1))
            : "memory");
    }
}

/// The same for bytes in a row, a multiple of 16 and aligned to that.
inline void start_bulk_copy(void* shared, const void* global, u32 bytes, Barrier& barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                     shared_address(shared)),
                 "l"(global), "r"(bytes), "r"(shared_address(&barrier))
                 : "memory");
}

/// The reverse of `load_matrices`.
inline void store_matrices(void* line, const u32 (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(line)),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

/// Describes a factor to `multiply_async`. It has swizzled lines of 128 bytes; if they run across the depth, then in
/// boxes that are `box_bytes` apart. Adding 1 moves it on by 16 bytes.
inline u32 describe_factor(u32 address, u32 box_bytes = 64 * 128) {
    return (box_bytes >> 4 << 16) + (address >> 4 & 0x3fff);
}

/// Keeps the compiler from moving any use of the sums past this point.
template <int Count>
void pin_sums(f32 (&sums)[Count]) {
#pragma unroll
    for (f32& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

/// Comes before a warp group's products, after anything else has touched their sums.
inline void open_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Makes a group of the products that have been started since the last call.
inline void close_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the latest `Pending` groups.
template <int Pending>
void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
