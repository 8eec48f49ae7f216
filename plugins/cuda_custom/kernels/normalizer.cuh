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

/// What to subtract before exponentiating. While all elements are -inf they must add nothing, and not NaN.
inline Wide shift_for(Wide largest) {
    return largest == -infinity() ? Wide(0) : largest;
}

inline Normalizer including(const Normalizer& known, const Pack<Wide, width>& pack) {
    Wide largest = known.largest;
#pragma unroll
    for (int lane = 0; lane < width; ++lane) largest = maximum(largest, pack[lane]);
    const Wide shift = shift_for(largest);
    Wide sum = known.sum * exponential(known.largest - shift);
#pragma unroll
    for (int lane = 0; lane < width; ++lane) sum += exponential(pack[lane] - shift);
    return {largest, sum};
}

/// Calls `function` with the position of each pack that this member of the team takes.
template <class Function>
void for_each_pack(const Seat& seat, const Lines& lines, Function function) {
    const Index end = seat.has_line ? seat.end : 0;
#pragma unroll 1
    for (Index at = seat.member * width; at < end; at += lines.team_size * width) function(at);
}

/// Calls `keep` with the position and the content of each pack as it is read. All threads of the block must call this.
template <class Keep>
Normalizer find_normalizer(const Element* line, Index stride, const Seat& seat, const Lines& lines, Keep keep) {
    const Index end = seat.has_line ? seat.end : 0;
    const Index step = lines.team_size * width;
    Normalizer own{-infinity(), 0};
#pragma unroll 1
    for (Index first = seat.member * width; first < end; first += batch * step) {
        Elements packs[batch];
#pragma unroll
        for (int at = 0; at < batch; ++at)
            packs[at] = load<width>(line + (first + at * step < end ? first + at * step : first) * stride);
#pragma unroll
        for (int at = 0; at < batch; ++at) {
            if (first + at * step >= end) break;
            keep(first + at * step, packs[at]);
            own = including(own, make_pack<Wide, width>([&](int lane) { return packs[at][lane]; }));
        }
    }
    // A line of nothing but -inf gets NaN here, as it does from the plain formula.
    const Wide largest = combine_team(own.largest, lines, [](Wide a, Wide b) { return maximum(a, b); });
    return {largest, sum_team(own.sum * exp(own.largest - largest), lines)};
}
