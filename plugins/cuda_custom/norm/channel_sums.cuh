// Sums for each channel of an image, which is a matrix [row][channel] whose columns are the lines: a thread stays with
// `width` channels, and has `unroll` rows in flight. A norm takes three launches: two sums for each channel and chunk
// of rows, their totals, and the elementwise result. The limit is memory bandwidth. Needs `Element` and `width`.
#pragma once

#include "teams.cuh"

using Wide = WideOf<Element>;
using Channels = Pack<Wide, width>;

constexpr int unroll = 4;

struct alignas(16) Sums {
    f64 first;
    f64 second;
};

inline Sums operator+(Sums a, Sums b) {
    return {a.first + b.first, a.second + b.second};
}

/// Calls `function(offset, a, b)` for each of this thread's rows, with its elements of the two matrices.
template <class Function>
void for_each_row(const Seat& seat, const Lines& lines, const Element* a, const Element* b, Function function) {
    const Index end = seat.has_line ? seat.end : 0;
    const Index step = lines.team_size;
    const auto offset_of = [&](Index row) { return row * Index(lines.count) + seat.line; };
    Index row = seat.begin + seat.member;
#pragma unroll 1
    for (; row + (unroll - 1) * step < end; row += unroll * step) {
        Pack<Element, width> packs[unroll][2];
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            packs[at][0] = load<width>(a + offset_of(row + at * step));
            packs[at][1] = load<width>(b + offset_of(row + at * step));
        }
#pragma unroll
        for (int at = 0; at < unroll; ++at) function(offset_of(row + at * step), packs[at][0], packs[at][1]);
    }
#pragma unroll 1
    for (; row < end; row += step)
        function(offset_of(row), load<width>(a + offset_of(row)), load<width>(b + offset_of(row)));
}

/// Adds up the team's sums and stores them in `partials`, which is [split][channel].
inline void store_partials(Pack<Sums, width> sums, Sums* partials, const Seat& seat, const Lines& lines) {
    sums = combine_team(sums, lines, [](const Pack<Sums, width>& a, const Pack<Sums, width>& b) {
        return make_pack<Sums, width>([&](int lane) { return a[lane] + b[lane]; });
    });
    if (seat.leads()) store(partials + seat.split * lines.count + seat.line, sums);
}

/// The total of one channel's partial sums. Here the lines run over the splits.
inline Sums total_of(const Sums* partials, const Seat& seat, const Lines& lines) {
    const auto partial = [&](Index split) { return partials[split * lines.count + seat.line]; };
    return sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines);
}
