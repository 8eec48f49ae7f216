// A quasi-Newton method, for smooth losses that are the same each time they are computed.
#pragma once

#include <tenon/optim/optimizer.hpp>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// Without a search, each move is the direction times the rate.
enum class LineSearch { none, strong_wolfe };

/// Options of LBFGS.
struct LBFGSOptions {
    double lr = 1;
    /// A step ends after this many moves, or this many calls of the closure: by default a quarter more.
    std::int64_t max_iter = 20;
    std::optional<std::int64_t> max_eval = {};
    /// It also ends once no element of the gradient is larger, or once a move or the loss's change is this small.
    double tolerance_grad = 1e-7;
    double tolerance_change = 1e-9;
    /// How many moves it remembers, each with twice the memory of the parameters.
    std::int64_t history_size = 100;
    LineSearch line_search_fn = LineSearch::none;
};

/// Limited-memory BFGS, for one group of parameters on one device.
class LBFGS : public Optimizer {
public:
    explicit LBFGS(const ParameterGroups& parameters, const LBFGSOptions& options = {});

    /// `closure` drops the gradients, computes the loss, runs backward and returns the loss. It is called several
    /// times, and each waits for the device. Returns the first loss.
    Tensor step(const std::function<Tensor()>& closure);

    StateDict state_dict() const override;
    void load_state_dict(const StateDict& state) override;

private:
    /// A move of all parameters as one vector, and how the gradient changed over it.
    struct Secant {
        Tensor move;
        Tensor change;
        /// Their inner product.
        Tensor curvature;
    };

    static void configure(Algorithm& algorithm);
    Values update(const Element& element) const override;

    /// Learns from the last move, and gives the next one's direction.
    Tensor next_direction(const Tensor& gradient);

    /// The oldest first.
    std::vector<Secant> history_;
    /// The last move, and the gradient where it began. Undefined before the first.
    Tensor move_;
    Tensor gradient_;
};

}  // namespace tenon::optim
#pragma GCC visibility pop
