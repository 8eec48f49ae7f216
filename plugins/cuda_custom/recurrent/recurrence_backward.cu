// `recurrence_backward`, as recurrence.cuh lays it out. A block multiplies its own units' derivatives by their rows of
// w_hh, which gives it a share of every unit's gradient. A warp does that for the units of two blocks, and sends them
// the shares in 16 bits: a quarter of the bytes that sending the derivatives would take. The limits are those of
// forward.
#include "recurrence.cuh"

struct Buffers {
    const Element* kept;
    const i64* lengths;
    const Element* w_hh;
    const Element* y_grad;
    const Element* hn_grad;
    const Element* cn_grad;
    Element* input_derivatives;
    Element* hidden_derivatives;
    Element* h0_grad;
    Element* c0_grad;
};

/// One block's share of the gradients of 32 units, as the sums of a product leave it: in pairs of sequences, with every
/// eighth unit side by side.
struct Share {
    Pack<Element, 8> packs[group_size / 2 * 8];

    static u32 word_at(u32 pair, u32 unit) { return pair * 32 + unit % 8 * 4 + unit / 8; }

    Pack<f32, 2> word(u32 at) const {
        const u32 bits = reinterpret_cast<const u32*>(packs)[at];
        if constexpr (is_same<Element, bf16>) return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000U)};
        return {to_f32({u16(bits)}), to_f32({u16(bits >> 16)})};
    }
};

/// What one step of one group uses.
struct Round {
    Tiles<gates> derivatives;
    Share shares[cluster_size];
};

/// A warp's part of the transposed weights: the columns of blocks `warp` and `warp + 8`.
struct Factor {
    static constexpr int receivers = (cluster_size + 7) / 8;
    u32 fragments[2 * gates][receivers][2][4];
    u32 line = pinned(Tiles<1>::own_line());
    u32 place = pinned(threadIdx.x % 4 * 8 + threadIdx.x % 32 / 4);

    explicit Factor(const Weights& weights) {
        const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
#pragma unroll
        for (int slice = 0; slice < 2 * gates; ++slice) {
            const Element* row = weights.of[slice / 2][slice % 2 * 16 + lane / 16 * 8 + lane % 8];
#pragma unroll
            for (int at = 0; at < 2 * receivers; ++at) {
                const u32 rank = min(warp + at / 2 * 8, cluster_size - 1);
                load_matrices<true>(fragments[slice][at / 2][at % 2],
                                    row + rank * units + at % 2 * 16 + lane / 8 % 2 * 8);
            }
        }
    }

    void multiply_and_send(Round& round, const Group& group, Barrier& arrivals) const {
        const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
        if (warp >= cluster_size) return;
        u32 derivatives[gates][2][2];
#pragma unroll
        for (int gate = 0; gate < gates; ++gate) round.derivatives.load(derivatives[gate], line, gate);
        f32 sums[receivers][2][4] = {};
#pragma unroll
        for (int slice = 0; slice < 2 * gates; ++slice) {
#pragma unroll
            for (int at = 0; at < 2 * receivers; ++at)
                multiply_halves<Element>(sums[at / 2][at % 2], fragments[slice][at / 2][at % 2],
                                         derivatives[slice / 2][slice % 2]);
        }
        Share& target = round.shares[blockIdx.x % cluster_size];
#pragma unroll
        for (int at = 0; at < receivers; ++at) {
            const u32 rank = warp + 8 * at;
            const auto share = make_pack<Element, 8>([&](int each) { return sums[at][each / 4][each % 4]; });
            if (rank < cluster_size && lane % 4 < group.pairs()) send(rank, &target.packs[place], share, arrivals);
        }
    }
};

/// The gradients of the states. That of h leaves out what passes through w_hh until that has been collected.
struct Carry {
    f32 h;
    f32 c;
};

