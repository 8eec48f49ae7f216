// `scan`. A team walks one line, or one chunk of it: each member sums `scan_width` neighbours, and the team scans those
// sums. Where lines are cut into chunks, a first launch leaves each chunk's total. The limit is the team's barriers.
#include "teams.cuh"

using Sum = Choose<is_same<Element, i64>, u64, f64>;

struct Buffers {
    const Element* input;
    /// Null in the launch that finds the totals.
    Element* output;
    /// [split][line]
    Sum* totals;
};

/// Turns `sum` into the whole team's, and returns that of the members before this one.
inline Sum scan_team(Sum& sum, const Lines& lines, Index member) {
    Sum before = 0;
#pragma unroll 1
    for (u32 distance = 1; distance < lines.team_size; distance *= 2) {
        const Sum other = exchange(sum, distance << lines.member_shift);
        if ((member & distance) != 0) before += other;
        sum += other;
    }
    return before;
}

/// `starts` runs over the input and the output.
KERNEL scan(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides, CONSTANT Nest<2> starts) {
    const Seat seat(lines);
    const Offsets<2> start = starts.locate(seat.line);
    const bool writes = buffers.output != nullptr;

    Sum carry = 0;
    if (writes && seat.split > 0) {
        const auto total = [&](Index split) { return buffers.totals[split * lines.count + seat.line]; };
        carry = sum_team(sum_over(seat.member, lines.team_size, seat.split, total), lines);
    }
#pragma unroll 1
    for (Index round = seat.begin; round < seat.end; round += lines.team_size * scan_width) {
        const Index first = round + seat.member * scan_width;
        Pack<Sum, scan_width> sums = make_pack<Sum, scan_width>([&](int lane) {
            return first + lane < seat.end ? buffers.input[start.of[0] + (first + lane) * Index(strides.of[0])]
                                           : Element{};
        });
#pragma unroll
        for (int lane = 1; lane < scan_width; ++lane) sums[lane] += sums[lane - 1];
        Sum total = sums[scan_width - 1];
        const Sum before = carry + scan_team(total, lines, seat.member);
        carry += total;
#pragma unroll
        for (int lane = 0; lane < scan_width; ++lane) {
            if (!writes || !seat.has_line || first + lane >= seat.end) continue;
            buffers.output[start.of[1] + (first + lane) * Index(strides.of[1])] = convert<Element>(before + sums[lane]);
        }
    }
    if (!writes && seat.leads()) buffers.totals[seat.split * lines.count + seat.line] = carry;
}
