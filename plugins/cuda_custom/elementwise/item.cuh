// A generated elementwise program, applied to `width` elements held in registers.
// Needs `width`, `operand_count`, the statements PROGRAM, and the lists INPUTS(X) and OUTPUTS(X), which expand to
// X(number, type, access) for each operand.
#pragma once

#include "arithmetic.cuh"
#include "random.cuh"

/// How the lanes of an operand lie in memory. A carried one has none: the kernel around the program sets or takes it.
enum class Access { packed, repeated, strided, immediate, carried };

struct Item {
#define MEMBER(number, T, access) Pack<T, width> operand##number;
    INPUTS(MEMBER)
    OUTPUTS(MEMBER)
    Pack<u64, width> position;
};

inline void evaluate(Item& item, ErrorRecord* errors) {
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
        PROGRAM
    }
}

/// Reads an operand's lanes. `word` is its address, or its value if it is immediate.
template <class T, Access access>
Pack<T, width> read(u64 word, Index offset, Index stride) {
    const T* first = reinterpret_cast<const T*>(word) + offset;
    if constexpr (access == Access::carried) {
        return {};
    } else if constexpr (access == Access::packed) {
        return load<width>(first);
    } else if constexpr (access == Access::strided) {
        return make_pack<T, width>([&](int lane) { return first[lane * stride]; });
    } else {
        T value;
        if constexpr (access == Access::repeated) {
            value = *first;
        } else {
            memcpy(&value, &word, sizeof value);
        }
        return make_pack<T, width>([&](int) { return value; });
    }
}

template <class T, Access access>
void write(u64 address, Index offset, Index stride, const Pack<T, width>& pack) {
    T* first = reinterpret_cast<T*>(address) + offset;
    if constexpr (access == Access::packed) {
        store(first, pack);
    } else if constexpr (access != Access::carried) {
#pragma unroll
        for (int lane = 0; lane < width; ++lane) first[lane * stride] = pack[lane];
    }
}
