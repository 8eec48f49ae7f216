// The barrier and the shared memory of a cluster of blocks, from Hopper on.
#pragma once

/// What this thread has stored is seen by those who then pass `await_cluster`.
inline void arrive_in_cluster() {
    asm volatile("barrier.cluster.arrive;" ::: "memory");
}

/// The same without a word on memory, which is much quicker.
inline void announce_start_in_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

/// Waits until all threads of the cluster have arrived.
inline void await_cluster() {
    asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// The same place in the shared memory of block `rank`, which must have started and not yet ended.
template <class T>
T* in_block(T* shared, u32 rank) {
    u64 address;
    asm("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(shared), "r"(rank));
    return reinterpret_cast<T*>(address);
}
