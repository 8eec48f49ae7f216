// A recurrent layer and its gradient, bound by the FMA units. The input's product and all those for the gradients of
// the input and the weights are taken over all steps at once. That leaves for each step one product with the recurrent
// weights, which are packed once, and one pass for the cell. Threads share the sequences and never meet or, if those
// are too few, share the hidden units and meet after each step.
#include "kernels.hpp"
#include "panel_gemm.hpp"
#include "simd/panel_products.hpp"
#include "simd/recurrent_cells.hpp"
#include "simd/tile_functions.hpp"

namespace tenon::onednn {
namespace {

/// The inputs of both ops, as docs/kernels.md lists them. Backward has an output for each of the first twelve.
enum Input { x_in, h0_in, c0_in, lengths_in, w_ih_in, w_hh_in, b_ih_in, b_hh_in };
enum BackwardInput { y_grad_in = 15, hn_grad_in, cn_grad_in, reserve_in };
enum Output { y_out, hn_out, cn_out, reserve_out };

constexpr int of_direction(Input parameter, int direction) {
    return parameter + 4 * direction;
}

Cell cell_of(std::string_view name) {
    return name == "lstm" ? Cell::lstm : name == "gru" ? Cell::gru : name == "relu" ? Cell::relu : Cell::tanh;
}

/// What one direction keeps for its gradient: the gates, `[steps][batch][gates][hidden]`, and the states before,
/// between and after the steps, `[steps + 1][batch][hidden]`. All are in the order of time, whichever way the direction
/// runs.
struct History {
    int direction;
    float* gates;
    float* h;
    float* c;
};

/// Some hidden units of some sequences.
struct Share {
    Range sequences;
    Range units;
};

class RecurrentPlan : public Plan {
public:
    std::size_t workspace_size() const override { return workspace_floats_ * sizeof(float); }
    std::size_t history_bytes() const { return directions_ * history_floats() * sizeof(float); }

protected:
    explicit RecurrentPlan(const Problem& problem)
        : cell_(cell_of(problem.text("cell"))),
          has_biases_(problem.has_input(b_ih_in)),
          has_lengths_(problem.has_input(lengths_in)),
          steps_(problem.input(x_in).shape[0]),
          batch_(problem.input(x_in).shape[1]),
          features_(problem.input(x_in).shape[2]),
          directions_(problem.input(h0_in).shape[0]),
          hidden_(problem.input(h0_in).shape[2]),
          sums_(problem.input(w_hh_in).shape[0]),
          threads_(
              threads_for(static_cast<double>(steps_ * batch_) * static_cast<double>(sums_ * (features_ + hidden_)),
                          problem.thread_count())),
          step_threads_(threads_for(static_cast<double>(batch_ * sums_ * hidden_), threads_)),
          // Each thread then reads all weights at each step, which takes a tile of rows to hide.
          shares_sequences_(batch_ >= 6 * threads_ || step_threads_ == 1),
          packed_at_(reserve(sums_ * round_up(hidden_, kernel_.width))) {}

    std::int64_t reserve(std::int64_t floats) {
        const std::int64_t offset = workspace_floats_;
        workspace_floats_ += round_up(floats, 16);
        return offset;
    }

    std::int64_t history_floats() const { return round_up(steps_ * batch_ * row_step_, 16) + 2 * state_floats(); }

    History history_in(float* memory, int direction) const {
        float* const h = memory + history_floats() - 2 * state_floats();
        return {direction, memory, h, h + state_floats()};
    }

    std::int64_t time_of(std::int64_t step, int direction) const { return direction == 0 ? step : steps_ - 1 - step; }

    /// Where a history has the states from which the direction starts, and those with which it ends.
    std::int64_t first_states(int direction) const { return direction * steps_ * batch_ * hidden_; }
    std::int64_t last_states(int direction) const { return first_states(1 - direction); }

    CellState state_of(const History& history, std::int64_t time, std::int64_t sequence, Range units) const {
        const std::int64_t before = ((time + history.direction) * batch_ + sequence) * hidden_ + units.begin;
        const std::int64_t after = ((time + 1 - history.direction) * batch_ + sequence) * hidden_ + units.begin;
        return {.count = units.size(),
                .gate_step = hidden_,
                .gates = history.gates + (time * batch_ + sequence) * row_step_ + units.begin,
                .h_before = history.h + before,
                .h_after = history.h + after,
                .c_before = history.c + before,
                .c_after = history.c + after};
    }

