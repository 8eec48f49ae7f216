// Teaching a language model texts and conversations, with LoRA. docs/models/fine-tuning.md shows it.
#pragma once

#include <tenon/language/model.hpp>
#include <tenon/nn/lora.hpp>
#include <tenon/text/chat_format.hpp>

#pragma GCC visibility push(default)
namespace tenon {

struct TrainingExample {
    TokenIds ids;
    /// For each id, whether the model learns to predict it. The first one never counts.
    std::vector<bool> is_scored;
};

/// Options of `read_training_examples`.
struct ReadExamplesOptions {
    /// A longer text is cut into several examples, and a longer conversation is an error. By default the model's
    /// context, but at most 2048.
    std::optional<std::int64_t> max_length = {};
    /// By default the model's own.
    std::optional<ChatFormat> format = {};
};

/// Reads JSON lines for the model in `model_folder`. A line's `text` is scored whole, with an end token after it; of
/// its `messages`, only the assistant's turns are.
std::vector<TrainingExample> read_training_examples(const std::string& path, const std::string& model_folder,
                                                    const ReadExamplesOptions& options = {});

/// The mean cross-entropy of the scored tokens.
double evaluate_loss(const LanguageModel& model, const std::vector<TrainingExample>& examples);

/// Options of `finetune`.
struct FinetuneOptions {
    /// In all, those of a run that is resumed included.
    std::int64_t steps = 100;
    std::int64_t batch_size = 4;
    /// AdamW's rate rises to this over `warmup_steps`, and stays.
    double lr = 5e-4;
    std::int64_t warmup_steps = 5;
    /// Decides the order of the examples.
    std::uint64_t seed = 0;
    /// A batch goes through the model in parts of about so many tokens, which bounds the memory. By default 512 on the
    /// CPU, and elsewhere 8192.
    std::optional<std::int64_t> tokens_per_pass = {};
    /// Whether backward computes each block again, for a fraction of the memory and half again the time.
    bool recompute = false;

    /// A folder for the adapter and for a checkpoint, from which a later call goes on.
    std::string output = {};
    /// They are written after so many steps, and after the last.
    std::int64_t save_every = 50;
    /// Noted in the adapter, so that `peft` can find the model.
    std::string base_model = {};
    /// Told of each step, counted from 1, once it has been saved if that was due. Without it there is a progress bar.
    std::function<void(std::int64_t step, double loss)> on_step = {};
};

/// Trains the updates that `nn::add_lora` or `nn::load_lora` gave the model. Returns the losses of this call's steps.
std::vector<double> finetune(LanguageModel& model, const std::vector<TrainingExample>& examples,
                             const FinetuneOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
