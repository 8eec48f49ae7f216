// The forward pass of a recurrent layer. Its history is the op's opaque output.
#include "recurrent_plan.hpp"

namespace tenon::onednn {
namespace {

using namespace recurrent;

class ForwardPlan : public RecurrentPlan {
public:
    explicit ForwardPlan(const Problem& problem)
        : RecurrentPlan(problem),
          is_training_(problem.integer("training") != 0),
          hidden_sums_at_(reserve(batch_ * row_step_)),
          history_at_(reserve(is_training_ ? 0 : history_floats())) {}

    std::size_t opaque_size() const override { return is_training_ ? history_bytes() : 0; }

    void run(const Launch& launch) const override {
        for (int direction = 0; direction < directions_; ++direction) {
            float* const memory = is_training_ ? launch.output<float>(reserve_out) + direction * history_floats()
                                               : launch.workspace<float>() + history_at_;
            run_direction(launch, history_in(memory, direction));
        }
    }

private:
    void run_direction(const Launch& launch, const History& history) const {
        const int direction = history.direction;
        const std::int64_t states = batch_ * hidden_, own = direction * states;
        std::copy_n(launch.input<float>(h0_in) + own, states, history.h + first_states(direction));
        if (cell_ == Cell::lstm) {
            std::copy_n(launch.input<float>(c0_in) + own, states, history.c + first_states(direction));
        }
        const Gemm gemm{DType::f32,        steps_ * batch_,   sums_, features_, {false, features_},
                        {true, features_}, {false, row_step_}};
        parallel(threads_, [&](int part) {
            multiply_share(gemm, part, launch.input<float>(x_in), launch.input<float>(of_direction(w_ih_in, direction)),
                           history.gates,
                           has_biases_ ? launch.input<float>(of_direction(b_ih_in, direction)) : nullptr);
            pack_weights(launch, direction, units_of(part, threads_));
        });
        for_each_step(steps_, [&](std::int64_t step, const Share& mine) {
            multiply_states(launch, history, time_of(step, direction), mine);
            run_cells(launch, history, time_of(step, direction), mine);
        });
        std::copy_n(history.h + last_states(direction), states, launch.output<float>(hn_out) + own);
        if (cell_ == Cell::lstm) {
            std::copy_n(history.c + last_states(direction), states, launch.output<float>(cn_out) + own);
        }
    }

    /// The panel of the gate whose sums start at `gate`. Those of the same units follow one another, as they are read.
    float* panel_of(const Launch& launch, std::int64_t gate, std::int64_t unit) const {
        return launch.workspace<float>() + packed_at_ + unit * sums_ + gate * kernel_.width;
    }

    void pack_weights(const Launch& launch, int direction, Range units) const {
        const float* const weights = launch.input<float>(of_direction(w_hh_in, direction));
        for (std::int64_t gate = 0; gate < sums_ && units.size() > 0; gate += hidden_) {
            kernel_.pack(panel_of(launch, gate, units.begin), kernel_.width * sums_,
                         {weights + (gate + units.begin) * hidden_, {1, hidden_}}, hidden_, units.size());
        }
    }

    float* hidden_sums(const Launch& launch, std::int64_t sequence) const {
        return launch.workspace<float>() + hidden_sums_at_ + sequence * row_step_;
    }

    void multiply_states(const Launch& launch, const History& history, std::int64_t time, const Share& mine) const {
        const float* const bias = launch.input<float>(of_direction(b_hh_in, history.direction));
        const CellState first = state_of(history, time, mine.sequences.begin, {});
        const std::int64_t rows = mine.sequences.size();
        Lookahead for_cells =
            look_ahead(mine, {{first.gates, rows * row_step_},
                              {first.h_after, rows * hidden_},
                              {first.c_after, rows * hidden_},
                              {launch.output<float>(y_out) + y_offset(time, mine.sequences.begin, history.direction),
                               hidden_, rows, directions_ * hidden_}});
        for (std::int64_t unit = mine.units.begin; unit < mine.units.end; unit += kernel_.width) {
            for (std::int64_t gate = 0; gate < sums_; gate += hidden_) {
                kernel_.multiply({.rows = rows,
                                  .depth = hidden_,
                                  .a = first.h_before,
                                  .a_steps = {hidden_, 1},
                                  .panel = panel_of(launch, gate, unit),
                                  .c = hidden_sums(launch, mine.sequences.begin) + gate + unit,
                                  .c_step = row_step_,
                                  .accumulates = false,
                                  .columns = std::min(kernel_.width, hidden_ - unit),
                                  .bias = has_biases_ ? bias + gate + unit : nullptr,
                                  .lookahead = &for_cells});
            }
        }
    }

    void run_cells(const Launch& launch, const History& history, std::int64_t time, const Share& mine) const {
        for (std::int64_t sequence = mine.sequences.begin; sequence < mine.sequences.end; ++sequence) {
            const CellState state = state_of(history, time, sequence, mine.units);
            float* const y =
                launch.output<float>(y_out) + y_offset(time, sequence, history.direction) + mine.units.begin;
            if (is_padding(launch, time, sequence)) {
                std::copy_n(state.h_before, state.count, state.h_after);
                if (cell_ == Cell::lstm) std::copy_n(state.c_before, state.count, state.c_after);
                std::fill_n(y, state.count, 0.0F);
            } else {
                functions_.forward(state, hidden_sums(launch, sequence) + mine.units.begin);
                std::copy_n(state.h_after, state.count, y);
            }
        }
    }

    bool is_training_;
    std::int64_t hidden_sums_at_;
    std::int64_t history_at_;
};

}  // namespace

std::unique_ptr<Plan> prepare_recurrent(const Problem& problem) {
    // With so few rows, as in generation, packing large weights takes longer than the decomposition's products.
    const Dims x = problem.input(x_in).shape;
    if (x[0] * x[1] < 4 && problem.input(w_hh_in).numel() > 1 << 16) return nullptr;
    return is_all_contiguous(problem) ? prepare_as<ForwardPlan>(problem) : nullptr;
}

}  // namespace tenon::onednn
