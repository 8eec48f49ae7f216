// Training in f16, whose small gradients would otherwise round to zero:
//
//     scaler.scale(loss).backward();
//     scaler.step(optimizer);
#pragma once

#include <tenon/optim/optimizer.hpp>

#pragma GCC visibility push(default)
namespace tenon::optim {

/// Options of LossScaler, with the defaults of PyTorch's GradScaler.
struct LossScalerOptions {
    double init_scale = 65536;
    double growth_factor = 2;
    double backoff_factor = 0.5;
    /// The scale grows after this many steps in a row without an overflow.
    std::int64_t growth_interval = 2000;
};

/// Scales the loss up before backward, and the gradients down after it. Everything is decided on the current device, so
/// nothing waits for it, and a compiled step can use it.
class LossScaler {
public:
    explicit LossScaler(const LossScalerOptions& options = {});

    Tensor scale(const Tensor& loss) const;

    /// Unscales the gradients in place and steps. If any is infinite or NaN, the step changes nothing and the scale
    /// falls. `before_step` is called on the unscaled gradients, to clip them. The gradient of an f16 parameter becomes
    /// f32, or it would round to zero. Several optimizers may step after one `scale`; the scale then changes once.
    void step(Optimizer& optimizer, const std::function<void()>& before_step = {});

    /// The present scale, a 0-d f32 tensor.
    const Tensor& factor() const { return factor_; }

    /// The scale, and the number of steps since it last changed.
    StateDict state_dict() const;
    void load_state_dict(const StateDict& state);

private:
    /// What lasts from one `scale` to the next.
    struct [[gnu::visibility("hidden")]] Round;

    void start_round() const;

    LossScalerOptions options_;
    Tensor factor_;
    Tensor good_steps_;
    std::shared_ptr<Round> round_;
};

}  // namespace tenon::optim
#pragma GCC visibility pop
