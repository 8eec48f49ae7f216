// `scan`, `running_product`, `running_extreme` and `running_logsumexp`. A team walks one line, or one chunk of it: each
// member sums `scan_width` neighbours, and the team scans those sums. Where lines are cut into chunks, a first launch
// leaves each chunk's total. The limit is memory bandwidth.
#include "teams.cuh"

constexpr bool finds_extreme = kind == Reduction::argmax || kind == Reduction::argmin;
using Number = Choose<is_same<Element, i64> || is_same<Element, i32>, u64, f64>;

/// What a stretch of a line comes to. By default that is none.
struct Accumulation {
    Number value = kind == Reduction::prod ? 1 : 0;

    static Accumulation of(Element element, Index) { return {convert<Number>(element)}; }

    Accumulation operator+(const Accumulation& other) const {
        return {kind == Reduction::prod ? value * other.value : value + other.value};
    }
};

struct Extreme {
    Element value{};
    i64 position = -1;

    static Extreme of(Element element, Index at) { return {element, i64(at)}; }

    template <class Other>
    Extreme operator+(const Other& other) const {
        const bool is_nan = value != value, is_other_nan = other.value != other.value;
        const bool is_beaten = position < 0 || other.position < 0                 ? position < 0
                               : value == other.value || (is_nan && is_other_nan) ? position < other.position
                               : kind == Reduction::argmax                        ? is_other_nan || value < other.value
                                                                                  : is_other_nan || value > other.value;
        return is_beaten ? other : *this;
    }
};

/// A sum of exponentials, in units of the largest.
struct Exponentials {
    WideOf<Element> largest = -infinity();
    f64 total = 0;

    static Exponentials of(Element element, Index) { return {convert<WideOf<Element>>(element), 1}; }

    Exponentials operator+(const Exponentials& other) const {
        const bool leads = largest >= other.largest;
        const auto distance = leads ? other.largest - largest : largest - other.largest;
        const f64 factor = largest == other.largest ? 1 : exp(distance);
        return leads ? Exponentials{largest, total + factor * other.total}
                     : Exponentials{other.largest, other.total + factor * total};
    }
};

using Sum = Choose<finds_extreme, Extreme, Choose<sums_exponentials, Exponentials, Accumulation>>;

template <class T>
auto value_of(const T& sum) {
    if constexpr (sums_exponentials) {
        return sum.largest + log(WideOf<Element>(sum.total));
    } else {
        return sum.value;
    }
}

struct Buffers {
    const Element* input;
    Element* output;
    /// Only with extremes.
    i64* positions;
    /// [split][line]
    Sum* totals;
};

inline void store_position(i64* address, const Extreme& extreme) {
    *address = extreme.position;
}

template <class Other>
void store_position(i64*, const Other&) {}

using Elements = Pack<Element, scan_width>;
using Sums = Pack<Sum, scan_width>;

/// The elements from `first` on, with zeros from `end` on.
inline Elements read(const Element* line, Index stride, Index first, Index end) {
    if (is_packed && first + scan_width <= end) return load<scan_width>(line + first);
    return make_pack<Element, scan_width>(
        [&](int lane) { return first + lane < end ? line[(first + lane) * stride] : Element{}; });
}

inline Sums running_sums(const Elements& elements, Index first, Index end) {
    Sums sums;
#pragma unroll
    for (int lane = 0; lane < scan_width; ++lane) {
        const Sum own = (kind == Reduction::sum && !sums_exponentials) || first + lane < end
                            ? Sum::of(elements[lane], first + lane)
                            : Sum{};
        sums[lane] = lane == 0 ? own : sums[lane - 1] + own;
    }
    return sums;
}

/// `starts` runs over the input and the outputs.
KERNEL scan_totals(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides,
                   CONSTANT Nest<operand_count> starts) {
    const Seat seat(lines);
    const Element* input = buffers.input + starts.locate(seat.line).of[0];
    const auto term = [&](Index first) {
        return running_sums(read(input, Index(strides.of[0]), first, seat.end), first, seat.end)[scan_width - 1];
    };
    const Index first = seat.begin + seat.member * scan_width;
    const Sum total = sum_team(sum_over(first, lines.team_size * scan_width, seat.end, term), lines);
    if (seat.leads()) buffers.totals[seat.split * lines.count + seat.line] = total;
}

/// Blocks start at the end, which the launch before has left in the cache.
KERNEL scan(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT AxisStrides strides,
            CONSTANT Nest<operand_count> starts) {
    const Seat seat(lines, 1, gridDim.x - 1 - blockIdx.x);
    const Offsets<operand_count> start = starts.locate(seat.line);
    const Element* input = buffers.input + start.of[0];
    Element* output = buffers.output + start.of[1];
    const Index step = lines.team_size * scan_width;
    Elements next = read(input, Index(strides.of[0]), seat.begin + seat.member * scan_width, seat.end);

    Sum carry;
    if (seat.split > 0) {
        const auto total = [&](Index split) { return buffers.totals[split * lines.count + seat.line]; };
        carry = sum_team(sum_over(seat.member, lines.team_size, seat.split, total), lines);
    }
#pragma unroll 1
    for (Index round = seat.begin; round < seat.end; round += step) {
        const Index first = round + seat.member * scan_width;
        const Sums sums = running_sums(next, first, seat.end);
        next = read(input, Index(strides.of[0]), first + step, seat.end);
        Sum total = sums[scan_width - 1];
        const Sum before = carry + scan_team(total, lines, seat.member);
        carry = carry + total;
        const auto results = make_pack<Element, scan_width>([&](int lane) { return value_of(before + sums[lane]); });
        if (!seat.has_line) continue;
#pragma unroll
        for (int lane = 0; lane < scan_width && first + lane < seat.end; ++lane) {
            const Index place = start.of[operand_count - 1] + (first + lane) * Index(strides.of[operand_count - 1]);
            store_position(buffers.positions + place, before + sums[lane]);
        }
        if (is_packed && first + scan_width <= seat.end) {
            store(output + first, results);
            continue;
        }
#pragma unroll
        for (int lane = 0; lane < scan_width; ++lane) {
            if (first + lane < seat.end) output[(first + lane) * Index(strides.of[1])] = results[lane];
        }
    }
}
