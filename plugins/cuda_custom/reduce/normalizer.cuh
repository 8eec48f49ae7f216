// A line's maximum and the sum of its exponentials, in one pass. Needs `Element`, `width`, and the `batch` of
// packs that a thread has in flight.
#pragma once

#include "arithmetic.cuh"
#include "teams.cuh"

using Wide = WideOf<Element>;
using Elements = Pack<Element, width>;

/// For 16-bit elements the full `exp` would take as long as memory does. The terms that count have small powers.
inline Wide exponential(Wide power) {
    return sizeof(Element) == 2 ? quick_exp(f32(power)) : exp(power);
}

/// `sum` is that of exp(element - largest).
struct Normalizer {
    Wide largest;
    Wide sum;
};

/// As `maximum`, in one instruction where there is one.
inline Wide larger(Wide a, Wide b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (is_same<Wide, f32>) {
        f32 result;
        asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(f32(a)), "f"(f32(b)));
        return result;
    }
#endif
    return maximum(a, b);
}

/// Each lane has its own maximum and sum until the end, so that the lanes' instructions do not wait for each other.
template <int Count>
Normalizer including(const Normalizer& known, const Elements (&packs)[Count]) {
    Pack<Wide, width> lanes = make_pack<Wide, width>([&](int lane) { return packs[0][lane]; });
#pragma unroll
    for (int at = width; at < Count * width; ++at)
        lanes[at % width] = larger(lanes[at % width], convert<Wide>(packs[at / width][at % width]));
    Wide largest = known.largest;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) largest = larger(largest, lanes[lane]);

    const Wide shift = shift_for(largest);
    const auto term = [&](int at) { return exponential(convert<Wide>(packs[at / width][at % width]) - shift); };
    lanes = make_pack<Wide, width>(term);
#pragma unroll
    for (int at = width; at < Count * width; ++at) lanes[at % width] += term(at);
    Wide sum = known.sum * exponential(known.largest - shift);
#pragma unroll
    for (int lane = 0; lane < width; ++lane) sum += lanes[lane];
    return {largest, sum};
}

/// Calls `function` with the position and the content of each `batch` of packs that this member of the team takes, and
/// then of each pack that is left over. `read` gives the pack at a position.
template <class Read, class Function>
void for_each_batch(const Seat& seat, const Lines& lines, Read read, Function function) {
    const Index end = seat.has_line ? seat.end : 0;
    const Index step = lines.team_size * width;
    Index first = seat.begin + seat.member * width;
#pragma unroll 1
    for (; batch > 1 && first + (batch - 1) * step < end; first += batch * step) {
        Elements packs[batch];
#pragma unroll
        for (int at = 0; at < batch; ++at) packs[at] = read(first + at * step);
        function(first, packs);
    }
#pragma unroll 1
    for (; first < end; first += step) {
        const Elements packs[] = {read(first)};
        function(first, packs);
    }
}

/// Calls `function` with the position of each pack that this member of the team takes.
template <class Function>
void for_each_pack(const Seat& seat, const Lines& lines, Function function) {
    const Index end = seat.has_line ? seat.end : 0;
#pragma unroll 1
    for (Index at = seat.begin + seat.member * width; at < end; at += lines.team_size * width) function(at);
}

/// The team's normalizer from those of its members. All threads of the block must call this, and the next.
inline Normalizer join_normalizers(const Normalizer& own, const Lines& lines) {
    const Wide largest = combine_team(own.largest, lines, [](Wide a, Wide b) { return larger(a, b); });
    return {largest, sum_team(own.sum * exp(own.largest - largest), lines)};
}

/// A line of nothing but -inf gets a sum of NaN, as it does from the plain formula.
template <class Read>
Normalizer find_normalizer(const Seat& seat, const Lines& lines, Read read) {
    Normalizer own{-infinity(), 0};
    for_each_batch(seat, lines, read, [&](Index, const auto& packs) { own = including(own, packs); });
    return join_normalizers(own, lines);
}
