// `attention` with a running softmax, tiled as head_tiles.cuh says. With few queries the keys are cut into chunks,
// whose results `join_chunks` combines. The limit is the tensor cores, and for small heads the instructions spent on
// each score.
#include "score_masks.cuh"

struct Buffers : HeadBuffers {
    Element* result;
    f32* logsumexp;
    f32* correction;
    /// [head][split][query][column] and [head][split][query]
    f32* partial_results;
    Pack<f32, 2>* partial_sums;
};

struct Shared {
    Rows<block_rows, key_size> queries;
    Rows<step, key_size> keys[stages];
    Rows<step, value_size> values[stages];
};

static_assert(sizeof(Shared) + signal_bytes <= shared_bytes);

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
    Sums<value_size> results{};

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

inline void attend(RunningSoftmax& softmax, const Shared& shared, int stage, const Share& share,
                   Masks<false, step>& masks) {
    Sums<step> scores;
    start_products(scores, shared.queries, share.team_offset(), shared.keys[stage], 0);
    const SumBits<step> kept = masks.kept();
    await_sums<0>(scores);
    masks.apply(scores, [](f32 score, int, int) { return score; });
    softmax.include(scores);
    if constexpr (has_dropout)
        scores.for_each([&](f32& weight, int row, int column) { weight = kept.at(row, column) ? weight : 0; });
    Weights<step> weights(scores);
    start_weighted(softmax.results, weights, shared.values[stage], 0);
    await_sums<0>(softmax.results);
}

KERNEL_OF(attention_threads, resident_blocks)
attention(CONSTANT Buffers buffers, CONSTANT Attention problem, CONSTANT Maps maps) {
    extern __shared__ __align__(1024) u8 shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const Share share(problem, false);
    const u32 begin = share.split * problem.chunk;
    const u32 end = min(min(begin + problem.chunk, problem.keys), is_causal ? share.first_row + block_rows : ~0U);
    Stream stream(&shared + 1, false, buffers, maps, problem, share, (end - begin + step - 1) / step);
    const auto load = [&](u32 stage, u32 number) {
        stream.copy(shared.keys[stage], key_rows, begin + number * step);
        stream.copy(shared.values[stage], value_rows, begin + number * step);
    };
    stream.start([&] { stream.copy(shared.queries, query_rows, share.first_row); }, load);

    Masks<false, step> masks(buffers, problem, share);
    masks.prepare(begin);
    RunningSoftmax softmax;
    stream.run(load, [&](u32 stage, u32 number) {
        if (!masks.hide_team() && masks.enter(begin + number * step)) attend(softmax, shared, stage, share, masks);
    });

    const bool is_split = problem.splits.value > 1;
    const u64 origin = (share.number * problem.splits.value + share.split) * problem.queries;
    f32 factors[thread_rows];
#pragma unroll
    for (int row = 0; row < thread_rows; ++row) {
        const f32 total = sum_row(softmax.totals[row]);
        const u32 query = share.row(row);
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
    store_rows(share.of(buffers.result, problem.result), problem.result.row, softmax.results, share.warp_row,
               problem.queries);
}

/// A team has four elements of the result, and shares out the chunks, since the time is that of one thread's work.
KERNEL join_chunks(CONSTANT Buffers buffers, CONSTANT Attention problem) {
    const u32 team = thread_position() / joining_team, member = threadIdx.x % joining_team;
    const u32 row = team / (value_size / 4), column = team % (value_size / 4) * 4;
    const u32 number = row / problem.queries, query = row % problem.queries;
    const u32 splits = number < problem.head_count ? u32(problem.splits.value) : 0;
    f32 largest = -infinity();
    f32 total = 0;
    Pack<f32, 4> sums{};
    const auto rescale = [&](f32 top) {
        const f32 factor = power_of(largest - shift_for(top));
        largest = top;
        total *= factor;
        sums = make_pack<f32, 4>([&](int lane) { return sums[lane] * factor; });
    };
#pragma unroll 2
    for (u32 split = member; split < splits; split += joining_team) {
        const u32 place = (number * splits + split) * problem.queries + query;
        const Pack<f32, 2> partial = buffers.partial_sums[place];
        const Pack<f32, 4> results = load<4>(buffers.partial_results + place * value_size + column);
        rescale(fmaxf(largest, partial[0]));
        const f32 factor = power_of(partial[0] - shift_for(largest));
        total += factor * partial[1];
        sums = make_pack<f32, 4>([&](int lane) { return sums[lane] + factor * results[lane]; });
    }
    const auto in_team = [](f32 value, auto combine) {
#pragma unroll
        for (int distance = 1; distance < joining_team; distance *= 2)
            value = combine(value, __shfl_xor_sync(~0U, value, distance));
        return value;
    };
    const auto plus = [](f32 a, f32 b) { return a + b; };
    rescale(in_team(largest, [](f32 a, f32 b) { return fmaxf(a, b); }));
    total = in_team(total, plus);
    const f32 factor = result_factor(total, problem);
    const auto result = make_pack<Element, 4>([&](int lane) { return in_team(sums[lane], plus) * factor; });
    if (splits == 0 || member != 0) return;
    store(Head(problem, number).of(buffers.result, problem.result) + query * problem.result.row + column, result);
    if (column == 0) store_statistics(buffers, row, largest, total);
}
