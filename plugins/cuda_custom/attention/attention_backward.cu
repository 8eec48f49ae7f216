// `attention_backward` in two launches, so that no sum needs atomics. In the first a block has queries and streams the
// keys and values past them; in the second, `has_keys`, it has those and streams the queries and the result's gradient.
// Each finds the scores again, `columns` at a time. The limit is the tensor cores, with seven products in all.
#include "score_masks.cuh"

/// What to subtract from a query's scores, and from the derivatives of its probabilities.
struct alignas(8) Statistics {
    f32 shift;
    f32 mean;
};

struct Buffers : HeadBuffers {
    const Element* result;
    const f32* logsumexp;
    Element* gradients[3];
    f32* mask_grad;
    /// [head][query], from the first launch for the second.
    Statistics* statistics;
};

/// The factors of the scores, and those of the probabilities' derivatives.
template <int Count>
struct Side {
    Rows<Count, key_size> scored;
    Rows<Count, value_size> weighted;

    void load(const Stream& stream, bool is_keys, u32 first) {
        stream.copy(scored, is_keys ? key_rows : query_rows, first);
        stream.copy(weighted, is_keys ? value_rows : grad_rows, first);
    }
};

struct Shared {
    Side<block_rows> own;
    Side<step> streamed[stages];
    alignas(16) Statistics statistics[has_keys ? stages : 1][step];
};

static_assert(sizeof(Shared) + signal_bytes <= shared_bytes);

/// The mean of a query's derivatives under its probabilities equals the gradient times the result. Rows beyond the
/// last get zeros, which the second launch reads with the rest of a step.
inline Statistics find_statistics(const Buffers& buffers, const Attention& problem, const Share& share, u32 row) {
    const u32 query = min(row, problem.queries - 1);
    const HeadStrides& strides = problem.operands[grad_rows];
    const Element* grad = share.of(buffers.operands[grad_rows], strides) + query * strides.row;
    const Element* result = share.of(buffers.result, problem.result) + query * problem.result.row;
    const f32 logsumexp = buffers.logsumexp[u64(share.number) * problem.queries + query];
    f32 mean = 0;
#pragma unroll
    for (int first = 0; first < value_size; first += 32) {
        const u32 column = first + threadIdx.x % 4 * 8;
        if (first + 32 > value_size && column >= value_size) break;
        const Pack<f32, 8> a = load_as<f32, 8>(grad + column), b = load_as<f32, 8>(result + column);
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) mean += a[lane] * b[lane];
    }
    const Statistics found{shift_for(logsumexp) * score_unit, sum_row(mean)};
    return row == query ? found : Statistics{};
}

class Gradients {
public:
    Masks<has_keys, columns> masks;

    Gradients(const Buffers& buffers, const Attention& problem, const Share& share)
        : masks(buffers, problem, share), buffers_(buffers), problem_(problem), share_(share) {}

    void prepare_statistics() {
#pragma unroll
        for (int row = 0; row < thread_rows; ++row)
            statistics_[row] = find_statistics(buffers_, problem_, share_, share_.row(row));
#pragma unroll
        for (int row = 0; row < thread_rows && threadIdx.x % 4 == 0; ++row)
            buffers_.statistics[u64(share_.number) * problem_.statistics + share_.row(row)] = statistics_[row];
    }

