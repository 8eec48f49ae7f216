// The gradient of a recurrent layer, from the history that its forward pass has kept.
#include "elementwise/tile_functions.hpp"
#include "recurrent_plan.hpp"

namespace tenon::onednn {
namespace {

using namespace recurrent;

/// The *derivatives* are the gradients of the gates' sums. The gradients of the states pass from step to step in the
/// outputs where they end up.
class BackwardPlan : public RecurrentPlan {
public:
    explicit BackwardPlan(const Problem& problem)
        : RecurrentPlan(problem),
          input_derivatives_(reserve_derivatives()),
          hidden_derivatives_(cell_ == Cell::gru ? reserve_derivatives() : input_derivatives_),
          real_x_at_(reserve(has_lengths_ ? steps_ * batch_ * features_ : 0)) {}

    void run(const Launch& launch) const override {
        const float* const x = has_lengths_ ? without_padding(launch) : launch.input<float>(x_in);
        const std::int64_t states = directions_ * batch_ * hidden_;
        std::copy_n(launch.input<float>(hn_grad_in), states, launch.output<float>(h0_in));
        if (cell_ == Cell::lstm) std::copy_n(launch.input<float>(cn_grad_in), states, launch.output<float>(c0_in));
        for (int direction = 0; direction < directions_; ++direction) {
            const History history =
                history_in(launch.operand<float>(reserve_in) + direction * history_floats(), direction);
            parallel(threads_, [&](int part) { pack_weights(launch, direction, units_of(part, threads_)); });
            for_each_step(steps_ + 1, [&](std::int64_t done, const Share& mine) {
                if (done > 0) multiply_derivatives(launch, history, steps_ - done, mine);
                if (done < steps_) undo_cells(launch, history, steps_ - 1 - done, mine);
            });
            parallel(threads_, [&](int part) { write_gradients(launch, history, x, part); });
        }
    }

private:
    /// Offsets in the workspace: of all steps' derivatives, and of each sequence's totals over the steps.
    struct Derivatives {
        std::int64_t all;
        std::int64_t totals;
    };

    Derivatives reserve_derivatives() { return {reserve(steps_ * batch_ * row_step_), reserve(batch_ * row_step_)}; }

    /// x with zeros for padding, which may hold NaN.
    const float* without_padding(const Launch& launch) const {
        float* const x = launch.workspace<float>() + real_x_at_;
        std::copy_n(launch.input<float>(x_in), steps_ * batch_ * features_, x);
        for (std::int64_t row = 0; row < steps_ * batch_; ++row) {
            if (is_padding(launch, row / batch_, row % batch_)) std::fill_n(x + row * features_, features_, 0.0F);
        }
        return x;
    }

    float* panel_of(const Launch& launch, std::int64_t unit) const {
        return launch.workspace<float>() + packed_at_ + unit * sums_;
    }

    void pack_weights(const Launch& launch, int direction, Range units) const {
        kernel_.pack(panel_of(launch, units.begin), kernel_.width * sums_,
                     {launch.input<float>(of_direction(w_hh_in, direction)) + units.begin, {hidden_, 1}}, sums_,
                     units.size());
    }

    void multiply_derivatives(const Launch& launch, const History& history, std::int64_t step,
                              const Share& mine) const {
        const int direction = history.direction;
        const std::int64_t first = mine.sequences.begin, rows = mine.sequences.size(), time = time_of(step, direction);
        const std::int64_t next_time = time_of(std::max<std::int64_t>(step - 1, 0), direction);
        const CellState next = state_of(history, next_time, first, {});
        Lookahead for_cells = look_ahead(
            mine, {{next.gates, rows * row_step_},
                   {next.c_before, rows * hidden_},
                   {launch.workspace<float>() + input_derivatives_.all + (next_time * batch_ + first) * row_step_,
                    rows * row_step_},
                   {launch.input<float>(y_grad_in) + y_offset(next_time, first, direction), hidden_, rows,
                    directions_ * hidden_}});
        for (std::int64_t unit = mine.units.begin; unit < mine.units.end; unit += kernel_.width) {
            kernel_.multiply(
                {.rows = rows,
                 .depth = sums_,
                 .a = launch.workspace<float>() + hidden_derivatives_.all + (time * batch_ + first) * row_step_,
                 .a_steps = {row_step_, 1},
                 .panel = panel_of(launch, unit),
                 .c = launch.output<float>(h0_in) + (direction * batch_ + first) * hidden_ + unit,
                 .c_step = hidden_,
                 .accumulates = true,
                 .columns = std::min(kernel_.width, hidden_ - unit),
                 .lookahead = &for_cells});
        }
    }

