// Element types, their conversions, and packs of them that move in one memory access. Every kernel starts with this.
// Functions carry no __device__, because that is the default under the options that NVRTC is given.
#pragma once

#include "parameters.hpp"

using namespace tenon::cuda_custom;

#define KERNEL extern "C" __global__ void __launch_bounds__(block_size)
// A kernel whose registers are capped so that `blocks` of it fit on a multiprocessor.
#define KERNEL_SHARING(blocks) extern "C" __global__ void __launch_bounds__(block_size, blocks)
// The same, for blocks of another size.
#define KERNEL_OF(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
// A kernel parameter that stays in constant memory even if it is indexed at run time.
#define CONSTANT const __grid_constant__

/// From Hopper on, a kernel in a graph is launched while those before it still run, which hides the time that launching
/// takes. It then waits here, before it touches memory. The compiler inserts the call where a kernel has none.
inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

using i8 = signed char;
using i16 = short;
using u8 = unsigned char;
using u16 = unsigned short;
using f32 = float;
using f64 = double;

struct bf16 {
    u16 bits;
};

struct f16 {
    u16 bits;
};

/// The driver's description of a `TensorView`.
struct alignas(64) TensorMap {
    u64 words[16];
};

template <int Count>
struct TensorMaps {
    TensorMap of[Count];
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class T>
constexpr bool is_real = is_same<T, f32> || is_same<T, f64>;

template <bool Condition, class Then, class Else>
struct Choice {
    using Type = Then;
};

template <class Then, class Else>
struct Choice<false, Then, Else> {
    using Type = Else;
};

template <bool Condition, class Then, class Else>
using Choose = typename Choice<Condition, Then, Else>::Type;

/// The type in which a floating type is computed.
template <class T>
using WideOf = Choose<is_same<T, f64>, f64, f32>;

/// A pointer into shared memory, as PTX takes it.
inline u32 shared_address(const void* pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

inline f32 infinity() {
    return __uint_as_float(0x7f800000U);
}

inline f32 to_f32(f16 value) {
    f32 result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

inline f16 to_f16(f32 value) {
    f16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

inline bf16 to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
    bf16 result;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
#else
    const u32 word = __float_as_uint(value);
    return {u16(value != value ? 0x7fffU : (word + 0x7fffU + (word >> 16 & 1U)) >> 16)};
#endif
}

/// Converts one element by the rules of docs/kernels.md.
template <class To, class From>
To convert(From value) {
    if constexpr (is_same<To, From>) {
        return value;
    } else if constexpr (is_same<From, bf16>) {
        return convert<To>(__uint_as_float(u32(value.bits) << 16));
    } else if constexpr (is_same<From, f16>) {
        return convert<To>(to_f32(value));
    } else if constexpr (is_same<To, bf16>) {
        return to_bf16(f32(value));
    } else if constexpr (is_same<To, f16>) {
        return to_f16(f32(value));
    } else if constexpr (sizeof(To) < 4 && !is_same<To, bool> && is_real<From>) {
        return To(i32(value));
    } else {
        return To(value);
    }
}

/// `value` rounded to bf16. It is converted as one of a pair, since converting a single number is much slower.
inline f32 round_to_bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(value), "f"(0.0F));
    return __uint_as_float(word);
#else
    return convert<f32>(to_bf16(value));
#endif
}

/// Two numbers rounded to 16 bits, as one word, from Ampere on.
template <class Half>
u32 pair_of(f32 first, f32 second) {
    u32 word;
    if constexpr (is_same<Half, bf16>) {
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    } else {
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    }
    return word;
}

/// Neighbouring elements, aligned so that they move in accesses of up to 16 bytes.
template <class T, int Width>
struct alignas(Width == 1               ? alignof(T)
               : sizeof(T) * Width < 16 ? sizeof(T) * Width
                                        : 16) Pack {
    T lanes[Width];

    T& operator[](int lane) { return lanes[lane]; }
    const T& operator[](int lane) const { return lanes[lane]; }
};

/// A pack as whole words, if it fills them. The compiler would give each narrow lane a register of its own, and wait
/// for a load in order to do so.
template <class T, int Width>
struct PackedWords {
    static constexpr int lanes_in_word = 4 / sizeof(T);
    static constexpr bool is_needed = sizeof(T) < 4 && sizeof(T) * Width % 4 == 0;
    using Stored = Choose<is_needed, Pack<u32, sizeof(T) * Width / 4>, Pack<T, Width>>;

    Stored stored;

    static PackedWords at(const T* address) { return {*reinterpret_cast<const Stored*>(address)}; }

    Pack<T, Width> lanes() const {
        if constexpr (is_needed) {
            Pack<T, Width> pack;
#pragma unroll
            for (int lane = 0; lane < Width; ++lane) {
                const Choose<sizeof(T) == 2, u16, u8> bits =
                    stored[lane / lanes_in_word] >> lane % lanes_in_word * 8 * sizeof(T);
                memcpy(&pack[lane], &bits, sizeof bits);
            }
            return pack;
        } else {
            return stored;
        }
    }
};

template <int Width, class T>
Pack<T, Width> load(const T* address) {
    return PackedWords<T, Width>::at(address).lanes();
}

template <int Width, class T>
void store(T* address, const Pack<T, Width>& pack) {
    *reinterpret_cast<Pack<T, Width>*>(address) = pack;
}

/// The pack whose lanes are `value_of(lane)`, converted to T.
template <class T, int Width, class Function>
Pack<T, Width> make_pack(Function value_of) {
    Pack<T, Width> pack;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) pack[lane] = convert<T>(value_of(lane));
    return pack;
}

template <class T, int Width>
Pack<T, Width> operator+(const Pack<T, Width>& a, const Pack<T, Width>& b) {
    return make_pack<T, Width>([&](int lane) { return a[lane] + b[lane]; });
}

/// Loads a pack and converts it.
template <class To, int Width, class T>
Pack<To, Width> load_as(const T* address) {
    const Pack<T, Width> pack = load<Width>(address);
    return make_pack<To, Width>([&](int lane) { return pack[lane]; });
}
