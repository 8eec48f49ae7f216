// `map_reduce`, for one shape. A team of threads sweeps a group, which is a line of teams.cuh, once for each pass, with
// `unroll` items in flight per thread. An item holds `along` elements of one line, or one element each of `across`
// lines. A line that `is_resident` is read once and stays in registers. The limit is memory bandwidth.
//
// Each sweep runs the whole program, and the compiler drops what that pass does not use. REDUCTIONS(X) expands to
// X(total, term, type, kind, pass), with the carried operands that give a reduction's result and take its argument.
// If lines are split, a source serves the single pass `first_pass`, and `join` folds what the chunks have left.
#include "plane.cuh"
#include "teams.cuh"

/// From one of a thread's items to the next.
constexpr Index step = Lines LINES.team_size * along;

/// One result of each reduction, for each of a team's lines.
struct Totals {
#define TOTAL(total, term, T, kind, pass) Pack<T, across> of##total;
    REDUCTIONS(TOTAL)
};

struct Buffers {
    MapBuffers maps;
    /// [team] and [split][team], if lines are split.
    Totals* totals;
    Totals* partials;
};

template <Reduction kind, class T>
T neutral() {
    return kind == Reduction::sum ? T(0) : kind == Reduction::max ? T(-infinity()) : T(infinity());
}

template <Reduction kind, class T>
T combine(T a, T b) {
    return kind == Reduction::sum ? a + b : kind == Reduction::max ? maximum(a, b) : minimum(a, b);
}

template <Reduction kind, class T>
Pack<T, across> combine_lines(const Pack<T, across>& a, const Pack<T, across>& b) {
    return make_pack<T, across>([&](int line) { return combine<kind>(a[line], b[line]); });
}

/// Folds the lanes that belong to one line.
template <Reduction kind, class T>
Pack<T, across> fold_lanes(const Pack<T, width>& terms, bool is_inside) {
    return make_pack<T, across>([&](int line) {
        T folded = terms[line];
#pragma unroll
        for (int lane = 1; lane < along; ++lane) folded = combine<kind>(folded, terms[lane]);
        return is_inside ? folded : neutral<kind, T>();
    });
}

inline Totals neutral_totals() {
#define NEUTRAL(total, term, T, kind, pass) make_pack<T, across>([](int) { return neutral<Reduction::kind, T>(); }),
    return {REDUCTIONS(NEUTRAL)};
}

inline Totals combine_totals(const Totals& a, const Totals& b) {
#define COMBINE(total, term, T, kind, pass) combine_lines<Reduction::kind>(a.of##total, b.of##total),
    return {REDUCTIONS(COMBINE)};
}

inline Totals terms_of(const Item& item, bool is_inside) {
#define TERM(total, term, T, kind, pass) fold_lanes<Reduction::kind>(item.operand##term, is_inside),
    return {REDUCTIONS(TERM)};
}

/// Copies the results of the reductions of one pass.
template <int Pass>
void copy_pass(Totals& target, const Totals& source) {
#define COPY(total, term, T, kind, pass) \
    if constexpr (pass == Pass) target.of##total = source.of##total;
    REDUCTIONS(COPY)
}

/// Sets the totals of one pass from the members' shares. All threads of the block must call this.
template <int Pass>
void settle(Totals& totals, const Totals& shares, const Lines& lines) {
#define SETTLE(total, term, T, kind, pass)                       \
    if constexpr (pass == Pass)                                  \
        totals.of##total = combine_team(shares.of##total, lines, \
                                        [](auto a, auto b) { return combine_lines<Reduction::kind>(a, b); });
    REDUCTIONS(SETTLE)
}

inline void evaluate_with(Item& item, const Totals& totals, ErrorRecord* errors) {
#define GIVE(total, term, T, kind, pass) \
    item.operand##total = make_pack<T, width>([&](int lane) { return totals.of##total[lane % across]; });
    REDUCTIONS(GIVE)
    evaluate(item, errors);
}