    void undo_cells(const Launch& launch, const History& history, std::int64_t step, const Share& mine) const {
        const std::int64_t time = time_of(step, history.direction), unit = mine.units.begin, count = mine.units.size();
        float* const workspace = launch.workspace<float>() + unit;
        for (std::int64_t sequence = mine.sequences.begin; sequence < mine.sequences.end; ++sequence) {
            const std::int64_t row = (time * batch_ + sequence) * row_step_;
            const std::int64_t state = (history.direction * batch_ + sequence) * hidden_ + unit;
            const bool is_real = !is_padding(launch, time, sequence);
            if (is_real) {
                functions_.backward(
                    state_of(history, time, sequence, mine.units),
                    {.y = launch.input<float>(y_grad_in) + y_offset(time, sequence, history.direction) + unit,
                     .h = launch.output<float>(h0_in) + state,
                     .c = cell_ == Cell::lstm ? launch.output<float>(c0_in) + state : nullptr,
                     .input_sums = workspace + input_derivatives_.all + row,
                     .hidden_sums = workspace + hidden_derivatives_.all + row});
            }
            for (const Derivatives& derivatives : {input_derivatives_, hidden_derivatives_}) {
                for (std::int64_t gate = 0; gate < sums_; gate += hidden_) {
                    float* const now = workspace + derivatives.all + row + gate;
                    float* const total = workspace + derivatives.totals + sequence * row_step_ + gate;
                    if (!is_real) std::fill_n(now, count, 0.0F);
                    if (step + 1 == steps_) std::fill_n(total, count, 0.0F);
                    add_(total, total, now, nullptr, nullptr, count);
                }
                if (cell_ != Cell::gru) break;
            }
        }
    }

    void write_gradients(const Launch& launch, const History& history, const float* x, int part) const {
        const int direction = history.direction;
        const float* const workspace = launch.workspace<float>();
        const std::int64_t rows = steps_ * batch_;
        const auto write_parameters = [&](const Derivatives& derivatives, const float* factor, std::int64_t width,
                                          Input weight, Input bias) {
            multiply_share({DType::f32, sums_, width, rows, {true, row_step_}, {false, width}, {false, width}}, part,
                           workspace + derivatives.all, factor, launch.output<float>(of_direction(weight, direction)));
            if (!has_biases_) return;
            const Range mine = share(sums_, part, threads_, 16);
            float* const total = launch.output<float>(of_direction(bias, direction)) + mine.begin;
            std::fill_n(total, mine.size(), 0.0F);
            for (std::int64_t sequence = 0; sequence < batch_; ++sequence) {
                add_(total, total, workspace + derivatives.totals + sequence * row_step_ + mine.begin, nullptr, nullptr,
                     mine.size());
            }
        };
        write_parameters(input_derivatives_, x, features_, w_ih_in, b_ih_in);
        write_parameters(hidden_derivatives_, state_of(history, 0, 0, {}).h_before, hidden_, w_hh_in, b_hh_in);
        multiply_share({DType::f32,
                        rows,
                        features_,
                        sums_,
                        {false, row_step_},
                        {false, features_},
                        {false, features_},
                        direction > 0},
                       part, workspace + input_derivatives_.all, launch.input<float>(of_direction(w_ih_in, direction)),
                       launch.output<float>(x_in));
    }

    Derivatives input_derivatives_;
    Derivatives hidden_derivatives_;
    std::int64_t real_x_at_;
    TileFunction add_ = arithmetic_function(TENON_OP_ADD, DType::f32);
};

}  // namespace

std::unique_ptr<Plan> prepare_recurrent_backward(const Problem& problem) {
    if (!is_all_contiguous(problem) || !problem.has_input(reserve_in)) return nullptr;
    auto plan = std::make_unique<BackwardPlan>(problem);
    return problem.input(reserve_in).numel() == plan->history_bytes() ? std::move(plan) : nullptr;
}

}  // namespace tenon::onednn
