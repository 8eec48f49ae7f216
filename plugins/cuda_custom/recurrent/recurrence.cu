// `recurrence`, as recurrence.cuh lays it out. For each step and group, a warp multiplies all gates of 8 units by half
// of h; the halves meet in shared memory; and the cell's warps send their new h to every block.
// The limit is the latency of that chain. Global memory is read a step ahead and written afterwards, outside it.
#include "arithmetic.cuh"
#include "recurrence.cuh"

struct Buffers {
    const Element* input_sums;
    const Element* h0;
    const Element* c0;
    const i64* lengths;
    const Element* w_hh;
    const Element* b_hh;
    Element* y;
    Element* hn;
    Element* cn;
    Element* kept;
};

/// What one step of one group uses.
struct Round {
    Tiles<cluster_size> h;
    /// For each half of the depth, sequence and unit, all gates. The gap after a sequence spreads them over the banks.
    Pack<f32, 4> hidden_sums[2 * group_size * (units + 1)];
    Tiles<1> outgoing;

    static u32 sums_at(u32 half, u32 sequence, u32 unit) { return (half * group_size + sequence) * (units + 1) + unit; }
};

/// A warp's part of the weights: in each fragment, 8 units of one gate above the same of the next.
struct Factor {
    static constexpr int pairs = (gates + 1) / 2;
    u32 fragments[cluster_size][pairs][4];
    u32 line = pinned(threadIdx.x / warp_group_size * (cluster_size / 2) * 32 + Tiles<1>::own_line());
    u32 place =
        pinned(Round::sums_at(threadIdx.x / warp_group_size, threadIdx.x % 4 * 2, threadIdx.x % warp_group_size / 4));

    explicit Factor(const Weights& weights) {
        const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
        for (int slice = 0; slice < cluster_size; ++slice) {
#pragma unroll
            for (int pair = 0; pair < pairs; ++pair) {
                const Element* row = weights.of[min(2 * pair + lane / 8 % 2, gates - 1)][warp % 4 * 8 + lane % 8];
                load_matrices<false>(fragments[slice][pair],
                                     row + (warp / 4 * cluster_size + slice) * 16 + lane / 16 * 8);
            }
        }
    }

    void multiply(Round& round) const {
        u32 h[cluster_size / 2][2][2];
#pragma unroll
        for (int tile = 0; tile < cluster_size / 2; ++tile) round.h.load(h[tile], line, tile);
        // Odd and even slices are summed apart, so that enough products are in flight.
        f32 sums[2][2][4] = {};
#pragma unroll
        for (int slice = 0; slice < cluster_size; ++slice) {
#pragma unroll
            for (int pair = 0; pair < pairs; ++pair)
                multiply_halves<Element>(sums[slice % 2][pair], fragments[slice][pair], h[slice / 2][slice % 2]);
        }
#pragma unroll
        for (int odd = 0; odd < 2; ++odd) {
            round.hidden_sums[place + Round::sums_at(0, odd, 0)] = make_pack<f32, 4>([&](int gate) {
                return sums[0][gate / 2][gate % 2 * 2 + odd] + sums[1][gate / 2][gate % 2 * 2 + odd];
            });
        }
    }
};

inline f32 sigmoid(f32 x) {
    return quick_reciprocal(1 + quick_exp(-x));
}

struct State {
    Element h;
    f32 c;
};

/// One step of one unit, from its gates' sums. A GRU's candidate has the input's share apart, in `sums[3]`.
inline State advance(State state, const f32 (&sums)[4], f32 (&kept)[6]) {
    if constexpr (cell == Cell::lstm) {
        const f32 i = kept[0] = sigmoid(sums[0]);
        const f32 f = kept[1] = sigmoid(sums[1]);
        const f32 g = kept[2] = tanhf(sums[2]);
        const f32 o = kept[3] = sigmoid(sums[3]);
        kept[4] = state.c;
        const f32 c = kept[5] = f * state.c + i * g;
        return {convert<Element>(o * tanhf(c)), c};
    } else if constexpr (cell == Cell::gru) {
        const f32 r = kept[0] = sigmoid(sums[0]);
        const f32 z = kept[1] = sigmoid(sums[1]);
        const f32 n = kept[2] = tanhf(sums[3] + r * sums[2]);
        kept[3] = sums[2];
        const f32 h = kept[4] = convert<f32>(state.h);
        return {convert<Element>((1 - z) * n + z * h)};
    } else {
        kept[0] = cell == Cell::tanh ? tanhf(sums[0]) : sums[0] < 0 ? 0 : sums[0];
        return {convert<Element>(kept[0])};
    }
}

/// The part of a unit's sums that does not wait for h.
inline void start_sums(f32 (&sums)[4], const Element (&from_input)[gates], const f32 (&biases)[gates]) {
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
        const bool is_apart = cell == Cell::gru && gate == 2;
        if (is_apart) sums[3] = pinned(convert<f32>(from_input[gate]));
        sums[gate] = pinned(is_apart ? biases[gate] : convert<f32>(from_input[gate]) + biases[gate]);
    }
}

