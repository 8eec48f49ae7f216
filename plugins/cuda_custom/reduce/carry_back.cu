// `carry_back`. A team walks one line from its end: each member solves `scan_width` neighbours, and the team scans what
// those stretches do to a value that enters them. The limit is memory bandwidth.
#include "teams.cuh"

struct Buffers {
    const Element* terms;
    const Element* factors;
    Element* result;
};

/// It turns h into `sum + gain * h`.
struct Stretch {
    f64 sum = 0;
    f64 gain = 1;

    /// A product of factors may overflow where there is nothing to carry.
    Stretch operator+(const Stretch& next) const {
        return {next.sum + (sum == 0 ? 0 : next.gain * sum), gain * next.gain};
    }
};

/// `starts` runs over the three buffers.
KERNEL carry_back(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides,
                  CONSTANT Nest<3> starts) {
    const Seat seat(lines);
    const Offsets<3> start = starts.locate(seat.line);
    const auto offset = [&](int operand, Index at) {
        return start.of[operand] + (seat.end - 1 - at) * Index(strides.of[operand]);
    };
    Stretch carry;
#pragma unroll 1
    for (Index round = 0; round < seat.end; round += lines.team_size * scan_width) {
        const Index first = round + seat.member * scan_width;
        Stretch own[scan_width];
#pragma unroll
        for (int lane = 0; lane < scan_width; ++lane) {
            if (first + lane < seat.end)
                own[lane] = {buffers.terms[offset(0, first + lane)], buffers.factors[offset(1, first + lane)]};
        }
        Stretch total = own[0];
#pragma unroll
        for (int lane = 1; lane < scan_width; ++lane) total = total + own[lane];
        Stretch so_far = carry + scan_team(total, lines, seat.member);
        carry = carry + total;
#pragma unroll
        for (int lane = 0; lane < scan_width; ++lane) {
            so_far = so_far + own[lane];
            if (seat.has_line && first + lane < seat.end) buffers.result[offset(2, first + lane)] = Element(so_far.sum);
        }
    }
}
