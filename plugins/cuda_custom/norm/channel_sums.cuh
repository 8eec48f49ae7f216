// Sums for each channel of an image, which is a matrix [row][channel] whose columns are the lines: a thread stays with
// `width` channels, and has `unroll` rows in flight. A norm takes three launches: two sums for each channel and chunk
// of rows, their totals, and the elementwise result. The limit is memory bandwidth. Needs `Wide`, and what plane.cuh
// needs.
#pragma once

#include "plane.cuh"
#include "teams.cuh"

using Channels = Pack<Wide, width>;

constexpr int unroll = 4;

struct alignas(16) Sums {
    f64 first;
    f64 second;
};

inline Sums operator+(Sums a, Sums b) {
    return {a.first + b.first, a.second + b.second};
}

/// A row, as far as the map gets without the norm's result.
inline Item item_at(const MapBuffers& maps, Place place) {
    Item item;
    read_item(item, maps, place);
    evaluate(item, maps.errors);
    return item;
}

/// Calls `function(item, place)` for each of this thread's rows.
template <class Function>
void for_each_row(const Seat& seat, const Lines& lines, const MapBuffers& maps, Function function) {
    const Index end = seat.has_line ? seat.end : 0;
    const Index step = lines.team_size;
#pragma unroll 1
    for (Index row = seat.begin + seat.member; row < end; row += unroll * step) {
        Item items[unroll];
#pragma unroll
        for (int at = 0; at < unroll; ++at)
            read_item(items[at], maps, {row + at * step < end ? row + at * step : row, seat.line});
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            evaluate(items[at], maps.errors);
            if (row + at * step < end) function(items[at], Place{row + at * step, seat.line});
        }
    }
}

/// Runs the rest of the map on `result_of(item, lane)` for each of this thread's rows, and stores.
template <class Function>
void write_results(const Seat& seat, const Lines& lines, const MapBuffers& maps, Function result_of) {
    for_each_row(seat, lines, maps, [&](Item& item, Place place) {
        item.RESULT = make_pack<Wide, width>([&](int lane) { return result_of(item, lane); });
        evaluate(item, maps.errors);
        write_item(item, maps, place);
    });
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