/// The pass in which an output is stored, or -1 for one that has a single element for each line.
inline int pass_of(int operand) {
    constexpr int passes[] = {OPERAND_PASSES};
    return passes[operand];
}

inline Place place_of(Index line, Index position) {
    return runs_along ? Place{line, position} : Place{position, line};
}

inline void write_reduced(const MapBuffers& maps, Index line, const Totals& totals) {
    Item item;
    read_item(item, maps, place_of(line, 0));
    evaluate_with(item, totals, maps.errors);
    write_item(item, maps, place_of(line, 0), [](int operand) { return pass_of(operand) < 0; });
}

/// Takes the items from `first` on through one pass, and returns their terms. They are summed apart from the running
/// shares, to keep the chain of roundings short.
template <int Pass>
Totals take_items(const MapBuffers& maps, const Seat& seat, Index first, Item (&items)[unroll], const Totals& totals) {
    const Index end = seat.has_line ? seat.end : 0;
#pragma unroll
    for (int at = 0; at < unroll && (Pass == first_pass || !is_resident); ++at)
        read_item(items[at], maps, place_of(seat.line, first + at * step < end ? first + at * step : seat.begin));
    Totals batch = neutral_totals();
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        evaluate_with(items[at], totals, maps.errors);
        batch = combine_totals(batch, terms_of(items[at], first + at * step < end));
    }
#pragma unroll
    for (int at = 0; at < unroll; ++at) {
        write_item(items[at], maps, place_of(seat.line, first + at * step),
                   [&](int operand) { return pass_of(operand) == Pass && first + at * step < end; });
    }
    return batch;
}

/// Makes the passes from `Pass` to `last_pass`. Those of a resident line have no branch between them, so that the
/// compiler can keep what one has computed for the next.
template <int Pass>
void sweep(const MapBuffers& maps, const Seat& seat, Item (&items)[unroll], Totals& totals) {
    constexpr Lines lines = LINES;
    const Index start = seat.begin + seat.member * along;
    Totals shares = is_resident ? take_items<Pass>(maps, seat, start, items, totals) : neutral_totals();
#pragma unroll 1
    for (Index first = start; !is_resident && seat.has_line && first < seat.end; first += unroll * step)
        shares = combine_totals(shares, take_items<Pass>(maps, seat, first, items, totals));
    settle<Pass>(totals, shares, lines);
    if constexpr (Pass < last_pass) sweep<Pass + 1>(maps, seat, items, totals);
}

KERNEL map_reduce(CONSTANT Buffers buffers) {
    constexpr Lines lines = LINES;
    const Seat seat(lines, across);
    const Index team = seat.line / across;
    Totals totals = first_pass > 0 ? buffers.totals[team] : neutral_totals();
    Item items[unroll];
    sweep<first_pass>(buffers.maps, seat, items, totals);
    if (!seat.leads()) return;
    if constexpr (lines.splits == 1) {
        write_reduced(buffers.maps, seat.line, totals);
    } else {
        copy_pass<first_pass>(buffers.partials[seat.split * Index(lines.count / across) + team], totals);
    }
}

#ifdef JOIN_LINES
/// Here a line is what the chunks of one team's lines have left.
KERNEL join(CONSTANT Buffers buffers) {
    constexpr Lines lines = JOIN_LINES;
    const Seat seat(lines);
    Totals totals = first_pass > 0 ? buffers.totals[seat.line] : neutral_totals();
    Totals shares = neutral_totals();
#pragma unroll 4
    for (Index split = seat.member; split < seat.end; split += lines.team_size) {
        shares = combine_totals(shares, buffers.partials[split * Index(lines.count) + seat.line]);
    }
    settle<first_pass>(totals, shares, lines);
    if (!seat.leads()) return;
    copy_pass<first_pass>(buffers.totals[seat.line], totals);
    if (first_pass == pass_count - 1) write_reduced(buffers.maps, seat.line * across, totals);
}
#endif
