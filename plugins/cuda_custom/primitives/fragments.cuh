// More PTX for Ampere and later: small copies, matrices loaded from shared memory, and products of 16-bit ones.
#pragma once

/// Starts a copy of 4 or 8 bytes to shared memory, or of zeros unless `is_inside`.
template <int Bytes>
void start_small_copy(void* shared, const void* global, bool is_inside) {
    const u32 address = shared_address(shared);
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(global), "n"(Bytes),
                 "r"(is_inside ? Bytes : 0)
                 : "memory");
}

/// A warp loads four matrices of 8 lines of 16 bytes, where lane 8 m + i names line i of matrix m. With g = lane / 4
/// and t = lane % 4, a lane gets word t of line g of each; or if `Transposes`, half-word g of lines 2t and 2t + 1.
template <bool Transposes>
void load_matrices(u32 (&words)[4], const void* line) {
    const u32 address = shared_address(line);
    if constexpr (Transposes) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
    }
}

#define MULTIPLY_HALVES(type)                                                           \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

/// As `multiply_tf32`, where each word holds two neighbours along the depth.
template <class Half>
void multiply_halves(f32 (&sums)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    if constexpr (is_same<Half, bf16>) {
        MULTIPLY_HALVES("bf16");
    } else {
        MULTIPLY_HALVES("f16");
    }
}
