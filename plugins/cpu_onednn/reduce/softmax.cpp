// Softmax, cross-entropy and their gradients, for f32 rows with unit stride, or short ones with any. Threads share the
// rows.
#include <cmath>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"
#include "simd/block_copy.hpp"
#include "softmax_rows.hpp"

namespace tenon::onednn {
namespace {

bool has_dense_rows(const TensorInfo& tensor, std::int64_t axis) {
    return axis < tensor.rank() && (tensor.shape[axis] == 1 || tensor.strides[axis] == 1);
}

bool suit_blocks(std::int64_t length, std::int64_t rows) {
    return length <= ShortRows::longest && rows >= ShortRows::width / 2;
}

/// Over a softmax's operands, with one iteration for each row.
Loop rows_of(const Problem& problem) {
    const Loop all = broadcast_loop(problem.output(0).shape, problem.operands());
    return all.without({problem.integer("axis")}).ordered_by(problem.input_count()).coalesced();
}

/// A plan that treats each row of `axis` by itself.
class RowPlan : public Plan {
protected:
    RowPlan(const Problem& problem, const TensorInfo& rows, std::int64_t axis)
        : length_(rows.shape[axis]), row_count_(rows.numel() / length_) {
        constexpr double work_per_element = 24, work_per_row = 1000;
        const double work =
            static_cast<double>(row_count_) * (static_cast<double>(length_) * work_per_element + work_per_row);
        threads_ = row_count_ > 1 ? threads_for(work, problem.thread_count()) : 1;
    }

    template <class Body>
    void share_rows(const Body& body) const {
        parallel(threads_, [&](int part) { body(share(row_count_, part, threads_)); });
    }

    /// Whether `rows` that lie at equal distances are better taken a block at a time.
    bool takes_blocks(std::int64_t rows) const { return suit_blocks(length_, rows); }

    /// Columns that no row fills are zeros, and so cost no slow arithmetic.
    void fill_block(ShortRows& block, const float* first, Steps steps, std::int64_t rows) const {
        if (rows < ShortRows::width) block = {};
        copy_(block.elements, block_steps, first, steps, rows, length_);
    }

    static constexpr Steps block_steps{1, ShortRows::width};

    const SoftmaxRows functions_ = softmax_rows();
    const SoftmaxColumns columns_ = softmax_columns();
    const CopyBlock copy_ = block_copier(sizeof(float));
    const std::int64_t length_;
    const std::int64_t row_count_;

private:
    int threads_;
};

class SoftmaxPlan : public RowPlan {
public:
    explicit SoftmaxPlan(const Problem& problem)
        : RowPlan(problem, problem.output(0), problem.integer("axis")),
          rows_(rows_of(problem)),
          is_backward_(problem.op() == "softmax_backward"),
          is_log_(problem.integer("log") != 0) {
        for (const TensorInfo& operand : problem.operands())
            steps_.push_back({rows_.strides[steps_.size()].back(), operand.strides[problem.integer("axis")]});
    }

    void run(const Launch& launch) const override {
        if (takes_blocks(rows_.shape.back())) return share_rows([&](Range rows) { run_blocks(launch, rows); });
        const auto forward = is_log_ ? functions_.log_softmax : functions_.softmax;
        const auto backward = is_log_ ? functions_.log_softmax_backward : functions_.softmax_backward;
        share_rows([&](Range rows) {
            Cursor<3> cursor(rows_, rows.begin);
            const auto row = [&](int operand) { return launch.operand<float>(operand) + cursor.offset(operand); };
            for (std::int64_t left = rows.size(); left > 0; --left, cursor.advance()) {
                is_backward_ ? backward(row(0), row(1), row(2), length_) : forward(row(0), row(1), length_);
            }
        });
    }

private:
    void run_blocks(const Launch& launch, Range rows) const {
        const int output = is_backward_ ? 2 : 1;
        const std::int64_t abreast = rows_.shape.back();
        ShortRows blocks[2];
        for (std::int64_t row = rows.begin; row < rows.end;) {
            const Cursor<3> cursor(rows_, row);
            const auto place = [&](int operand, std::int64_t after) {
                return launch.operand<float>(operand) + cursor.offset(operand) + after * rows_.strides[operand].back();
            };
            const std::int64_t stretch = std::min(rows.end - row, abreast - row % abreast);
            for (std::int64_t done = 0; done < stretch; done += ShortRows::width) {
                const std::int64_t count = std::min(ShortRows::width, stretch - done);
                for (int input = 0; input < output; ++input)
                    fill_block(blocks[input], place(input, done), steps_[input], count);
                is_backward_ ? columns_.backward(blocks[0], blocks[1], length_, is_log_)
                             : columns_.forward(blocks[0], length_, is_log_);
                copy_(place(output, done), steps_[output], blocks[0].elements, block_steps, count, length_);
            }
            row += stretch;
        }
    }

