// `reduce`. A team of threads folds one output's line, or one chunk of it, with `unroll` loads in flight per thread. A
// load holds `along` elements of one line or one element each of `across` lines. The limit is memory bandwidth.
// Chunks leave partial states, [split][output], which a second launch with `is_second_pass` folds in the same way.
#include "arithmetic.cuh"
#include "teams.cuh"

constexpr bool finds_position = kind == Reduction::argmax || kind == Reduction::argmin;
constexpr bool finds_largest = kind == Reduction::max || kind == Reduction::argmax;

struct Candidate {
    Value value;
    Index position;
};

using State = Choose<finds_position, Candidate, Value>;
using Input = Choose<is_second_pass, State, Element>;
using States = Pack<State, across>;

struct Buffers {
    const Input* input;
    Output* output;
    State* partials;
};

inline Value neutral_value() {
    if (kind == Reduction::sum) return 0;
    if (kind == Reduction::prod) return 1;
    if (is_real<Value>) return Value(finds_largest ? -infinity() : infinity());
    constexpr i64 highest = ~0ULL >> (65 - 8 * sizeof(Value));
    return Value(finds_largest ? -highest - 1 : highest);
}

/// The state of a line with one element.
template <class T, class Result = State>
Result state_of(T element, Index position) {
    if constexpr (is_same<T, Candidate>) {
        return element;
    } else if constexpr (is_same<Result, Candidate>) {
        return {convert<Value>(element), position};
    } else {
        return convert<Value>(element);
    }
}

inline State neutral() {
    return state_of(neutral_value(), ~Index(0));
}

inline Value combine(Value a, Value b) {
    if (kind == Reduction::sum) return add(a, b);
    if (kind == Reduction::prod) return multiply(a, b);
    return finds_largest ? maximum(a, b) : minimum(a, b);
}

inline Candidate combine(Candidate a, Candidate b) {
    const bool a_is_nan = a.value != a.value;
    const bool b_is_nan = b.value != b.value;
    const bool ties = (a.value == b.value) | (a_is_nan & b_is_nan);
    const bool beats = (finds_largest ? b.value > a.value : b.value < a.value) | (b_is_nan & !a_is_nan);
    return beats | (ties & (b.position < a.position)) ? b : a;
}

inline States combine(const States& a, const States& b) {
    return make_pack<State, across>([&](int lane) { return combine(a[lane], b[lane]); });
}

inline Value result_of(Value total) {
    return total;
}

inline Index result_of(Candidate best) {
    return best.position;
}

/// Folds the `unroll` loads at `first`, `first + step` and so on. Folding them apart from the running total also keeps
/// the chain of roundings short.
inline States fold_batch(const Input* line, const Nest<2>& reduced, Index first, Index step, Index end) {
    Offsets<2> offsets[unroll];
    Pack<Input, along * across> packs[unroll];
    reduced.locate(offsets, first, step, end);
#pragma unroll
    for (int at = 0; at < unroll; ++at) packs[at] = load<along * across>(line + offsets[at].of[0]);

    const Index position_stride = reduced.innermost_stride(1);
    States batch;
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        const States states = make_pack<State, across>([&](int output) {
            State state = state_of(packs[at][output], offsets[at].of[1]);
#pragma unroll
            for (int lane = 1; lane < along; ++lane) {
                state = combine(state, state_of(packs[at][lane], offsets[at].of[1] + lane * position_stride));
            }
            return first + at * step < end ? state : neutral();
        });
        batch = at == 0 ? states : combine(batch, states);
    }
    return batch;
}

/// `kept` runs over the input and the output, and `reduced` over the input and the position within the reduced axes.
KERNEL reduce(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT Nest<2> kept, CONSTANT Nest<2> reduced) {
    const Seat seat(lines, across);
    const Offsets<2> start = kept.locate(seat.line);
    const Index step = lines.team_size * along;
    const Index end = seat.has_line ? seat.end : 0;
    const Index packed_end = end / along * along;
    const Input* line = buffers.input + start.of[0];

    States totals = make_pack<State, across>([](int) { return neutral(); });
#pragma unroll 1
    for (Index first = seat.begin + seat.member * along; first < packed_end; first += unroll * step) {
        totals = combine(totals, fold_batch(line, reduced, first, step, packed_end));
    }
    // What fills no load at the end of a line, which then has a single axis without gaps.
#pragma unroll 1
    for (Index at = packed_end + seat.member; along > 1 && at < end; at += lines.team_size) {
        totals[0] = combine(totals[0], state_of(line[at], at));
    }
    totals = combine_team(totals, lines, [](const States& a, const States& b) { return combine(a, b); });
    if (!seat.leads()) return;
#pragma unroll
    for (int lane = 0; lane < across; ++lane) {
        if (lines.splits > 1) {
            buffers.partials[seat.split * lines.count + seat.line + lane] = totals[lane];
        } else {
            buffers.output[start.of[1] + lane * kept.innermost_stride(1)] = convert<Output>(result_of(totals[lane]));
        }
    }
}
