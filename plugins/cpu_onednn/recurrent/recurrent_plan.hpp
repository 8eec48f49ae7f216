// What a recurrent layer and its gradient share. Both are bound by the FMA units. The input's product and all those for
// the gradients of the input and the weights are taken over all steps at once. That leaves for each step one product
// with the recurrent weights, which are packed once, and one pass for the cell. Threads share the sequences and never
// meet or, if those are too few, share the hidden units and meet after each step.
#pragma once

#include "matmul/panel_products.hpp"
#include "matmul/thread_grid.hpp"
#include "recurrent_cells.hpp"
#include "runtime/kernels.hpp"
#include "runtime/operands.hpp"

namespace tenon::onednn::recurrent {

/// The inputs of both ops, as docs/kernels.md lists them. Backward has an output for each of the first twelve.
enum Input { x_in, h0_in, c0_in, lengths_in, w_ih_in, w_hh_in, b_ih_in, b_hh_in };
enum BackwardInput { y_grad_in = 15, hn_grad_in, cn_grad_in, reserve_in };
enum Output { y_out, hn_out, cn_out, reserve_out };

constexpr int of_direction(Input parameter, int direction) {
    return parameter + 4 * direction;
}

inline Cell cell_of(std::string_view name) {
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

    /// Thread `part`'s block of a product.
    void multiply_share(const Gemm& gemm, int part, const float* a, const float* b, float* c,
                        const float* bias = nullptr) const {
        multiply_block(gemm, ThreadGrid::of(gemm, threads_, false).block(gemm, part), a, b, c, {bias});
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
    /// From one row of them to the next.
    const std::int64_t row_step_ = in_odd_lines(sums_);
    const int threads_;
    const int step_threads_;
    const bool shares_sequences_;
    std::int64_t workspace_floats_ = 0;
    /// The recurrent weights as panels.
    const std::int64_t packed_at_;

private:
    std::int64_t state_floats() const { return round_up((steps_ + 1) * batch_ * hidden_, 16); }
};

inline bool is_all_contiguous(const Problem& problem) {
    return all_given_operands(problem, [](const TensorInfo& operand) { return operand.is_contiguous(); });
}

}  // namespace tenon::onednn::recurrent
