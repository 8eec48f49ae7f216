// The PTX behind kernels on tensor cores, for Ampere and later.
#pragma once

/// Starts to fill 16 bytes of shared memory with a copy of `bytes`, and zeros after them.
inline void start_partial_copy(void* shared, const void* global, u32 bytes) {
    const u32 address = shared_address(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(global), "r"(bytes) : "memory");
}

/// Starts a copy of 16 bytes to shared memory, or of zeros unless `is_inside`.
inline void start_copy(void* shared, const void* global, bool is_inside) {
    start_partial_copy(shared, global, is_inside ? 16 : 0);
}

/// Makes a group of the copies that this thread has started since the last call.
inline void close_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but the latest `Pending` of this thread's groups.
template <int Pending>
void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Adds half of the last place that the tensor cores keep, so that they round to nearest where they would truncate.
/// With the conversion instruction instead, the assembler copies every operand of every product.
inline u32 to_tf32(f32 value) {
    return __float_as_uint(fmaf(__uint_as_float(__float_as_uint(value) & 0xff800000U), 0x1p-11F, value));
}

/// A warp adds a [16, 8] times b [8, 8] to `sums`. With g = lane / 4 and t = lane % 4, a lane holds
/// a at (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4); b at (t, g) and (t + 4, g); and
/// the sums at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
inline void multiply_tf32(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