/// Adds the shares of `step`, once they have arrived.
inline void collect(Carry (&carries)[2], const Seats& seats, const Group& group, u32 step, Shared<Round>& shared) {
    const u32 place = pinned(Share::word_at(seats.pair, seats.lane));
    shared.receive(group, step, threadIdx.x % warp_group_size == 0);
    f32 sums[2][2] = {{carries[0].h, carries[1].h}, {-0.0F, -0.0F}};
#pragma unroll
    for (int rank = 0; rank < cluster_size; ++rank) {
        const Pack<f32, 2> share = shared.rounds[step % 2][group.number].shares[rank].word(place);
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) sums[rank % 2][seat] += share[seat];
    }
#pragma unroll
    for (int seat = 0; seat < 2; ++seat) carries[seat].h = sums[0][seat] + sums[1][seat];
}

/// The gradients of the input's and the hidden state's shares of a unit's gates.
struct Derivatives {
    f32 input[4];
    f32 hidden[4];
};

/// One step of one unit. Its derivatives are worked out before the gradient arrives, which leaves little to wait for.
class Undoing {
public:
    Undoing(const Element (&kept)[kept_count], Element y_grad) : y_grad_(pinned(convert<f32>(y_grad))) {
        const auto at = [&](int number) { return convert<f32>(kept[number]); };
        if constexpr (cell == Cell::lstm) {
            const f32 i = at(0), f = at(1), g = at(2), o = at(3), shown = tanhf(at(5));
            gates_[0] = pinned(g * i * (1 - i));
            gates_[1] = pinned(at(4) * f * (1 - f));
            gates_[2] = pinned(i * (1 - g * g));
            gates_[3] = pinned(shown * o * (1 - o));
            inner_ = pinned(o * (1 - shown * shown));
            retained_ = pinned(f);
        } else if constexpr (cell == Cell::gru) {
            const f32 r = at(0), z = at(1), n = at(2);
            gates_[0] = pinned(at(3) * r * (1 - r));
            gates_[1] = pinned((at(4) - n) * z * (1 - z));
            gates_[2] = pinned(r);
            inner_ = pinned((1 - z) * (1 - n * n));
            retained_ = pinned(z);
        } else {
            gates_[0] = pinned(cell == Cell::tanh ? 1 - at(0) * at(0) : at(0));
        }
    }

    Carry undo(Carry later, Derivatives& derivatives) const {
        const f32 h_grad = later.h + y_grad_;
        if constexpr (cell == Cell::lstm) {
            const f32 c_grad = later.c + h_grad * inner_;
#pragma unroll
            for (int gate = 0; gate < 4; ++gate)
                derivatives.input[gate] = derivatives.hidden[gate] = (gate < 3 ? c_grad : h_grad) * gates_[gate];
            return {0, c_grad * retained_};
        } else if constexpr (cell == Cell::gru) {
            derivatives.input[2] = h_grad * inner_;
            derivatives.input[0] = derivatives.hidden[0] = derivatives.input[2] * gates_[0];
            derivatives.input[1] = derivatives.hidden[1] = h_grad * gates_[1];
            derivatives.hidden[2] = derivatives.input[2] * gates_[2];
            return {h_grad * retained_};
        } else {
            derivatives.input[0] = derivatives.hidden[0] = cell == Cell::tanh ? h_grad * gates_[0]
                                                           : gates_[0] <= 0   ? 0
                                                                              : h_grad;
            return {};
        }
    }

private:
    f32 y_grad_;
    f32 gates_[gates];
    /// From h to an LSTM's c or a GRU's candidate, and from a state to the one before.
    f32 inner_;
    f32 retained_;
};