/// Gives the h of the warp's two sequences to every block, this one included, as the start of `step`.
/// Eight lanes carry it to one block.
inline void share(const State (&states)[2], const Seats& seats, const Group& group, u32 step, Shared<Round>& shared) {
    Round& round = shared.rounds[step % 2][group.number];
#pragma unroll
    for (int seat = 0; seat < 2; ++seat) round.outgoing.element(seats.place, seat, 0) = states[seat].h;
    __syncwarp();
    const u32 pack = 8 * seats.pair + seats.lane % 8;
    const Pack<Element, 8> values = round.outgoing.packs[pack];
#pragma unroll
    for (u32 first = 0; first < cluster_size; first += 4) {
        if (first + seats.lane / 8 >= cluster_size) break;
        send(first + seats.lane / 8, &round.h.packs[blockIdx.x % cluster_size * 32 + pack], values,
             shared.arrivals[step % 2][group.number]);
    }
}

inline void run_cells(const Buffers& buffers, const Recurrence& layer, const Group& group, Shared<Round>& shared) {
    const Seats seats(group, layer, buffers.lengths);
    const auto time_of = [&](u32 step) { return layer.is_reversed ? layer.steps - 1 - step : step; };
    Element fetched[2][gates] = {};
    const auto fetch = [&](u32 time) {
        const Element* planes = seats.in(buffers.input_sums, time, gates * hidden, layer);
#pragma unroll
        for (int at = 0; at < 2 * gates; ++at) {
            if (time < seats.lengths[at / gates]) fetched[at / gates][at % gates] = planes[at * hidden];
        }
    };
    fetch(time_of(0));

    f32 biases[gates] = {};
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) {
        if (buffers.b_hh != nullptr && seats.is_taken[0])
            biases[gate] = convert<f32>(buffers.b_hh[gate * hidden + seats.unit]);
    }
    State states[2] = {};
#pragma unroll
    for (int seat = 0; seat < 2; ++seat) {
        if (!seats.is_taken[seat]) continue;
        const u32 offset = seats.in_state(seat);
        states[seat] = {buffers.h0[offset], cell == Cell::lstm ? convert<f32>(buffers.c0[offset]) : 0};
    }
    share(states, seats, group, 0, shared);

#pragma unroll 1
    for (u32 step = 0; step < layer.steps; ++step) {
        const u32 time = time_of(step);
        f32 sums[2][4], kept[2][6];
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) start_sums(sums[seat], fetched[seat], biases);
        fetch(time_of(step + 1));

        const u32 place = pinned(Round::sums_at(0, 2 * seats.pair, seats.lane));
        shared.handovers[group.number].begin_taking(step);
        const Round& round = shared.rounds[step % 2][group.number];
#pragma unroll
        for (int at = 0; at < 4; ++at) {
            const Pack<f32, 4> half = round.hidden_sums[place + Round::sums_at(at / 2, at % 2, 0)];
#pragma unroll
            for (int gate = 0; gate < gates; ++gate) sums[at % 2][gate] += half[gate];
        }
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) {
            const State next = advance(states[seat], sums[seat], kept[seat]);
            const bool is_real = time < seats.lengths[seat];
            states[seat] = {{is_real ? next.h.bits : states[seat].h.bits}, is_real ? next.c : states[seat].c};
        }
        if (step + 1 < layer.steps) share(states, seats, group, step + 1, shared);
        shared.handovers[group.number].end_taking();

        Element* y = seats.in(buffers.y, time, layer.y_stride, layer);
        Element* planes = seats.in(buffers.kept, time, kept_count * hidden, layer);
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) {
            if (!seats.is_taken[seat]) continue;
            const bool is_real = time < seats.lengths[seat];
            y[seat * layer.y_stride] = is_real ? states[seat].h : Element{0};
            if (buffers.kept == nullptr) continue;
#pragma unroll
            for (int at = 0; at < kept_count; ++at)
                planes[(seat * kept_count + at) * hidden] = convert<Element>(is_real ? kept[seat][at] : 0);
        }
    }

#pragma unroll
    for (int seat = 0; seat < 2; ++seat) {
        if (!seats.is_taken[seat]) continue;
        const u32 offset = seats.in_state(seat);
        buffers.hn[offset] = states[seat].h;
        if (cell == Cell::lstm) buffers.cn[offset] = convert<Element>(states[seat].c);
    }
}

KERNEL_OF(recurrence_threads, 1) recurrence(CONSTANT Buffers buffers, CONSTANT Recurrence layer) {
    Shared<Round>& shared = Shared<Round>::open(buffers.w_hh, layer, false);
    const auto multiply = [&](const Factor& factor, const Group& group, u32 step) {
        shared.handovers[group.number].begin_giving(step);
        shared.receive(group, step, threadIdx.x == 0);
        factor.multiply(shared.rounds[step % 2][group.number]);
        shared.handovers[group.number].end_giving();
    };
    run_roles<Factor>(layer, shared.weights, multiply,
                      [&](const Group& group) { run_cells(buffers, layer, group, shared); });
}
