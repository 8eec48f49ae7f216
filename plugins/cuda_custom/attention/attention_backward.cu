// `attention_backward` in two launches, so that no sum needs atomics. In the first a block has queries and streams the
// keys and values past them; in the second, `has_keys`, it has those and streams the queries and the result's gradient.
// Each finds the scores again, 32 columns at a time. The limit is the tensor cores, with seven products in all.
#include "head_tiles.cuh"

constexpr int columns = 32;

struct Buffers {
    const Element* query;
    const Element* key;
    const Element* value;
    const Mask* mask;
    const u32* kept;
    const Element* result;
    const f32* logsumexp;
    const Element* grad;
    Element* query_grad;
    Element* key_grad;
    Element* value_grad;
    f32* mask_grad;
    /// [head][query], from the first launch for the second.
    Pack<f32, 2>* statistics;
};

/// What to subtract from a query's scores, and from the derivatives of its probabilities.
enum Statistic { shift_at, mean_at };

/// The factors of the scores, and those of the probabilities' derivatives.
template <int Count>
struct Side {
    Rows<Count, key_size> scored;
    Rows<Count, value_size> weighted;

    void start_loading(const Buffers& buffers, const Attention& problem, const Share& share, bool is_keys, u32 first) {
        const HeadStrides &one = is_keys ? problem.key : problem.query, &two = is_keys ? problem.value : problem.grad;
        const u32 end = is_keys ? problem.keys : problem.queries;
        scored.start_loading(share.head_of(is_keys ? buffers.key : buffers.query, one), one.row, first, end);
        weighted.start_loading(share.head_of(is_keys ? buffers.value : buffers.grad, two), two.row, first, end);
    }
};

struct Shared {
    Side<block_rows> own;
    Side<step> streamed[2];
    Pack<f32, 2> statistics[2][step];
};

/// The mean of a query's derivatives under its probabilities equals the gradient times the result.
inline Pack<f32, 2> find_statistics(const Buffers& buffers, const Attention& problem, const Share& share, u32 row) {
    const u32 query = min(row, problem.queries - 1);
    const Element* grad = share.head_of(buffers.grad, problem.grad) + query * problem.grad.row;
    const Element* result = share.head_of(buffers.result, problem.result) + query * problem.result.row;
    f32 mean = 0;
#pragma unroll
    for (int first = 0; first < value_size; first += 32) {
        const u32 column = first + threadIdx.x % 4 * 8;
        if (column >= value_size) break;
        const Pack<f32, 8> a = load_as<f32, 8>(grad + column), b = load_as<f32, 8>(result + column);
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) mean += a[lane] * b[lane];
    }
    const u64 place = u64(share.number) * problem.queries + query;
    const f32 logsumexp = buffers.logsumexp[place];
    const Pack<f32, 2> found{logsumexp == -infinity() ? 0 : logsumexp * score_unit, sum_row(mean)};
    if (row == query && threadIdx.x % 4 == 0) buffers.statistics[place] = found;
    return found;
}

class Gradients {
public:
    Gradients(const Buffers& buffers, const Attention& problem, const Share& share)
        : buffers_(buffers), problem_(problem), share_(share), masks_(problem, share, buffers.mask, buffers.kept) {
#pragma unroll
        for (int row = 0; row < thread_rows && !has_keys; ++row)
            statistics_[row] = find_statistics(buffers, problem, share, share.warp_row + row_in_warp(row));
    }

