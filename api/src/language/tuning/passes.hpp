// A batch of examples, in the parts that go through the model at once.
#pragma once

#include <tenon/language/finetune.hpp>

namespace tenon::language {

struct Pass {
    /// `[examples, length]`, padded on the right.
    Tensor ids;
    /// The places among those whose next token is scored, and those tokens. Padding has the target -100.
    Tensor places;
    Tensor targets;
};

using Batch = std::vector<const TrainingExample*>;

/// Throws unless each example fits the model, and has a scored token.
void check_examples(const LanguageModel& model, const std::vector<TrainingExample>& examples);

std::int64_t scored_count(const Batch& batch);

/// Examples of like lengths go together, up to `max_tokens` with their padding, or by default what suits the device.
void for_each_pass(const LanguageModel& model, Batch batch, std::optional<std::int64_t> max_tokens,
                   const std::function<void(const Pass&)>& visit);

/// The sum over the scored tokens. Only their logits are computed.
Tensor summed_loss(const LanguageModel& model, const Pass& pass, bool recomputes);

}  // namespace tenon::language
