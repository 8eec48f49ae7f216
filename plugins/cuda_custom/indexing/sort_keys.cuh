// Unsigned keys that are ordered as the elements of a sort are to be. Needs `Element`, `Key` and `sorts_indices`.
#pragma once

#include "nest.cuh"
#include "sort_parameters.hpp"

constexpr bool is_floating = is_real<Element> || sizeof(Element) == 2;
using Bits =
    Choose<sizeof(Element) == 8, u64, Choose<sizeof(Element) == 4, u32, Choose<sizeof(Element) == 2, u16, u8>>>;
constexpr Bits all_bits = Bits(~Bits(0));
constexpr Bits sign_bit = sizeof(Element) == 1 ? 0 : all_bits / 2 + 1;

/// Where a sort's input and results are. `lines` runs over all three.
struct SortedBuffers {
    const Element* input;
    /// May be null.
    Element* values;
    i64* positions;
};

/// Indices that are out of range come last, and all others need no more bits than their axis.
template <class T>
Key key_of(T element, const SortPass& pass) {
    if constexpr (sorts_indices) {
        return Key(min(u64(element < 0 ? element + pass.index_wrap : element), u64(pass.index_size)));
    } else {
        Bits bits;
        memcpy(&bits, &element, sizeof bits);
        if constexpr (is_floating) {
            const WideOf<T> value = convert<WideOf<T>>(element);
            bits = value != value ? all_bits : value < 0 ? ~bits : bits | sign_bit;
        } else {
            bits ^= sign_bit;
        }
        return Bits(pass.is_descending != 0 ? ~bits : bits);
    }
}

/// One line of a sort's input and results.
class SortedLine {
public:
    SortedLine(const SortedBuffers& buffers, const AxisStrides& strides, const Offsets<3>& start)
        : buffers_(buffers), strides_(strides), start_(start) {}

    Element operator[](Index at) const { return buffers_.input[start_.of[0] + at * Index(strides_.of[0])]; }

    /// A key gives its element back without a scattered read, unless it stands for both zeros or for all NaNs.
    void write(Index rank, Key key, Index position, const SortPass& pass) const {
        buffers_.positions[start_.of[2] + rank * Index(strides_.of[2])] = position;
        if (sorts_indices || buffers_.values == nullptr) return;
        const Bits ascending = pass.is_descending != 0 ? ~key : key;
        const Bits bits = is_floating && ascending < sign_bit ? ~ascending : ascending ^ sign_bit;
        Element value;
        memcpy(&value, &bits, sizeof value);
        if (is_floating && (ascending == sign_bit || ascending == all_bits)) value = (*this)[position];
        buffers_.values[start_.of[1] + rank * Index(strides_.of[1])] = value;
    }

private:
    const SortedBuffers& buffers_;
    const AxisStrides& strides_;
    Offsets<3> start_;
};