    /// Takes the streamed rows from `first` on, which are at `place` in their stage.
    void add(const Shared& shared, int stage, int place, u32 first) {
        const auto query = [&](int row, int column) { return has_keys ? first + own_column(column) : own_row(row); };
        const auto key = [&](int row, int column) { return has_keys ? own_row(row) : first + own_column(column); };
        constexpr u32 keys = has_keys ? warp_rows : columns;
        const u32 first_key = has_keys ? share_.warp_row : first, first_query = has_keys ? first : share_.warp_row;
        const u32 visible = masks_.visible_keys(first_key, keys);
        if (visible == 0) return;
        u32 kept[has_keys ? columns : thread_rows];
#pragma unroll
        for (int at = 0; at < sizeof kept / 4; ++at) kept[at] = masks_.kept(query(at, at), key(0, 0));

        const Side<step>& streamed = shared.streamed[stage];
        Sums<columns> weights = products<columns>(shared.own.scored, streamed.scored, place);
        weights.for_each([&](f32& score, int row, int column) {
            score = masks_.score(score, query(row, column), key(row, column));
        });
        if (visible < keys || (is_causal && first_key + keys > first_query + 1) ||
            (has_keys && first + columns > problem_.queries)) {
            weights.for_each([&](f32& score, int row, int column) {
                if (masks_.hides(query(row, column), key(row, column))) score = -infinity();
            });
        }
        Sums<columns> derivatives;
        if constexpr (adds_scored) derivatives = products<columns>(shared.own.weighted, streamed.weighted, place);
        weights.for_each([&](f32& weight, int row, int column) {
            const Pack<f32, 2> statistics =
                has_keys ? shared.statistics[stage][place + own_column(column)] : statistics_[row];
            const bool is_kept = ((has_keys ? kept[column] >> 8 * row : kept[row] >> column) & 1) != 0;
            const f32 factor = !has_dropout ? 1 : is_kept ? problem_.dropout_factor : 0;
            const f32 probability = power_of(weight - statistics[shift_at]);
            f32& derivative = derivatives.at(row, column);
            derivative = probability * (derivative * factor - statistics[mean_at]);
            if constexpr (writes_mask_grad) store_mask_grad(query(row, column), key(row, column), derivative);
            derivative *= problem_.scale;
            weight = probability * factor;
        });
        if constexpr (adds_scored) add_weighted(scored_, derivatives, streamed.scored, place);
        if constexpr (adds_weighted) add_weighted(weighted_, weights, streamed.weighted, place);
    }

    void store() const {
        const HeadStrides &one = has_keys ? problem_.key_grad : problem_.query_grad, &two = problem_.value_grad;
        const u32 end = has_keys ? problem_.keys : problem_.queries;
        Element* scored = share_.head_of(has_keys ? buffers_.key_grad : buffers_.query_grad, one);
        if constexpr (adds_scored) store_rows(scored, one.row, scored_, share_.warp_row, end);
        if constexpr (adds_weighted)
            store_rows(share_.head_of(buffers_.value_grad, two), two.row, weighted_, share_.warp_row, end);
    }

private:
    u32 own_row(int place) const { return share_.warp_row + row_in_warp(place); }

    void store_mask_grad(u32 query, u32 key, f32 derivative) const {
        if (query < problem_.queries && key < problem_.keys)
            buffers_.mask_grad[(u64(share_.number) * problem_.queries + query) * problem_.keys + key] = derivative;
    }

    const Buffers& buffers_;
    const Attention& problem_;
    const Share& share_;
    Masks masks_;
    Pack<f32, 2> statistics_[thread_rows];
    /// The gradients of the block's own two operands.
    Sums<key_size> scored_;
    Sums<value_size> weighted_;
};

KERNEL_OF(attention_threads, resident_blocks) attention_backward(CONSTANT Buffers buffers, CONSTANT Attention problem) {
    extern __shared__ Shared memory[];
    Shared& shared = memory[0];
    const Share share(problem, has_keys);
    constexpr bool skips = is_causal && !writes_mask_grad;
    const u32 begin = has_keys && skips ? share.first_row : 0;
    const u32 end = has_keys ? problem.queries : min(problem.keys, skips ? share.first_row + block_rows : ~0U);
    const auto start_loading = [&](int stage, u32 first) {
        shared.streamed[stage].start_loading(buffers, problem, share, !has_keys, first);
        if (has_keys && threadIdx.x < step) {
            const u64 place = u64(share.number) * problem.queries + min(first + threadIdx.x, end - 1);
            start_small_copy<8>(&shared.statistics[stage][threadIdx.x], buffers.statistics + place,
                                first + threadIdx.x < end);
        }
        close_copies();
    };
    if (begin < end) {
        shared.own.start_loading(buffers, problem, share, has_keys, share.first_row);
        start_loading(0, begin);
    }

    Gradients gradients(buffers, problem, share);
#pragma unroll 1
    for (u32 first = begin, stage = 0; first < end; first += step, stage ^= 1) {
        await_copies<0>();
        __syncthreads();
        if (first + step < end) start_loading(stage ^ 1, first + step);
        if (share.warp_row >= (has_keys ? problem.keys : problem.queries)) continue;
#pragma unroll 1
        for (u32 place = 0; place < step && first + place < end; place += columns) {
            const u32 at = first + place;
            if (!skips || (has_keys ? at + columns > share.warp_row : at < share.warp_row + warp_rows))
                gradients.add(shared, stage, place, at);
        }
    }
    gradients.store();
}
