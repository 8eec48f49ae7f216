#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/ops.hpp>
#include <tenon/optim/algorithms.hpp>
#include <tenon/optim/clip.hpp>
#include <tenon/progress.hpp>

#include <cmath>
#include <numeric>
#include <random>

#include "output.hpp"
#include "passes.hpp"

namespace tenon {
namespace {

constexpr double max_gradient_norm = 1;

/// Each round over the examples has its own shuffling. A batch follows from its step alone, so a run can resume.
class ExampleOrder {
public:
    ExampleOrder(const std::vector<TrainingExample>& examples, std::uint64_t seed)
        : examples_(examples), seed_(seed), order_(examples.size()) {}

    language::Batch batch(std::int64_t step, std::int64_t size) {
        language::Batch batch;
        for (std::int64_t position = step * size; position < (step + 1) * size; ++position) {
            if (position / std::ssize(order_) != round_) shuffle(position / std::ssize(order_));
            batch.push_back(&examples_[order_[position % order_.size()]]);
        }
        return batch;
    }

private:
    void shuffle(std::int64_t round) {
        round_ = round;
        std::seed_seq seeds{seed_, seed_ >> 32, static_cast<std::uint64_t>(round)};
        std::mt19937_64 random(seeds);
        std::iota(order_.begin(), order_.end(), 0);
        for (std::size_t at = 1; at < order_.size(); ++at) std::swap(order_[at], order_[random() % (at + 1)]);
    }

    const std::vector<TrainingExample>& examples_;
    std::uint64_t seed_;
    std::vector<std::size_t> order_;
    std::int64_t round_ = -1;
};

class TrainingMode {
public:
    explicit TrainingMode(nn::Module& module) : module_(module), was_training_(module.is_training()) { module.train(); }
    ~TrainingMode() { module_.train(was_training_); }
    TrainingMode(const TrainingMode&) = delete;
    TrainingMode& operator=(const TrainingMode&) = delete;

private:
    nn::Module& module_;
    bool was_training_;
};

Tensors checked_parameters(const LanguageModel& model, const FinetuneOptions& options) {
    if (options.steps < 0 || options.warmup_steps < 0) fail("steps and warmup_steps must not be negative");
    if (options.batch_size < 1 || options.save_every < 1 || options.tokens_per_pass.value_or(1) < 1)
        fail("batch_size, save_every and tokens_per_pass must be positive");
    if (model.dtype() == DType::f16) fail("gradients would vanish in f16: load the model in bf16 or f32");
    Tensors parameters;
    for (const auto& [name, tensor] : nn::lora_parameters(model)) parameters.push_back(tensor);
    if (parameters.empty()) fail("the model has no LoRA updates: call nn::add_lora first");
    return parameters;
}

std::string loss_note(std::int64_t step, double loss) {
    char text[64];
    std::snprintf(text, sizeof text, "loss %.4f", loss);
    return text_of("step ", step, ", ", text);
}

}  // namespace

std::vector<double> finetune(LanguageModel& model, const std::vector<TrainingExample>& examples,
                             const FinetuneOptions& options) {
    named("finetune", [&] { language::check_examples(model, examples); });
    optim::AdamW optimizer(named("finetune", [&] { return checked_parameters(model, options); }),
                           {.lr = options.lr, .weight_decay = 0});
    std::int64_t step = 0;
    const language::TuningOutput output(model, examples, options, optimizer, step);
    if (step > options.steps) fail("finetune: ", options.output, " is at step ", step, ", past step ", options.steps);
    if (step == options.steps) output.save();

    const GradMode with_gradients(true);
    const TrainingMode training(model);
    const auto accumulate = compile([&](const Tensor& ids, const Tensor& places, const Tensor& targets, double share) {
        const Tensor loss = language::summed_loss(model, {ids, places, targets}, options.recompute) * share;
        loss.backward();
        return loss.detach();
    });
    std::optional<ProgressBar> progress;
    if (!options.on_step) progress.emplace("fine-tuning", options.steps - step);
    ExampleOrder order(examples, options.seed);
    std::vector<double> losses;
    optimizer.zero_grad();
    while (step < options.steps) {
        const language::Batch batch = order.batch(step++, options.batch_size);
        const double share = 1 / static_cast<double>(language::scored_count(batch));
        double& loss = losses.emplace_back();
        language::for_each_pass(model, batch, options.tokens_per_pass, [&](const language::Pass& pass) {
            loss += accumulate(pass.ids, pass.places, pass.targets, share).item();
        });
        if (!std::isfinite(loss + optim::clip_grad_norm_(optimizer.parameters(), max_gradient_norm).item()))
            fail("finetune: the loss or its gradient is not finite at step ", step, ". Try a lower lr");
        const double warmth = static_cast<double>(step) / static_cast<double>(std::max(step, options.warmup_steps));
        optimizer.set_learning_rate(options.lr * warmth);
        optimizer.step();
        optimizer.zero_grad();

        if (step % options.save_every == 0 || step == options.steps) output.save();
        if (options.on_step) options.on_step(step, loss);
        if (progress && progress->advance()) progress->set_note(loss_note(step, loss));
    }
    return losses;
}

}  // namespace tenon
