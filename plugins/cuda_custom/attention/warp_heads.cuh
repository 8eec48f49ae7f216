// Attention's products from Ampere on: all threads copy, and each warp multiplies with `mma.sync`, which does not run
// ahead. hopper_heads.cuh has the same names.
#pragma once

#include "fragments.cuh"
#include "tensor_cores.cuh"

static_assert(stages == 2);

using Maps = u64;

/// Rows of `Size` elements in shared memory, filled up with zeros to a multiple of 16.
template <int Count, int Size>
struct alignas(16) Rows {
    static constexpr int depth = (Size + 15) / 16 * 16;
    Element of[Count][depth + head_padding];
};

/// What a stream needs in shared memory.
constexpr int signal_bytes = 0;

/// Fills the ring of stages while earlier ones are used.
class Stream {
public:
    /// `threads_read` says that threads read a stage themselves, besides their products.
    Stream(void* /*signals*/, bool /*threads_read*/, const HeadBuffers& buffers, const Maps&, const Attention& problem,
           const Share& share, u32 steps)
        : buffers_(buffers), problem_(problem), share_(share), steps_(steps) {}

    /// Starts to copy an operand's rows from `first` on, with zeros beyond its last.
    template <int Count, int Size>
    void copy(Rows<Count, Size>& rows, HeadOperand operand, u32 first) const {
        constexpr int packs = Rows<Count, Size>::depth / 8;
        const HeadStrides& strides = problem_.operands[operand];
        const Element* head = share_.of(buffers_.operands[operand], strides);
        const u32 end = operand == key_rows || operand == value_rows ? problem_.keys : problem_.queries;
#pragma unroll
        for (int round = 0; round < Count * packs; round += attention_threads) {
            const u32 row = (round + threadIdx.x) / packs, column = (round + threadIdx.x) % packs * 8;
            const bool is_inside = first + row < end && column < Size;
            if (Count * packs % attention_threads == 0 || row < Count)
                start_copy(&rows.of[row][column], is_inside ? head + (first + row) * strides.row + column : head,
                           is_inside);
        }
    }

    template <class T, int Count>
    void copy(T (&shared)[Count], const T* global) const {
        const u32 at = threadIdx.x * 16 / sizeof(T);
        if (at < Count) start_copy(shared + at, global + at, true);
    }

    /// `load(stage, number)` makes the copies of a step, and `load_own()` those of the block's own rows.
    template <class LoadOwn, class Load>
    void start(LoadOwn load_own, Load load) const {
        if (steps_ == 0) return;
        load_own();
        load(0, 0);
        close_copies();
    }

    /// Calls `use(stage, number)` for each step.
    template <class Load, class Use>
    void run(Load load, Use use) const {
#pragma unroll 1
        for (u32 number = 0; number < steps_; ++number) {
            await_copies<0>();
            __syncthreads();
            if (number + 1 < steps_) load((number + 1) % 2, number + 1);
            close_copies();
            use(number % 2, number);
        }
    }

private:
    const HeadBuffers& buffers_;
    const Attention& problem_;
    const Share& share_;
    u32 steps_;
};

/// Starts the products of the team's rows of `own`, from `own_first` on, with `Columns` rows of `other`, from `first`
/// on.
template <int Columns, int Count, int Size>
void start_products(Sums<Columns>& sums, const Rows<block_rows, Size>& own, u32 own_first,
                    const Rows<Count, Size>& other, u32 first) {
    const u32 lane = threadIdx.x % 32;
    sums = {};
#pragma unroll
    for (int depth = 0; depth < Rows<Count, Size>::depth; depth += 16) {
        u32 left[stack][4];
#pragma unroll
        for (int tile = 0; tile < stack; ++tile) {
            const u32 row = own_first + 16 * tile + lane % 16;
            load_matrices<false>(left[tile], &own.of[row][depth + lane / 16 * 8]);
        }
#pragma unroll
        for (int group = 0; group < Columns / 8; group += 2) {
            u32 right[4];
            load_matrices<false>(right, &other.of[first + 8 * group + lane / 16 * 8 + lane % 8][depth + (lane & 8)]);
#pragma unroll
            for (int tile = 0; tile < stack; ++tile) {
                multiply_halves<Element>(sums.of[tile][group], left[tile], {right[0], right[1]});
                multiply_halves<Element>(sums.of[tile][group + 1], left[tile], {right[2], right[3]});
            }
        }
    }
}

/// Starts to add the rows of `other` from `first` on to `sums`, each times its column of `weights`.
template <int Columns, int Count, int Size>
void start_weighted(Sums<Size>& sums, Weights<Columns>& weights, const Rows<Count, Size>& other, int first) {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < Columns; row += 16) {
#pragma unroll
        for (int group = 0; group < Size / 8; group += 2) {
            u32 right[4];
            load_matrices<true>(right, &other.of[first + row + lane % 16][8 * group + lane / 16 * 8]);
#pragma unroll
            for (int tile = 0; tile < stack; ++tile) {
                const u32(&left)[4] = weights.of[tile][row / 16];
                multiply_halves<Element>(sums.of[tile][group], left, {right[0], right[1]});
                if (group + 1 < Size / 8)
                    multiply_halves<Element>(sums.of[tile][group + 1], left, {right[2], right[3]});
            }
        }
    }
}

/// Makes `sums` ready to be read, where at most `Later` products have been started since theirs.
template <int Later, int Columns>
void await_sums(Sums<Columns>&) {}
