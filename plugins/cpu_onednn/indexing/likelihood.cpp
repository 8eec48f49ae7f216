// `nll_loss` in f32, bound by the latency of one load for each row. Sums are carried in f64.
#include "runtime/kernels.hpp"

namespace tenon::onednn {
namespace {

class LikelihoodPlan : public Plan {
public:
    explicit LikelihoodPlan(const Problem& problem)
        : scores_(problem.input(0)),
          target_step_(problem.input(1).strides[0]),
          has_weight_(problem.has_input(2)),
          weight_step_(has_weight_ ? problem.input(2).strides[0] : 0),
          ignored_(problem.integer("ignore_index")),
          is_reduced_(problem.text("reduction") != "none"),
          is_mean_(problem.text("reduction") == "mean"),
          loss_step_(is_reduced_ ? 0 : problem.output(0).strides[0]) {}

    void run(const Launch& launch) const override {
        static constexpr float one = 1;
        const float *const scores = launch.input<float>(0), *const weight = has_weight_ ? launch.input<float>(2) : &one;
        const auto* const targets = launch.input<std::int64_t>(1);
        float* const losses = launch.output<float>(0);
        double total = 0, shares = 0;
        for (std::int64_t row = 0; row < scores_.shape[0]; ++row) {
            float loss = 0;
            if (const std::int64_t target = targets[row * target_step_]; target != ignored_) {
                const float share = weight[checked_index(target, scores_.shape[1]) * weight_step_];
                loss = -scores[row * scores_.strides[0] + target * scores_.strides[1]] * share;
                shares += share;
            }
            total += loss;
            if (!is_reduced_) losses[row * loss_step_] = loss;
        }
        const double divisor = is_mean_ ? shares : 1;
        *launch.output<float>(1) = static_cast<float>(divisor);
        if (is_reduced_) *losses = static_cast<float>(total / divisor);
    }

private:
    TensorInfo scores_;
    std::int64_t target_step_;
    bool has_weight_;
    std::int64_t weight_step_;
    std::int64_t ignored_;
    bool is_reduced_;
    bool is_mean_;
    std::int64_t loss_step_;
};

}  // namespace

std::unique_ptr<Plan> prepare_likelihood(const Problem& problem) {
    return prepare_as<LikelihoodPlan>(problem);
}

}  // namespace tenon::onednn
