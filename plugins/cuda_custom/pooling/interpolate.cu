// `interpolate` and its gradient on channels-last images of `rank` axes, `width` channels to a thread. A first launch
// lists, for each axis, what every output pixel reads and where the readers of every input pixel begin. So the gradient
// is a gather in a fixed order, which visits only the outputs that touch a pixel. The limit is memory bandwidth.
#include "resizing_parameters.hpp"
#include "teams.cuh"

using Wide = WideOf<Element>;
using Values = Pack<Wide, width>;

/// An output pixel is `lower * (1 - share) + upper * share`, or just `lower` along an axis that does not blend.
struct alignas(resizing_tap_size) Tap {
    u32 lower;
    u32 upper;
    Wide share;
};

struct Buffers {
    const Element* source;
    Element* result;
    Tap* taps;
    /// For each input pixel and one more, the first output whose `lower` is at least that.
    u32* first_readers;
};

inline bool blends(const ResizedAxis& axis) {
    return is_linear && axis.input.value != axis.output.value;
}

inline Tap find_tap(const ResizedAxis& axis, u32 output) {
    if (axis.input.value == axis.output.value) return {output, output, 0};
    const u64 exact = max(axis.start + output * axis.step, i64(0));
    const u64 place = is_linear ? exact : u64(f32(exact));
    const u64 whole = place / axis.divisor;
    const u64 last = axis.input.value - 1;
    return {u32(min(whole, last)), u32(min(whole + 1, last)),
            Wide(place - whole * axis.divisor.value) / Wide(axis.divisor.value)};
}

KERNEL list_taps(CONSTANT Buffers buffers, CONSTANT Resizing problem) {
    const Index entry = thread_position();
    if (entry >= problem.entries) return;
    int at = rank - 1;
    while (entry < problem.axes[at].first_entry) --at;
    const ResizedAxis& axis = problem.axes[at];
    const u32 pixel = u32(entry - axis.first_entry);
    if (pixel < axis.output.value) buffers.taps[entry] = find_tap(axis, pixel);
    if (buffers.first_readers == nullptr) return;

    u32 low = 0;
    u32 high = u32(axis.output.value);
    while (low < high) {
        const u32 middle = (low + high) / 2;
        if (find_tap(axis, middle).lower < pixel) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    buffers.first_readers[entry] = low;
}

inline Values operator*(const Values& a, Wide factor) {
    return make_pack<Wide, width>([&](int lane) { return a[lane] * factor; });
}

/// Where an element of the result lies.
struct Place {
    Index sample;
    Index channel;
    u32 pixels[rank];

    Place(Index position, const Resizing& problem, Divisor ResizedAxis::* size)
        : sample(position), channel(take_remainder(sample, problem.channels)) {
#pragma unroll
        for (int at = 0; at < rank; ++at) pixels[at] = u32(take_remainder(sample, problem.axes[at].*size));
    }
};

/// Resizes along `Axis` and those within it. `outer` numbers the part of the source that the outer axes have chosen.
template <int Axis>
Values blend(const Element* channel, const Resizing& problem, const Tap (&taps)[rank], Index outer) {
    if constexpr (Axis < 0) {
        return load_as<Wide, width>(channel + outer * Index(problem.channels.value));
    } else {
        const Tap& tap = taps[Axis];
        const Index first = outer * Index(problem.axes[Axis].input.value);
        const Values lower = blend<Axis - 1>(channel, problem, taps, first + tap.lower);
        if (!is_linear) return lower;
        const Values upper = blend<Axis - 1>(channel, problem, taps, first + tap.upper);
        const bool is_blended = blends(problem.axes[Axis]);
        return make_pack<Wide, width>([&](int lane) {
            return is_blended ? lower[lane] * (1 - tap.share) + upper[lane] * tap.share : lower[lane];
        });
    }
}

KERNEL interpolate(CONSTANT Buffers buffers, CONSTANT Resizing problem) {
    const Index position = thread_position() * width;
    if (position >= Index(problem.count)) return;
    const Place place(position, problem, &ResizedAxis::output);
    Tap taps[rank];
#pragma unroll
    for (int at = 0; at < rank; ++at) taps[at] = buffers.taps[u32(problem.axes[at].first_entry) + place.pixels[at]];
    const Values values = blend<rank - 1>(buffers.source + place.channel, problem, taps, place.sample);
    store(buffers.result + position, make_pack<Element, width>([&](int lane) { return values[lane]; }));
}

/// The outputs along one axis that touch an input pixel.
struct Readers {
    const Tap* taps;
    u32 pixel;
    u32 begin;
    u32 end;

    /// Along an axis that does not blend, `upper` is `lower` and so the weight is 1.
    Wide weight(u32 output) const {
        if (!is_linear) return 1;
        const Tap tap = taps[output];
        return tap.lower == tap.upper ? Wide(1) : tap.lower == pixel ? 1 - tap.share : tap.share;
    }
};

/// The adjoint of `blend`. The members of a team share the innermost axis.
template <int Axis>
Values collect(const Element* channel, const Resizing& problem, const Readers (&readers)[rank], Index outer, u32 member,
               u32 team_size) {
    const Readers& own = readers[Axis];
    const Index first = outer * Index(problem.axes[Axis].output.value);
    if constexpr (Axis == 0) {
        return sum_over(own.begin + member, team_size, own.end, [&](Index output) {
            return load_as<Wide, width>(channel + (first + output) * Index(problem.channels.value)) *
                   own.weight(output);
        });
    } else {
        Values total{};
#pragma unroll 1
        for (u32 output = own.begin; output < own.end; ++output) {
            const Wide weight = own.weight(output);
            total = total + collect<Axis - 1>(channel, problem, readers, first + output, member, team_size) * weight;
        }
        return total;
    }
}

/// Each element of the result is a line.
KERNEL interpolate_backward(CONSTANT Buffers buffers, CONSTANT Resizing problem, CONSTANT Lines lines) {
    const Seat seat(lines, width);
    const Place place(seat.line, problem, &ResizedAxis::input);
    Readers readers[rank];
#pragma unroll
    for (int at = 0; at < rank; ++at) {
        const ResizedAxis& axis = problem.axes[at];
        const u32 pixel = place.pixels[at];
        const u32* firsts = buffers.first_readers + axis.first_entry;
        readers[at] = {buffers.taps + axis.first_entry, pixel, firsts[blends(axis) && pixel > 0 ? pixel - 1 : pixel],
                       firsts[pixel + 1]};
    }
    const Values own =
        collect<rank - 1>(buffers.source + place.channel, problem, readers, place.sample, seat.member, lines.team_size);
    const Values total = sum_team(own, lines);
    if (seat.leads())
        store(buffers.result + seat.line, make_pack<Element, width>([&](int lane) { return total[lane]; }));
}