    /// The offset in y, or in its gradient.
    std::int64_t y_offset(std::int64_t time, std::int64_t sequence, int direction) const {
        return ((time * batch_ + sequence) * directions_ + direction) * hidden_;
    }

    bool is_padding(const Launch& launch, std::int64_t time, std::int64_t sequence) const {
        return has_lengths_ && time >= launch.input<std::int64_t>(lengths_in)[sequence];
    }

    Range units_of(int part, int parts) const { return share(hidden_, part, parts, kernel_.width); }

    /// Calls `visit(step, share)` for each of `count` steps in turn.
    template <class Visit>
    void for_each_step(std::int64_t count, const Visit& visit) const {
        if (shares_sequences_) {
            return parallel(threads_, [&](int part) {
                const Share mine{share(batch_, part, threads_), {0, hidden_}};
                for (std::int64_t step = 0; step < count && mine.sequences.size() > 0; ++step) visit(step, mine);
            });
        }
        for (std::int64_t step = 0; step < count; ++step) {
            parallel(step_threads_, [&](int part) { visit(step, Share{{0, batch_}, units_of(part, step_threads_)}); });
        }
    }

    /// For a step's product. Threads that share the hidden units share these rows too, and so leave them alone.
    Lookahead look_ahead(const Share& mine, std::initializer_list<StridedRows> rows) const {
        return {shares_sequences_ ? rows : std::initializer_list<StridedRows>(),
                mine.sequences.size() * sums_ * hidden_};
    }

    /// Thread `part`'s rows of a product.
    void multiply_share(Gemm gemm, int part, const float* a, const float* b, float* c,
                        const float* bias = nullptr) const {
        const Range rows = share(gemm.m, part, threads_, 8);
        gemm.m = rows.size();
        panel_gemm(gemm, a + rows.begin * gemm.a.steps().row, b, c + rows.begin * gemm.c.leading, {bias});
    }

    const PanelKernel kernel_ = panel_kernel();
    const Cell cell_;
    const CellFunctions functions_ = cell_functions(cell_);
    const bool has_biases_;
    const bool has_lengths_;
    const std::int64_t steps_;
    const std::int64_t batch_;
    const std::int64_t features_;
    const std::int64_t directions_;
    const std::int64_t hidden_;
    /// The gates times the hidden units.
    const std::int64_t sums_;
    /// From one row of them to the next: an odd number of cache lines, so that rows fall into different sets.
    const std::int64_t row_step_ = round_up(sums_, 32) + 16;
    const int threads_;
    const int step_threads_;
    const bool shares_sequences_;
    std::int64_t workspace_floats_ = 0;
    /// The recurrent weights as panels.
    const std::int64_t packed_at_;

private:
    std::int64_t state_floats() const { return round_up((steps_ + 1) * batch_ * hidden_, 16); }
};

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
                         weights + (gate + units.begin) * hidden_, {1, hidden_}, hidden_, units.size());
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

/// The *slopes* are the gradients of the gates' sums. The gradients of the states pass from step to step in the outputs
/// where they end up.
class BackwardPlan : public RecurrentPlan {
public:
    explicit BackwardPlan(const Problem& problem)
        : RecurrentPlan(problem),
          input_slopes_(reserve_slopes()),
          hidden_slopes_(cell_ == Cell::gru ? reserve_slopes() : input_slopes_),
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
                if (done > 0) multiply_slopes(launch, history, steps_ - done, mine);
                if (done < steps_) undo_cells(launch, history, steps_ - 1 - done, mine);
            });
            parallel(threads_, [&](int part) { write_gradients(launch, history, x, part); });
        }
    }

