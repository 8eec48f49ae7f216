// `attention` with a running softmax, on `mma.sync`. A block has up to 128 queries, and takes `step` keys and values at
// a time while the next ones arrive. With few queries the keys are cut into chunks, whose results `join_chunks`
// combines. The limit is the tensor cores, and for small heads the instructions spent on each score.
#include "head_tiles.cuh"

struct Buffers {
    const Element* query;
    const Element* key;
    const Element* value;
    const Mask* mask;
    const u32* kept;
    Element* result;
    f32* logsumexp;
    f32* correction;
    /// [head][split][query][column] and [head][split][query]
    f32* partial_results;
    Pack<f32, 2>* partial_sums;
};

struct Shared {
    Rows<block_rows, key_size> queries;
    Rows<step, key_size> keys[2];
    Rows<step, value_size> values[2];
};

/// While all scores are -inf they must add nothing, and not NaN.
inline f32 shift_for(f32 largest) {
    return largest == -infinity() ? 0 : largest;
}

inline f32 result_factor(f32 total, const Attention& problem) {
    return total == 0 ? 0 : problem.dropout_factor / total;
}

inline void store_statistics(const Buffers& buffers, u64 row, f32 largest, f32 total) {
    const f32 logsumexp = shift_for(largest) / score_unit + log(total);
    buffers.logsumexp[row] = logsumexp;
    if constexpr (adds_mask) buffers.correction[row] = total == 0 ? 1 : exp(logsumexp - largest) / total;
}

/// The softmax of a thread's rows so far. `totals` count only its own columns.
struct RunningSoftmax {
    f32 largest[thread_rows];
    f32 totals[thread_rows] = {};
    Sums<value_size> results;

    RunningSoftmax() {
#pragma unroll
        for (f32& each : largest) each = -infinity();
    }

    /// Turns scores into weights, and rescales what has been summed to their maximum.
    void include(Sums<step>& scores) {
        f32 shifts[thread_rows];
        f32 factors[thread_rows];
#pragma unroll
        for (int row = 0; row < thread_rows; ++row) shifts[row] = largest[row];
        scores.for_each([&](f32 score, int row, int) { shifts[row] = fmaxf(shifts[row], score); });
#pragma unroll
        for (int row = 0; row < thread_rows; ++row) {
            const f32 top = combine_row(shifts[row], [](f32 a, f32 b) { return fmaxf(a, b); });
            shifts[row] = shift_for(top);
            factors[row] = power_of(largest[row] - shifts[row]);
            largest[row] = top;
            totals[row] *= factors[row];
        }
        results.for_each([&](f32& sum, int row, int) { sum *= factors[row]; });
        scores.for_each([&](f32& score, int row, int) { totals[row] += score = power_of(score - shifts[row]); });
    }
};

inline void attend(RunningSoftmax& softmax, const Shared& shared, int stage, const Masks& masks, u32 query, u32 key) {
    const u32 visible = masks.visible_keys(key, step);
    if (visible == 0) return;
    u32 kept[thread_rows][step / 32];
#pragma unroll
    for (int at = 0; at < thread_rows * step / 32; ++at) {
        const int row = at % thread_rows, word = at / thread_rows;
        kept[row][word] = masks.kept(query + row_in_warp(row), key + own_column(32 * word));
    }
    Sums<step> scores = products<step>(shared.queries, shared.keys[stage], 0);
    scores.for_each([&](f32& score, int row, int column) {
        score = masks.score(score, query + row_in_warp(row), key + own_column(column));
    });
    if (visible < step || (is_causal && key + step > query + 1)) {
        scores.for_each([&](f32& score, int row, int column) {
            if (masks.hides(query + row_in_warp(row), key + own_column(column))) score = -infinity();
        });
    }
    softmax.include(scores);
    if constexpr (has_dropout) {
        scores.for_each([&](f32& weight, int row, int column) {
            if ((kept[row][column / 32] >> column % 32 & 1) == 0) weight = 0;
        });
    }
    add_weighted(softmax.results, scores, shared.values[stage], 0);
}

KERNEL_OF(attention_threads, resident_blocks) attention(CONSTANT Buffers buffers, CONSTANT Attention problem) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const Share share(problem, false);
    const Masks masks(problem, share, buffers.mask, buffers.kept);
    const u32 begin = share.split * problem.chunk;
    const u32 end = min(min(begin + problem.chunk, problem.keys), is_causal ? share.first_row + block_rows : ~0U);
    const auto start_loading = [&](int stage, u32 first) {
        shared.keys[stage].start_loading(share.head_of(buffers.key, problem.key), problem.key.row, first, end);
        shared.values[stage].start_loading(share.head_of(buffers.value, problem.value), problem.value.row, first, end);
        close_copies();
    };
    shared.queries.start_loading(share.head_of(buffers.query, problem.query), problem.query.row, share.first_row,
                                 problem.queries);
    start_loading(0, begin);

    RunningSoftmax softmax;
#pragma unroll 1
    for (u32 key = begin, stage = 0; key < end; key += step, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        if (key + step < end) start_loading(stage ^ 1, key + step);
        if (share.warp_row < problem.queries && (!is_causal || key < share.warp_row + warp_rows))
            attend(softmax, shared, stage, masks, share.warp_row, key);
    }

    const bool is_split = problem.splits.value > 1;
    const u64 origin = (share.number * problem.splits.value + share.split) * problem.queries;
    f32 factors[thread_rows];
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
        const f32 total = sum_row(softmax.totals[row]);
        const u32 query = share.warp_row + row_in_warp(row);
        factors[row] = result_factor(total, problem);
        if (query >= problem.queries || threadIdx.x % 4 != 0) continue;
        if (is_split) {
            buffers.partial_sums[origin + query] = {softmax.largest[row], total};
        } else {
            store_statistics(buffers, origin + query, softmax.largest[row], total);
        }
    }
    if (is_split) {
        store_rows(buffers.partial_results + origin * value_size, value_size, softmax.results, share.warp_row,
                   problem.queries);
        return;
    }
    softmax.results.for_each([&](f32& sum, int row, int) { sum *= factors[row]; });
    store_rows(share.head_of(buffers.result, problem.result), problem.result.row, softmax.results, share.warp_row,
               problem.queries);
}

/// A thread has one element of the result.
KERNEL join_chunks(CONSTANT Buffers buffers, CONSTANT Attention problem) {
    const u32 row = thread_position() / value_size, column = thread_position() % value_size;
    u32 number = row / problem.queries;
    const u32 query = row % problem.queries, splits = u32(problem.splits.value);
    if (number >= problem.head_count) return;
    const u32 first = number * splits * problem.queries + query;
    f32 largest = -infinity();
#pragma unroll 8
    for (u32 split = 0; split < splits; ++split)
        largest = fmaxf(largest, buffers.partial_sums[first + split * problem.queries][0]);
    f32 total = 0;
    f32 sum = 0;
#pragma unroll 8
    for (u32 split = 0; split < splits; ++split) {
        const Pack<f32, 2> partial = buffers.partial_sums[first + split * problem.queries];
        const f32 factor = power_of(partial[0] - shift_for(largest));
        total += factor * partial[1];
        sum += factor * buffers.partial_results[(first + split * problem.queries) * value_size + column];
    }
    if (column == 0) store_statistics(buffers, row, largest, total);
    const u32 head = take_remainder(number, problem.heads);
    const HeadStrides& strides = problem.result;
    buffers.result[number * strides.sequence + head * strides.head + query * strides.row + column] =
        convert<Element>(sum * result_factor(total, problem));
}
