// What the forward and the backward recurrence kernel share.
//
// A cluster runs all steps of one or two groups of up to 8 sequences, and never meets another cluster. Each of its
// blocks owns 32 hidden units. Eight warps multiply: they keep those units' rows of w_hh in registers throughout, and
// serve the groups in turn. Each group has four more warps for the cell's arithmetic, in which a lane has one unit of
// two sequences. Blocks write straight to each other's shared memory, where a barrier counts the bytes.
//
// Specialised by: Element, cell_number, hidden, is_aligned (whether rows of w_hh can be read 16 bytes at a time).
#pragma once

#include "fragments.cuh"
#include "hopper.cuh"
#include "recurrence_parameters.hpp"
#include "tensor_cores.cuh"

constexpr Cell cell = Cell(cell_number);
constexpr int cluster_size = recurrence_cluster_size(hidden);
constexpr int units = recurrence_units;
constexpr int group_size = recurrence_group_size;
constexpr int gates = gate_count(cell);
constexpr int kept_count = cell == Cell::lstm ? 6 : cell == Cell::gru ? 5 : 1;

constexpr int multiplying_threads = 2 * warp_group_size;
constexpr int multiplying_registers = 176;
constexpr int cell_registers = 80;

/// Writes 16 bytes to `target` in block `rank` of the cluster, whose `barrier` counts them.
inline void send(u32 rank, void* target, const Pack<Element, 8>& values, Barrier& barrier) {
    const auto& words = reinterpret_cast<const Pack<u32, 4>&>(values);
    asm volatile(
        "{ .reg .b32 target, barrier; mapa.shared::cluster.u32 target, %1, %0; mapa.shared::cluster.u32 barrier, %2, "
        "%0;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [target], {%3, %4, %5, %6}, [barrier]; }" ::
            "r"(rank),
        "r"(shared_address(target)), "r"(shared_address(&barrier)), "r"(words[0]), "r"(words[1]), "r"(words[2]),
        "r"(words[3])
        : "memory");
}

/// Makes the compiler work a value out here, and not after the wait that comes before its use.
inline u32 pinned(u32 value) {
    return __shfl_sync(~0U, value, threadIdx.x);  // the assembler sees through anything less, and works it out again
}

inline f32 pinned(f32 value) {
    asm volatile("" : "+f"(value));
    return value;
}

/// `Count` tiles of a group's values for 32 units, as the right factor of a product. A tile has four packs for each
/// sequence, swizzled so that `ldmatrix` meets no bank twice.
template <int Count>
struct Tiles {
    Pack<Element, 8> packs[Count * 32];

    static u32 pack_at(u32 sequence, u32 number) { return 4 * sequence + (number ^ (sequence / 2)); }
    /// The two sequences of a pair are swizzled alike.
    static u32 element_at(u32 pair, u32 unit) { return 8 * pack_at(2 * pair, unit / 8) + unit % 8; }
    /// What this lane names to `load`.
    static u32 own_line() { return pack_at(threadIdx.x % 8, threadIdx.x % 32 / 8); }

    Element& element(u32 at, int seat, int tile) { return (&packs[32 * tile + 4 * seat][0])[at]; }

    /// The warp's fragments of a tile's first 16 units, and of the rest.
    void load(u32 (&halves)[2][2], u32 line, int tile) const {
        u32 words[4];
        load_matrices<false>(words, &packs[line + 32 * tile]);
#pragma unroll
        for (int at = 0; at < 4; ++at) halves[at / 2][at % 2] = words[at];
    }
};

/// A block's rows of w_hh on their way to the registers, with zeros beyond the hidden size.
struct alignas(16) Weights {
    Element of[gates][units][cluster_size * units + 8];

    void fetch(const Element* w_hh) {
        const u32 first = blockIdx.x % cluster_size * units;
#pragma unroll 1
        for (u32 at = threadIdx.x; at < gates * units * cluster_size * 4; at += recurrence_threads) {
            const u32 row = at / (cluster_size * 4), column = at % (cluster_size * 4) * 8;
            const u32 unit = first + row % units;
            const u32 length = unit < hidden ? hidden : 0;
            const Element* source = w_hh + (row / units * hidden + unit) * hidden;
            Element* target = of[row / units][row % units];
            if constexpr (is_aligned) {
                start_copy(target + column, column < length ? source + column : w_hh, column < length);
            } else {
#pragma unroll
                for (u32 each = column; each < column + 8; ++each)
                    target[each] = each < length ? source[each] : Element{0};
            }
        }
        close_copies();
        await_copies<0>();
    }
};

/// One of the cluster's groups. The first `batch % group_count` of all have one more sequence than the others.
struct Group {
    u32 number;
    u32 first;
    u32 size;

    Group(u32 number, const Recurrence& layer) : number(number) {
        const u32 overall = blockIdx.x / cluster_size * layer.groups_per_cluster + number;
        const u32 least = layer.batch / layer.group_count, larger = layer.batch % layer.group_count;
        first = overall * least + min(overall, larger);
        size = number < layer.groups_per_cluster ? least + (overall < larger) : 0;
    }

