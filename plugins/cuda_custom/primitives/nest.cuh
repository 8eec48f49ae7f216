// From a thread's position to its elements. Needs `Index` (u32 if all positions and offsets are below 2^31, else u64)
// and `max_rank`.
#pragma once

inline u32 operator/(u32 number, const Divisor& divisor) {
    return (__umulhi(number, divisor.multiplier32) + number) >> divisor.shift;
}

inline u64 operator/(u64 number, const Divisor& divisor) {
    return (__umul64hi(number, divisor.multiplier64) + number) >> divisor.shift;
}

/// Divides `number` in place, and returns the remainder.
template <class Number>
Number take_remainder(Number& number, const Divisor& divisor) {
    const Number whole = number;
    number = whole / divisor;
    return whole - number * Number(divisor.value);
}

inline Index thread_position() {
    return Index(blockIdx.x) * block_size + threadIdx.x;
}

/// The sum of `term(first)`, `term(first + step)` and so on before `end`, with four terms' loads in flight.
template <class Function>
auto sum_over(Index first, Index step, Index end, Function term) {
    using Sum = decltype(term(first));
    Sum total{};
#pragma unroll 1
    for (; first < end; first += 4 * step) {
        Sum terms[4];
#pragma unroll
        for (int at = 0; at < 4; ++at) terms[at] = term(first + at * step < end ? first + at * step : first);
#pragma unroll
        for (int at = 0; at < 4; ++at) total = total + (first + at * step < end ? terms[at] : Sum{});
    }
    return total;
}

template <int Operands>
struct Offsets {
    Index of[Operands];
};

/// A loop nest over several strided operands. Its rank is a run-time value, so that few kernels serve all layouts.
template <int Operands>
struct Nest {
    struct Axis {
        Divisor size;
        u64 strides[Operands];
    };

    u64 origin[Operands];
    u64 inner_count;
    u64 outermost_strides[Operands];
    /// The other axes, innermost first.
    Axis inner[max_rank - 1];

    /// Each operand's element offset in iterations `first`, `first + step` and so on. Those from `end` on get the
    /// offsets of `first`, so that loads need no branches between them.
    template <int Count>
    void locate(Offsets<Operands> (&offsets)[Count], Index first, Index step, Index end) const {
        Index positions[Count];
#pragma unroll
        for (int at = 0; at < Count; ++at) {
            positions[at] = first + at * step < end ? first + at * step : first;
            offsets[at] = {};
            advance(offsets[at], 1, origin);
        }
#pragma unroll 1
        for (int axis = 0; axis < int(inner_count); ++axis) {
#pragma unroll
            for (int at = 0; at < Count; ++at) {
                advance(offsets[at], take_remainder(positions[at], inner[axis].size), inner[axis].strides);
            }
        }
#pragma unroll
        for (int at = 0; at < Count; ++at) advance(offsets[at], positions[at], outermost_strides);
    }

    Offsets<Operands> locate(Index position) const {
        Offsets<Operands> offsets[1];
        locate(offsets, position, 0, 0);
        return offsets[0];
    }

    Index innermost_stride(int operand) const {
        return Index(inner_count == 0 ? outermost_strides[operand] : inner[0].strides[operand]);
    }

private:
    static void advance(Offsets<Operands>& offsets, Index steps, const u64* strides) {
#pragma unroll
        for (int operand = 0; operand < Operands; ++operand) offsets.of[operand] += steps * Index(strides[operand]);
    }
};