inline void run_cells(const Buffers& buffers, const Recurrence& layer, const Group& group, Shared<Round>& shared) {
    const Seats seats(group, layer, buffers.lengths);
    const auto time_of = [&](u32 step) { return layer.is_reversed ? step : layer.steps - 1 - step; };
    Element kept[2][kept_count] = {};
    Element y_grads[2] = {};
    const auto fetch = [&](u32 time) {
        const Element* y_grad = seats.in(buffers.y_grad, time, layer.y_stride, layer);
        const Element* planes = seats.in(buffers.kept, time, kept_count * hidden, layer);
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) {
            if (time >= seats.lengths[seat]) continue;
            y_grads[seat] = y_grad[seat * layer.y_stride];
#pragma unroll
            for (int at = 0; at < kept_count; ++at) kept[seat][at] = planes[(seat * kept_count + at) * hidden];
        }
    };
    fetch(time_of(0));

    Carry carries[2] = {};
#pragma unroll
    for (int seat = 0; seat < 2; ++seat) {
        if (!seats.is_taken[seat]) continue;
        const u32 offset = seats.in_state(seat);
        carries[seat].h = convert<f32>(buffers.hn_grad[offset]);
        if (cell == Cell::lstm) carries[seat].c = convert<f32>(buffers.cn_grad[offset]);
    }

#pragma unroll 1
    for (u32 step = 0; step < layer.steps; ++step) {
        const u32 time = time_of(step);
        const Undoing undoings[2] = {{kept[0], y_grads[0]}, {kept[1], y_grads[1]}};
        fetch(time_of(step + 1));

        shared.handovers[group.number].begin_giving(step);
        if (step > 0) collect(carries, seats, group, step - 1, shared);
        Element input_derivatives[2][gates], hidden_derivatives[2][gates];
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) {
            Derivatives derivatives;
            const Carry earlier = undoings[seat].undo(carries[seat], derivatives);
            const bool is_real = time < seats.lengths[seat];
            carries[seat] = {is_real ? earlier.h : carries[seat].h, is_real ? earlier.c : carries[seat].c};
#pragma unroll
            for (int gate = 0; gate < gates; ++gate) {
                input_derivatives[seat][gate] = convert<Element>(is_real ? derivatives.input[gate] : 0);
                hidden_derivatives[seat][gate] = cell == Cell::gru
                                                     ? convert<Element>(is_real ? derivatives.hidden[gate] : 0)
                                                     : input_derivatives[seat][gate];
                shared.rounds[step % 2][group.number].derivatives.element(seats.place, seat, gate) =
                    hidden_derivatives[seat][gate];
            }
        }
        shared.handovers[group.number].end_giving();

        const auto write = [&](Element* all, const Element(&derivatives)[2][gates]) {
            Element* planes = seats.in(all, time, gates * hidden, layer);
#pragma unroll
            for (int at = 0; at < 2 * gates; ++at) {
                if (seats.is_taken[at / gates]) planes[at * hidden] = derivatives[at / gates][at % gates];
            }
        };
        write(buffers.input_derivatives, input_derivatives);
        if (cell == Cell::gru) write(buffers.hidden_derivatives, hidden_derivatives);
    }

    collect(carries, seats, group, layer.steps - 1, shared);
#pragma unroll
    for (int seat = 0; seat < 2; ++seat) {
        if (!seats.is_taken[seat]) continue;
        const u32 offset = seats.in_state(seat);
        buffers.h0_grad[offset] = convert<Element>(carries[seat].h);
        if (cell == Cell::lstm) buffers.c0_grad[offset] = convert<Element>(carries[seat].c);
    }
}

KERNEL_OF(recurrence_threads, 1) recurrence_backward(CONSTANT Buffers buffers, CONSTANT Recurrence layer) {
    Shared<Round>& shared = Shared<Round>::open(buffers.w_hh, layer, true);
    const auto multiply = [&](const Factor& factor, const Group& group, u32 step) {
        shared.handovers[group.number].begin_taking(step);
        factor.multiply_and_send(shared.rounds[step % 2][group.number], group, shared.arrivals[step % 2][group.number]);
        shared.handovers[group.number].end_taking();
    };
    run_roles<Factor>(layer, shared.weights, multiply,
                      [&](const Group& group) { run_cells(buffers, layer, group, shared); });
}