    /// The warps that do its arithmetic.
    u32 pairs() const { return (size + 1) / 2; }
    /// What a block receives for it in each step.
    u32 message_bytes() const { return pairs() * 2 * cluster_size * units * sizeof(Element); }
};

/// The unit and the two sequences of a thread that does a group's arithmetic.
struct Seats {
    u32 pair = threadIdx.x / 32 % 4;
    u32 lane = threadIdx.x % 32;
    u32 unit = blockIdx.x % cluster_size * units + lane;
    /// Of the first seat, in a tile.
    u32 place = pinned(Tiles<1>::element_at(pair, lane));
    u32 first;
    bool is_taken[2];
    /// The steps that are not padding; 0 if the seat is not taken.
    u32 lengths[2];

    Seats(const Group& group, const Recurrence& layer, const i64* given) : first(group.first + 2 * pair) {
#pragma unroll
        for (int seat = 0; seat < 2; ++seat) {
            is_taken[seat] = 2 * pair + seat < group.size && unit < hidden;
            lengths[seat] = is_taken[seat] ? layer.steps : 0;
            if (is_taken[seat] && given != nullptr)
                lengths[seat] = max(min(given[first + seat], i64(layer.steps)), 0LL);
        }
    }

    /// A seat's offset in `[batch, hidden]`.
    u32 in_state(int seat) const { return (first + seat) * hidden + unit; }

    /// The first seat's element of `[steps, batch, width]`.
    template <class T>
    T* in(T* sequences, u32 time, u32 width, const Recurrence& layer) const {
        return sequences + ((time * layer.batch + first) * width + unit);
    }
};

/// Passes a group's buffer between the multiplying warps and its own, once in each step. The messages alone would keep
/// the giver from running ahead, but racecheck cannot follow them, nor an arrival by one lane for its warp.
class Handover {
public:
    void initialize(u32 givers, u32 takers) {
        filled_.initialize(givers);
        drained_.initialize(takers);
    }

    void begin_giving(u32 step) { drained_.wait(1 - step % 2); }
    void end_giving() { filled_.arrive(); }
    void begin_taking(u32 step) { filled_.wait(step % 2); }
    void end_taking() { drained_.arrive(); }

private:
    Barrier filled_;
    Barrier drained_;
};

/// Steps take turns with two rounds of buffers. No block can be further ahead of another than that, because it needs
/// that block's last message.
template <class Round>
struct Shared {
    Round rounds[2][recurrence_groups];
    Weights weights;
    Barrier arrivals[2][recurrence_groups];
    Handover handovers[recurrence_groups];

    /// Returns once the block has its weights, and every block of the cluster can take messages.
    static Shared& open(const Element* w_hh, const Recurrence& layer, bool cells_give) {
        static_assert(sizeof(Shared) <= recurrence_shared_bytes(cell, cluster_size));
        extern __shared__ Pack<u32, 4> memory[];
        Shared& shared = *static_cast<Shared*>(__cvta_shared_to_generic(pinned(shared_address(memory))));
        // One thread does it all. When several each set up a barrier without a branch, racecheck reports a race between
        // addresses that do not meet. It may be taking the idle threads' leftover registers for addresses.
#pragma unroll
        for (u32 group = 0; group < recurrence_groups; ++group) {
            if (threadIdx.x != 0 || group >= layer.groups_per_cluster) break;
            for (auto& round : shared.arrivals) round[group].initialize(1);
            const u32 cells = 32 * Group(group, layer).pairs();
            shared.handovers[group].initialize(cells_give ? cells : multiplying_threads,
                                               cells_give ? multiplying_threads : cells);
        }
        shared.weights.fetch(w_hh);
        publish_barriers<cluster_size>();
        return shared;
    }

    /// Waits for a group's messages of that step. One of the waiting threads must announce them.
    void receive(const Group& group, u32 step, bool announces) {
        Barrier& barrier = arrivals[step % 2][group.number];
        if (announces) barrier.arrive_expecting(group.message_bytes());
        barrier.wait(step / 2 % 2);
    }
};

/// Gives each warp its role. `multiply` gets the warp's `Factor` of the weights with each group and step in turn, and
/// `run_cells` the warp's own group.
template <class Factor, class Multiply, class RunCells>
void run_roles(const Recurrence& layer, const Weights& weights, Multiply multiply, RunCells run_cells) {
    if (threadIdx.x < multiplying_threads) {
        raise_registers<multiplying_registers>();
        const Group groups[recurrence_groups] = {{0, layer}, {1, layer}};
        const Factor factor(weights);
#pragma unroll 1
        for (u32 step = 0; step < layer.steps; ++step) {
#pragma unroll
            for (const Group& group : groups) {
                if (group.size == 0) continue;
                multiply(factor, group, step);
            }
        }
    } else {
        lower_registers<cell_registers>();
        const Group group((threadIdx.x - multiplying_threads) / warp_group_size, layer);
        if (threadIdx.x / 32 % 4 < group.pairs()) run_cells(group);
    }
    // A block outlives the messages that it sent.
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
