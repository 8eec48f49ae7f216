// The instruction sets for which the files of this folder are compiled: AVX-512, AVX2 and Highway's portable fallback.
// Each file includes itself once per set through <hwy/foreach_target.h>, so this header has to come before that one.
//
// Simple loops are left to the compiler under `omp simd`, which covers every element type and the loop's tail.
// Highway's vectors are for what it would not find: math functions, shuffles, and values held in registers.
#pragma once

#ifdef __aarch64__
// Every 64-bit Arm has NEON, so there is nothing to choose. The kernels need a length of vector that is known early.
#define HWY_COMPILE_ONLY_STATIC
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#else
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#endif
