#include "passes.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops.hpp>

namespace tenon {
namespace language {
namespace {

/// Sizes are rounded up to this, so that the same shapes come back.
constexpr std::int64_t size_step = 16;

std::int64_t rounded_up(std::int64_t size) {
    return (size + size_step - 1) / size_step * size_step;
}

/// The model reads all that comes before the last scored token.
std::int64_t input_length(const TrainingExample* example) {
    return std::find(example->is_scored.rbegin(), example->is_scored.rend(), true).base() - example->is_scored.begin() -
           1;
}

Pass pass_of(std::span<const TrainingExample* const> examples, std::int64_t length, Device device) {
    TokenIds ids(examples.size() * length), places, targets;
    for (std::int64_t row = 0; row < std::ssize(examples); ++row) {
        const TrainingExample& example = *examples[row];
        for (std::int64_t at = 0, end = input_length(&example); at < end; ++at) {
            ids[row * length + at] = example.ids[at];
            if (!example.is_scored[at + 1]) continue;
            places.push_back(row * length + at);
            targets.push_back(example.ids[at + 1]);
        }
    }
    places.resize(rounded_up(std::ssize(places)));
    targets.resize(places.size(), CrossEntropyOptions().ignore_index);
    const TensorOptions here{.device = device};
    return {tensor(ids, here).reshape({-1, length}), tensor(places, here), tensor(targets, here)};
}

}  // namespace

void check_examples(const LanguageModel& model, const std::vector<TrainingExample>& examples) {
    if (examples.empty()) fail("there are no examples");
    const LanguageModelConfig& config = model.config();
    for (std::size_t index = 0; index < examples.size(); ++index) {
        const auto& [ids, is_scored] = examples[index];
        if (ids.size() != is_scored.size())
            fail("example ", index, " has ", ids.size(), " ids, but ", is_scored.size(), " flags in is_scored");
        if (input_length(&examples[index]) < 1) fail("example ", index, " has no scored token after its first");
        if (std::ssize(ids) > config.max_position_embeddings)
            fail("example ", index, " has ", ids.size(), " tokens, but the context is ",
                 config.max_position_embeddings);
        if (const auto [least, most] = std::ranges::minmax(ids); least < 0 || most >= config.vocab_size)
            fail("example ", index, " has an id outside the model's vocabulary of ", config.vocab_size);
    }
}

std::int64_t scored_count(const Batch& batch) {
    std::int64_t count = 0;
    for (const TrainingExample* example : batch)
        count += std::count(example->is_scored.begin() + 1, example->is_scored.end(), true);
    return count;
}

void for_each_pass(const LanguageModel& model, Batch batch, std::optional<std::int64_t> max_tokens,
                   const std::function<void(const Pass&)>& visit) {
    const std::int64_t budget = max_tokens.value_or(model.device() == Device::cpu() ? 512 : 8192);
    std::ranges::stable_sort(batch, std::greater(), input_length);
    for (std::span rest = batch; !rest.empty();) {
        const std::int64_t length = std::min(rounded_up(input_length(rest[0])), model.config().max_position_embeddings);
        const std::int64_t count = std::clamp<std::int64_t>(budget / length, 1, std::ssize(rest));
        visit(pass_of(rest.first(count), length, model.device()));
        rest = rest.subspan(count);
    }
}

Tensor summed_loss(const LanguageModel& model, const Pass& pass, bool recomputes) {
    const Tensor states = model.hidden_states(pass.ids, {.checkpoint = recomputes}).flatten(0, 1);
    const Tensor logits = model.lm_head(index_select(states, 0, pass.places));
    return cross_entropy(logits.to(compute_type(logits.dtype())), pass.targets, {.reduction = Reduction::sum});
}

}  // namespace language

double evaluate_loss(const LanguageModel& model, const std::vector<TrainingExample>& examples) {
    named("evaluate_loss", [&] { language::check_examples(model, examples); });
    const NoGrad no_grad;
    language::Batch all;
    for (const TrainingExample& example : examples) all.push_back(&example);
    double total = 0;
    language::for_each_pass(model, all, {},
                            [&](const language::Pass& pass) { total += summed_loss(model, pass, false).item(); });
    return total / static_cast<double>(language::scored_count(all));
}

}  // namespace tenon
