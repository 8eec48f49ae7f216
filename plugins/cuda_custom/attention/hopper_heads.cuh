// Attention's products on Hopper: one thread has the copy engine fill the ring, and each team of four warps multiplies
// with `wgmma`. A multiprocessor has up to four teams, so that the tensor cores serve some while the others work on
// their scores. warp_heads.cuh describes the names. Needs `multiply_async` for each width of sums.
#pragma once

#include "hopper.cuh"
#include "tile_parameters.hpp"

static_assert(stack == 1);

using Maps = TensorMaps<head_operands>;

constexpr int box_columns = line_bytes / sizeof(Element);

/// In boxes of swizzled lines. Each must start at a multiple of 1,024 bytes.
template <int Count, int Size>
struct Rows {
    static constexpr int boxes = (Size + box_columns - 1) / box_columns;
    u8 of[boxes][Count][line_bytes];
};

struct Signals {
    Barrier filled[stages];
    Barrier emptied[stages];
};

constexpr int signal_bytes = sizeof(Signals);

class Stream {
public:
    Stream(void* signals, bool threads_read, const HeadBuffers&, const Maps& maps, const Attention& problem,
           const Share& share, u32 steps)
        : signals_(*static_cast<Signals*>(signals)),
          threads_read_(threads_read),
          maps_(maps),
          problem_(problem),
          share_(share),
          steps_(steps) {}

    /// An operand that is broadcast along an axis has one matrix there.
    template <int Count, int Size>
    void copy(Rows<Count, Size>& rows, HeadOperand operand, u32 first) const {
        const HeadStrides& strides = problem_.operands[operand];
        const u32 head = strides.head != 0 ? share_.head : 0, sequence = strides.sequence != 0 ? share_.sequence : 0;
        filling_->expect(sizeof rows);
#pragma unroll
        for (u32 box = 0; box < Rows<Count, Size>::boxes; ++box)
            start_box_copy(rows.of[box], maps_.of[operand], {box * box_columns, first, head, sequence}, *filling_);
    }

    template <class T, int Count>
    void copy(T (&shared)[Count], const T* global) const {
        filling_->expect(sizeof shared);
        start_bulk_copy(shared, global, sizeof shared, *filling_);
    }

    template <class LoadOwn, class Load>
    void start(LoadOwn load_own, Load load) {
        if (threadIdx.x < stages) {
            signals_.filled[threadIdx.x].initialize(1);
            signals_.emptied[threadIdx.x].initialize(threads_read_ ? attention_threads : block_warps);
        }
        publish_barriers<1>();
        if (threadIdx.x != 0 || steps_ == 0) return;
        filling_ = signals_.filled;
        load_own();
#pragma unroll 1
        for (u32 number = 0; number < min(steps_, u32(stages)); ++number) fill(load, number);
    }

    template <class Load, class Use>
    void run(Load load, Use use) {
#pragma unroll 1
        for (u32 number = 0; number < steps_; ++number) {
            const u32 stage = number % stages;
            signals_.filled[stage].wait(number / stages % 2);
            __syncwarp();
            use(stage, number);
            __syncwarp();
            if (threads_read_ || threadIdx.x % 32 == 0) signals_.emptied[stage].arrive();
            const u32 freed = number - lag;
            if (threadIdx.x == 0 && freed < steps_ && freed + stages < steps_) {
                signals_.emptied[freed % stages].wait(freed / stages % 2);
                fill(load, freed + stages);
            }
        }
    }

private:
    /// The steps that the team of the thread that copies may be ahead of the others.
    static constexpr u32 lag = block_rows > team_rows&& stages > 2 ? 1 : 0;

    template <class Load>
    void fill(Load load, u32 number) {
        filling_ = signals_.filled + number % stages;
        load(number % stages, number);
        filling_->arrive();
    }

    Signals& signals_;
    bool threads_read_;
    const Maps& maps_;
    const Attention& problem_;
    const Share& share_;
    u32 steps_;
    Barrier* filling_;
};

template <int Columns>
auto& in_a_row(Sums<Columns>& sums) {
    return reinterpret_cast<f32(&)[Columns / 2]>(sums.of);
}

template <int Columns, int Count, int Size>
void start_products(Sums<Columns>& sums, const Rows<block_rows, Size>& own, u32 own_first,
                    const Rows<Count, Size>& other, u32 first) {
    const u32 left = describe_factor(shared_address(&own)) + own_first * (line_bytes / 16);
    const u32 right = describe_factor(shared_address(&other)) + first * (line_bytes / 16);
    open_products();
#pragma unroll
    for (int depth = 0; depth < Size; depth += 16) {
        const int box = depth / box_columns, within = depth % box_columns * sizeof(Element);
        multiply_async(in_a_row(sums), left + (box * sizeof own.of[0] + within) / 16,
                       right + (box * sizeof other.of[0] + within) / 16, depth > 0);
    }
    close_products();
}

template <int Columns, int Count, int Size>
void start_weighted(Sums<Size>& sums, Weights<Columns>& weights, const Rows<Count, Size>& other, int first) {
    const u32 right = describe_factor(shared_address(&other), sizeof other.of[0]) + first * (line_bytes / 16);
#pragma unroll
    for (int word = 0; word < Columns / 4; ++word) asm volatile("" : "+r"(weights.of[0][word / 4][word % 4])::"memory");
    pin_sums(in_a_row(sums));
    open_products();
#pragma unroll
    for (int row = 0; row < Columns; row += 16)
        multiply_async(in_a_row(sums), weights.of[0][row / 16], right + row * line_bytes / 16, true);
    close_products();
}

template <int Later, int Columns>
void await_sums(Sums<Columns>& sums) {
    await_products<Later>();
    pin_sums(in_a_row(sums));
}