    /// Takes the streamed rows from `first` on, which are at `place` in their stage.
    void add(const Shared& shared, int stage, int place, u32 first) {
        if (!masks.enter(first)) {
            if constexpr (writes_mask_grad) store_mask_grad({}, first);
            return;
        }
        const Side<step>& streamed = shared.streamed[stage];
        Sums<columns> weights;
        Sums<columns> derivatives;
        start_products(weights, shared.own.scored, share_.team_offset(), streamed.scored, place);
        if constexpr (adds_scored)
            start_products(derivatives, shared.own.weighted, share_.team_offset(), streamed.weighted, place);
        const SumBits<columns> kept = masks.kept();
        const auto statistics = [&](int row, int column) {
            return has_keys ? shared.statistics[stage][place + own_column(column)] : statistics_[row];
        };
        await_sums<adds_scored ? 1 : 0>(weights);
        masks.apply(weights, [&](f32 score, int row, int column) { return score - statistics(row, column).shift; });
        weights.for_each([&](f32& weight, int, int) { weight = power_of(weight); });
        if constexpr (adds_scored) await_sums<0>(derivatives);
        weights.for_each([&](f32& weight, int row, int column) {
            const f32 factor = !has_dropout ? 1 : kept.at(row, column) ? problem_.dropout_factor : 0;
            f32& derivative = derivatives.at(row, column);
            derivative = adds_scored ? weight * (derivative * factor - statistics(row, column).mean) : 0;
            weight *= factor;
        });
        if constexpr (writes_mask_grad) store_mask_grad(derivatives, first);
        // The scale can wait for the end, unless the range of f16 needs it.
        if constexpr (is_same<Element, f16>) derivatives.for_each([&](f32& each, int, int) { each *= problem_.scale; });

        Weights<columns> of_scored(derivatives);
        Weights<columns> of_weighted(weights);
        if constexpr (adds_scored) start_weighted(scored_, of_scored, streamed.scored, place);
        if constexpr (adds_weighted) start_weighted(weighted_, of_weighted, streamed.weighted, place);
        if constexpr (adds_scored) await_sums<0>(scored_);
        if constexpr (adds_weighted) await_sums<0>(weighted_);
    }

    void store() {
        const auto store_as = [&](HeadOperand operand, const auto& sums) {
            const HeadStrides& strides = problem_.gradients[operand];
            store_rows(share_.of(buffers_.gradients[operand], strides), strides.row, sums, share_.warp_row,
                       has_keys ? problem_.keys : problem_.queries);
        };
        if constexpr (!is_same<Element, f16>) scored_.for_each([&](f32& sum, int, int) { sum *= problem_.scale; });
        if constexpr (adds_scored) store_as(has_keys ? key_rows : query_rows, scored_);
        if constexpr (adds_weighted) store_as(value_rows, weighted_);
    }

private:
    void store_mask_grad(Sums<columns> derivatives, u32 first) const {
        derivatives.for_each([&](f32 derivative, int row, int column) {
            const u32 query = share_.row(row), key = first + own_column(column);
            if (query >= problem_.queries || key >= problem_.keys) return;
            f32* place = buffers_.mask_grad + (u64(share_.number) * problem_.queries + query) * problem_.keys + key;
            if (problem_.keys % 2 != 0) {
                *place = derivative;
            } else if (column % 2 == 0) {
                ::store<2>(place, {derivative, derivatives.at(row, column + 1)});
            }
        });
    }

    const Buffers& buffers_;
    const Attention& problem_;
    const Share& share_;
    Statistics statistics_[thread_rows];
    /// The gradients of the block's own two operands.
    Sums<key_size> scored_{};
    Sums<value_size> weighted_{};
};

KERNEL_OF(attention_threads, resident_blocks)
attention_backward(CONSTANT Buffers buffers, CONSTANT Attention problem, CONSTANT Maps maps) {
    extern __shared__ __align__(1024) u8 shared_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_memory);
    const Share share(problem, has_keys);
    Gradients gradients(buffers, problem, share);
    constexpr bool skips = is_causal && !writes_mask_grad;
    const u32 begin = has_keys && skips ? share.first_row : 0;
    const u32 end = has_keys ? problem.queries : min(problem.keys, skips ? share.first_row + block_rows : ~0U);
    const u32 steps = begin >= end || gradients.masks.hide_block() ? 0 : (end - begin + step - 1) / step;

    Stream stream(&shared + 1, has_keys, buffers, maps, problem, share, steps);
    const auto load = [&](u32 stage, u32 number) {
        const u32 first = begin + number * step;
        shared.streamed[stage].load(stream, !has_keys, first);
        if constexpr (has_keys)
            stream.copy(shared.statistics[stage], buffers.statistics + u64(share.number) * problem.statistics + first);
    };
    stream.start([&] { shared.own.load(stream, has_keys, share.first_row); }, load);
    if constexpr (!has_keys) gradients.prepare_statistics();
    gradients.masks.prepare(begin);
    stream.run(load, [&](u32 stage, u32 number) {
        const u32 first = begin + number * step;
#pragma unroll 1
        for (u32 place = 0; place < step && first + place < end && !gradients.masks.hide_team(); place += columns)
            gradients.add(shared, stage, place, first + place);
    });
    gradients.store();
}
