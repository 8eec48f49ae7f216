// `cross_entropy` and its gradient, each in one pass over the logits, `width` at a time. A team takes a row; one block
// then adds up the rows, in the same launch if there is only one block. WITH_GRADIENT, the team goes on to the row's
// gradient, which may overwrite the logits. A short row is then still in the cache. A long one has a block to itself,
// and its first `kept_columns` wait in shared memory. The limit is memory bandwidth.
#include "normalizer.cuh"
#include "tensor_cores.cuh"

struct Buffers {
    ErrorRecord* errors;
    const Element* logits;
    const i64* targets;
    Loss* loss;
    Wide* row_max;
    Wide* log_sum;
    Wide* divisor;
    Wide* row_losses;
    const Loss* grad;
    Element* logits_grad;
};

/// What a row's gradient needs besides its logits.
struct Row {
    Index number;
    i64 target;
    Wide largest;
    Wide log_sum;
    Wide scale;
};

inline Elements read_logits(const Element* logits, const CrossEntropy& problem, Index row, Index column) {
    return load<width>(logits + row * problem.logits.row + column * problem.logits.column);
}

inline void write_gradient(Element* logits_grad, const Elements& logits, const CrossEntropy& problem, const Row& row,
                           Index column) {
    const auto share = [&](int lane) { return exponential(convert<Wide>(logits[lane]) - row.largest - row.log_sum); };
    const u64 target_lane = u64(row.target - column);
    Elements gradient{};
    if (row.target != problem.ignore_index) {
        gradient = target_lane < width ? make_pack<Element, width>([&](int lane) {
            return (share(lane) - Wide(lane == int(target_lane))) * row.scale;
        })
                                       : make_pack<Element, width>([&](int lane) { return share(lane) * row.scale; });
    }
    store(logits_grad + row.number * problem.gradient.row + column * problem.gradient.column, gradient);
}

/// All threads of the block must call this.
inline Wide find_divisor(const Buffers& buffers, const CrossEntropy& problem) {
    if (problem.reduction != LossReduction::mean) return 1;
    const Index own = sum_over(threadIdx.x, block_size, Index(problem.rows), [&](Index row) {
        return Index(buffers.targets[row * problem.target_stride] != problem.ignore_index);
    });
    return Wide(combine_team(own, block_size, 0, [](Index a, Index b) { return a + b; }));
}

struct Total {
    f64 loss;
    u64 rows;
};

inline Total operator+(Total a, Total b) {
    return {a.loss + b.loss, a.rows + b.rows};
}

inline void add_rows(const Buffers& buffers, const CrossEntropy& problem) {
    Total total = sum_over(threadIdx.x, block_size, Index(problem.rows), [&](Index row) {
        return Total{buffers.row_losses[row], buffers.targets[row * problem.target_stride] != problem.ignore_index};
    });
    total = combine_team(total, block_size, 0, [](Total a, Total b) { return a + b; });
    if (threadIdx.x != 0) return;
    const Wide divisor = problem.reduction == LossReduction::mean ? Wide(total.rows) : Wide(1);
    *buffers.divisor = divisor;
    *buffers.loss = convert<Loss>(Wide(total.loss) / divisor);
}

KERNEL cross_entropy(CONSTANT Buffers buffers, CONSTANT CrossEntropy problem, CONSTANT Lines lines) {
    const Seat seat(lines);
    const Element* logits = buffers.logits + seat.line * problem.logits.row;
    extern __shared__ Elements kept[];
    if constexpr (kept_columns > 0) {
        // A thread copies the packs that it will read, so it waits for no other.
        for (Index column = seat.member * width; column < min(seat.end, Index(kept_columns));
             column += block_size * width)
            start_copy(&kept[column / width], logits + column, true);
        close_copies();
    }
    const auto read = [&](Index column) {
        return column + 1 <= kept_columns ? kept[column / width]
                                          : read_logits(buffers.logits, problem, seat.line, column);
    };

    const i64 target = buffers.targets[seat.line * problem.target_stride];
    Wide scale = 0;
    if constexpr (WITH_GRADIENT) {
        scale = convert<Wide>(buffers.grad[seat.line * problem.grad_stride]);
        scale /= problem.has_divisor ? *buffers.divisor : find_divisor(buffers, problem);
    }
    const bool is_class = u64(target) < lines.length;
    const Wide picked = is_class && seat.leads() ? convert<Wide>(logits[target * problem.logits.column]) : 0;

    if constexpr (kept_columns > 0) await_copies<0>();
    const Normalizer normalizer = find_normalizer(seat, lines, read);
    const Wide log_sum = log(normalizer.sum);
    if constexpr (WITH_GRADIENT) {
        __syncwarp();  // `picked` has been read; teams of several warps have passed a barrier
        const Row row{seat.line, target, normalizer.largest, log_sum, scale};
        for_each_batch(seat, lines, read, [&](Index first, const auto& packs) {
#pragma unroll
            for (int at = 0; at < sizeof packs / sizeof packs[0]; ++at)
                write_gradient(buffers.logits_grad, packs[at], problem, row, first + at * lines.team_size * width);
        });
    }
    if (seat.leads()) {
        const bool counts = target != problem.ignore_index;
        if (counts && !is_class) report(buffers.errors, Fault::index, target, lines.length);
        const Wide loss = counts && is_class ? log_sum - (picked - normalizer.largest) : 0;
        buffers.row_max[seat.line] = normalizer.largest;
        buffers.log_sum[seat.line] = log_sum;
        if (problem.reduction == LossReduction::none) {
            buffers.loss[seat.line * problem.loss_stride] = convert<Loss>(loss);
            if (seat.line == 0) *buffers.divisor = 1;
        } else {
            buffers.row_losses[seat.line] = loss;
        }
    }
    if (gridDim.x > 1 || problem.reduction == LossReduction::none) return;
    __syncthreads();
    add_rows(buffers, problem);
}

KERNEL cross_entropy_total(CONSTANT Buffers buffers, CONSTANT CrossEntropy problem) {
    add_rows(buffers, problem);
}

#if WITH_GRADIENT
KERNEL cross_entropy_divisor(CONSTANT Buffers buffers, CONSTANT CrossEntropy problem) {
    const Wide divisor = find_divisor(buffers, problem);
    if (threadIdx.x == 0) *buffers.divisor = divisor;
}
#else
struct BackwardBuffers {
    const Element* logits;
    const i64* targets;
    const Loss* grad;
    const Wide* row_max;
    const Wide* log_sum;
    const Wide* divisor;
    Element* logits_grad;
};

KERNEL cross_entropy_backward(CONSTANT BackwardBuffers buffers, CONSTANT CrossEntropy problem) {
    Index row = thread_position() * width;
    if (row >= Index(problem.rows * problem.classes.value)) return;
    const Index column = take_remainder(row, problem.classes);
    const Wide scale = convert<Wide>(buffers.grad[row * problem.grad_stride]) / *buffers.divisor;
    write_gradient(
        buffers.logits_grad, read_logits(buffers.logits, problem, row, column), problem,
        {row, buffers.targets[row * problem.target_stride], buffers.row_max[row], buffers.log_sum[row], scale}, column);
}
#endif
