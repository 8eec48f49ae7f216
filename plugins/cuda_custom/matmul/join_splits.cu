// Adds up partial results in a fixed order. Each element is a line, which runs over the splits.
#include "teams.cuh"

using Wide = WideOf<Element>;
using Sums = Pack<Wide, width>;

struct Buffers {
    /// [split][element]
    const Wide* partials;
    Element* result;
};

KERNEL join_splits(CONSTANT Buffers buffers, CONSTANT Lines lines) {
    const Seat seat(lines, width);
    const auto partial = [&](Index split) { return load<width>(buffers.partials + split * lines.count + seat.line); };
    const Sums sums = sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines);
    if (seat.leads())
        store(buffers.result + seat.line, make_pack<Element, width>([&](int lane) { return sums[lane]; }));
}