    Loop rows_;
    std::vector<Steps> steps_;
    bool is_backward_;
    bool is_log_;
};

/// The operands of the two cross-entropy ops, each of which is 0-d or has one element or row per sample.
class SamplePlan : public RowPlan {
protected:
    SamplePlan(const Problem& problem, int logits)
        : RowPlan(problem, problem.input(logits), 1), ignore_index_(problem.integer("ignore_index")) {
        for (const TensorInfo& operand : problem.operands())
            steps_.push_back(operand.rank() == 0 ? 0 : operand.strides[0]);
    }

    template <class T = float>
    T* sample(const Launch& launch, int operand, std::int64_t row) const {
        return launch.operand<T>(operand) + row * steps_[operand];
    }

    const std::int64_t ignore_index_;
    Dims steps_;
};

class CrossEntropyPlan : public SamplePlan {
public:
    explicit CrossEntropyPlan(const Problem& problem)
        : SamplePlan(problem, logits),
          reduces_(problem.text("reduction") != "none"),
          averages_(problem.text("reduction") == "mean") {}

    void run(const Launch& launch) const override {
        share_rows([&](Range rows) {
            if (takes_blocks(row_count_)) return sum_blocks(launch, rows);
            for (std::int64_t row = rows.begin; row < rows.end; ++row) {
                const LogSum total = functions_.log_sum(sample(launch, logits, row), length_);
                *sample(launch, row_max, row) = total.row_max;
                *sample(launch, log_sum, row) = total.log_sum;
            }
        });
        double total = 0;
        double counted = 0;
        for (std::int64_t row = 0; row < row_count_; ++row) {
            const std::int64_t label = *sample<std::int64_t>(launch, target, row);
            float row_loss = 0;
            if (label != ignore_index_) {
                const float logit = sample(launch, logits, row)[checked_index(label, length_)];
                row_loss = *sample(launch, log_sum, row) - (logit - *sample(launch, row_max, row));
                ++counted;
            }
            total += row_loss;
            if (!reduces_) *sample(launch, loss, row) = row_loss;
        }
        *sample(launch, divisor, 0) = averages_ ? static_cast<float>(counted) : 1;
        if (reduces_) *sample(launch, loss, 0) = static_cast<float>(averages_ ? total / counted : total);
    }

private:
    enum { logits, target, loss, row_max, log_sum, divisor };

    void sum_blocks(const Launch& launch, Range rows) const {
        ShortRows block;
        for (std::int64_t row = rows.begin; row < rows.end; row += ShortRows::width) {
            const std::int64_t count = std::min(ShortRows::width, rows.end - row);
            fill_block(block, sample(launch, logits, row), {steps_[logits], 1}, count);
            columns_.log_sum(block, length_);
            for (const int result : {row_max, log_sum})
                copy_(sample(launch, result, row), {0, steps_[result]}, block.elements[result - row_max], {}, 1, count);
        }
    }

    bool reduces_;
    bool averages_;
};

class CrossEntropyBackwardPlan : public SamplePlan {
public:
    explicit CrossEntropyBackwardPlan(const Problem& problem) : SamplePlan(problem, logits) {}

    void run(const Launch& launch) const override {
        share_rows([&](Range rows) {
            for (std::int64_t row = rows.begin; row < rows.end; ++row) run_row(launch, row);
        });
    }

private:
    enum { logits, target, grad, row_max, log_sum, divisor, result };

    void run_row(const Launch& launch, std::int64_t row) const {
        float* gradient = sample(launch, result, row);
        const std::int64_t label = *sample<std::int64_t>(launch, target, row);
        if (label == ignore_index_) return static_cast<void>(std::fill_n(gradient, length_, 0.0F));
        const float* x = sample(launch, logits, row);
        const LogSum total{*sample(launch, row_max, row), *sample(launch, log_sum, row)};
        const float scale = *sample(launch, grad, row) / *sample(launch, divisor, 0);
        const float labelled = std::exp(x[checked_index(label, length_)] - total.row_max - total.log_sum);
        functions_.scaled_probabilities(x, total, scale, gradient, length_);
        gradient[label] = (labelled - 1) * scale;
    }
};

}  // namespace

std::unique_ptr<Plan> prepare_softmax(const Problem& problem) {
    const auto is_dense = [&](const TensorInfo& operand) { return has_dense_rows(operand, problem.integer("axis")); };
    const bool has_blocks =
        suit_blocks(problem.output(0).shape.at(problem.integer("axis")), rows_of(problem).shape.back());
    return has_blocks || std::ranges::all_of(problem.operands(), is_dense) ? prepare_as<SoftmaxPlan>(problem) : nullptr;
}

std::unique_ptr<Plan> prepare_cross_entropy(const Problem& problem) {
    return has_dense_rows(problem.input(0), 1) ? prepare_as<CrossEntropyPlan>(problem) : nullptr;
}

std::unique_ptr<Plan> prepare_cross_entropy_backward(const Problem& problem) {
    const bool is_dense = has_dense_rows(problem.input(0), 1) && has_dense_rows(problem.output(0), 1);
    return is_dense ? prepare_as<CrossEntropyBackwardPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