private:
    /// Offsets in the workspace: of all steps' slopes, and of each sequence's totals over the steps.
    struct Slopes {
        std::int64_t all;
        std::int64_t totals;
    };

    Slopes reserve_slopes() { return {reserve(steps_ * batch_ * row_step_), reserve(batch_ * row_step_)}; }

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
                     launch.input<float>(of_direction(w_hh_in, direction)) + units.begin, {hidden_, 1}, sums_,
                     units.size());
    }

    void multiply_slopes(const Launch& launch, const History& history, std::int64_t step, const Share& mine) const {
        const int direction = history.direction;
        const std::int64_t first = mine.sequences.begin, rows = mine.sequences.size(), time = time_of(step, direction);
        const std::int64_t next_time = time_of(std::max<std::int64_t>(step - 1, 0), direction);
        const CellState next = state_of(history, next_time, first, {});
        Lookahead for_cells =
            look_ahead(mine, {{next.gates, rows * row_step_},
                              {next.c_before, rows * hidden_},
                              {launch.workspace<float>() + input_slopes_.all + (next_time * batch_ + first) * row_step_,
                               rows * row_step_},
                              {launch.input<float>(y_grad_in) + y_offset(next_time, first, direction), hidden_, rows,
                               directions_ * hidden_}});
        for (std::int64_t unit = mine.units.begin; unit < mine.units.end; unit += kernel_.width) {
            kernel_.multiply({.rows = rows,
                              .depth = sums_,
                              .a = launch.workspace<float>() + hidden_slopes_.all + (time * batch_ + first) * row_step_,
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
                     .input_sums = workspace + input_slopes_.all + row,
                     .hidden_sums = workspace + hidden_slopes_.all + row});
            }
            for (const Slopes& slopes : {input_slopes_, hidden_slopes_}) {
                for (std::int64_t gate = 0; gate < sums_; gate += hidden_) {
                    float* const now = workspace + slopes.all + row + gate;
                    float* const total = workspace + slopes.totals + sequence * row_step_ + gate;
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
        const auto write_parameters = [&](const Slopes& slopes, const float* factor, std::int64_t width, Input weight,
                                          Input bias) {
            multiply_share({DType::f32, sums_, width, rows, {true, row_step_}, {false, width}, {false, width}}, part,
                           workspace + slopes.all, factor, launch.output<float>(of_direction(weight, direction)));
            if (!has_biases_) return;
            const Range mine = share(sums_, part, threads_, 16);
            float* const total = launch.output<float>(of_direction(bias, direction)) + mine.begin;
            std::fill_n(total, mine.size(), 0.0F);
            for (std::int64_t sequence = 0; sequence < batch_; ++sequence) {
                add_(total, total, workspace + slopes.totals + sequence * row_step_ + mine.begin, nullptr, nullptr,
                     mine.size());
            }
        };
        write_parameters(input_slopes_, x, features_, w_ih_in, b_ih_in);
        write_parameters(hidden_slopes_, state_of(history, 0, 0, {}).h_before, hidden_, w_hh_in, b_hh_in);
        multiply_share({DType::f32,
                        rows,
                        features_,
                        sums_,
                        {false, row_step_},
                        {false, features_},
                        {false, features_},
                        direction > 0},
                       part, workspace + input_slopes_.all, launch.input<float>(of_direction(w_ih_in, direction)),
                       launch.output<float>(x_in));
    }

    Slopes input_slopes_;
    Slopes hidden_slopes_;
    std::int64_t real_x_at_;
    TileFunction add_ = arithmetic_function(TENON_OP_ADD, DType::f32);
};

bool is_all_contiguous(const Problem& problem) {
    for (int at = 0; at < problem.input_count(); ++at) {
        if (problem.has_input(at) && !problem.input(at).is_contiguous()) return false;
    }
    for (int at = 0; at < problem.output_count(); ++at) {
        if (problem.has_output(at) && !problem.output(at).is_contiguous()) return false;
    }
    return true;
}

}  // namespace

std::unique_ptr<Plan> prepare_recurrent(const Problem& problem) {
    if (!is_all_contiguous(problem)) return nullptr;
    if (problem.op() == "recurrent") {
        // With so few rows, as in generation, packing large weights takes longer than the decomposition's products.
        const Dims x = problem.input(x_in).shape;
        if (x[0] * x[1] < 4 && problem.input(w_hh_in).numel() > 1 << 16) return nullptr;
        return prepare_as<ForwardPlan>(problem);
    }
    auto plan = std::make_unique<BackwardPlan>(problem);
    const bool has_history =
        problem.has_input(reserve_in) && problem.input(reserve_in).numel() == plan->history_bytes();
    return has_history ? std::move(plan) : nullptr;
}

}  // namespace tenon::onednn
