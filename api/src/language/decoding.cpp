#include "decoding.hpp"

#include <tenon/ops.hpp>

#include "sampling.hpp"

namespace tenon::language {
namespace {

/// Prompts are read this many tokens at a time, which bounds the memory for masks and activations.
constexpr std::int64_t chunk_length = 512;

/// Room for this many new tokens is made at once. Beyond that the cache doubles, and the step is traced again.
constexpr std::int64_t most_reserved = 2048;

std::int64_t round_up(std::int64_t count, std::int64_t multiple) {
    return (count + multiple - 1) / multiple * multiple;
}

std::int64_t longest_of(const std::vector<TokenIds>& sequences) {
    return std::ssize(*std::ranges::max_element(sequences, {}, &TokenIds::size));
}

}  // namespace

Decoding::Decoding(const LanguageModel& model, std::size_t batch)
    : model_(model),
      versions_(versions_of(model)),
      was_training_(model.is_training()),
      cache_dtype_(model.cache_dtype),
      cached_(batch),
      tokens_(zeros({batch, 1}, {DType::i64, model.device()})),
      lengths_(zeros(batch, {DType::i64, model.device()})),
      seen_(zeros({batch, model.config().vocab_size}, {DType::boolean, model.device()})) {}

Decoding::TensorVersions Decoding::versions_of(const LanguageModel& model) {
    TensorVersions versions;
    for (const nn::Members::Entry& entry : nn::Members(model).tensors) {
        const std::shared_ptr<Storage>& storage = entry.tensor.array().storage();
        versions.emplace_back(storage, storage->version());
    }
    return versions;
}

bool Decoding::is_current() const {
    return was_training_ == model_.is_training() && cache_dtype_ == model_.cache_dtype &&
           std::ranges::equal(versions_, versions_of(model_), [](const auto& then, const auto& now) {
               return then.first.lock() == now.first.lock() && then.second == now.second;
           });
}

void Decoding::reserve(std::int64_t tokens) {
    const std::int64_t old = capacity();
    if (tokens <= old) return;
    step_.reset();
    const std::int64_t wanted = std::max(tokens, std::min(2 * old, model_.config().max_position_embeddings));
    const AttentionCache smaller = std::exchange(cache_, model_.make_cache(std::ssize(cached_), round_up(wanted, 128)));
    for (std::size_t layer = 0; layer < smaller.keys.size(); ++layer) {
        cache_.keys[layer].slice(2, 0, old).copy_(smaller.keys[layer]);
        cache_.values[layer].slice(2, 0, old).copy_(smaller.values[layer]);
    }
}

void Decoding::note_seen(const std::vector<TokenIds>& prompts) {
    std::vector<std::uint8_t> seen(seen_.numel());
    for (std::size_t row = 0; row < prompts.size(); ++row) {
        for (const std::int64_t id : prompts[row]) seen[row * seen_.size(1) + id] = 1;
    }
    seen_.copy_(from_host(seen.data(), DType::boolean, seen_.shape(), {.device = seen_.device()}));
}

/// Rows that have fewer tokens left than others are padded on the right. Later tokens overwrite the padding's keys.
Tensor Decoding::last_hidden_states(const std::vector<TokenIds>& prompts) {
    const TensorOptions here{.device = model_.device()};
    const std::int64_t batch = std::ssize(prompts);
    Tensors last(batch);
    while (!std::ranges::all_of(last, &Tensor::defined)) {
        TokenIds starts, counts;
        for (std::int64_t row = 0; row < batch; ++row) {
            starts.push_back(std::ssize(cached_[row]));
            counts.push_back(std::min(std::ssize(prompts[row]) - starts[row], chunk_length));
        }
        const std::int64_t length = std::ranges::max(counts), seen = std::ranges::max(starts) + length;
        TokenIds ids(batch * length);
        for (std::int64_t row = 0; row < batch; ++row) {
            std::copy_n(prompts[row].begin() + starts[row], counts[row], ids.begin() + row * length);
            std::copy_n(ids.begin() + row * length, counts[row], std::back_inserter(cached_[row]));
        }
        reserve(seen);
        const Tensor hidden = model_.hidden_states(
            tensor(ids, here).reshape({batch, length}),
            {.cache = &cache_, .starts = seen > length ? tensor(starts, here) : Tensor(), .keys_in_use = seen});
        for (std::int64_t row = 0; row < batch; ++row) {
            if (counts[row] > 0 && cached_[row].size() == prompts[row].size())
                last[row] = hidden[{row, counts[row] - 1}].clone();
        }
    }
    return stack(last);
}

void Decoding::choose(const Tensor& hidden) {
    tokens_.copy_(sample(model_.lm_head(hidden), seen_, sampling_, generator_));
    if (sampling_.repetition_penalty != 1)
        seen_.copy_(seen_ | (arange(seen_.size(1), {.device = seen_.device()}) == tokens_));
}

TokenIds Decoding::read_tokens() {
    next_ = tokens_.to_vector<std::int64_t>();
    if (std::ranges::min(next_) < 0)
        fail("the logits are not finite", model_.cache_dtype.value_or(model_.dtype()) == DType::f16
                                              ? "; f16 may have overflowed, so try the dtype bf16 or f32"
                                              : "");
    return next_;
}

TokenIds Decoding::start(const std::vector<TokenIds>& prompts, const GenerateOptions& options) {
    if (std::exchange(sampling_, options.sampling) != options.sampling) step_.reset();
    if (sampling_.temperature > 0) {
        const auto drawn = [] { return randint(0, INT64_MAX, {}, {.device = Device::cpu()}).item<std::uint64_t>(); };
        generator_.manual_seed(options.seed ? *options.seed : drawn());
    }
    if (sampling_.repetition_penalty != 1) note_seen(prompts);

    TokenIds lengths;
    reused_ = 0;
    for (std::size_t row = 0; row < prompts.size(); ++row) {
        // The last token is always read, for its logits.
        TokenIds& cached = cached_[row];
        cached.erase(std::mismatch(cached.begin(), cached.end(), prompts[row].begin(), prompts[row].end() - 1).first,
                     cached.end());
        reused_ += std::ssize(cached);
        lengths.push_back(std::ssize(prompts[row]));
    }
    reserve(std::min(longest_of(prompts) + std::min(options.max_new_tokens - 1, most_reserved),
                     model_.config().max_position_embeddings));
    choose(last_hidden_states(prompts));
    lengths_.copy_(tensor(lengths, {.device = model_.device()}));
    return read_tokens();
}

TokenIds Decoding::advance() {
    for (std::size_t row = 0; row < cached_.size(); ++row) cached_[row].push_back(next_[row]);
    reserve(longest_of(cached_));
    if (!step_) {
        step_ = trace([&] {
            choose(model_.hidden_states(tokens_, {.cache = &cache_, .starts = lengths_}).squeeze(1));
            lengths_ += 1;
        });
    }
    (*step_)();
    return read_tokens();
}

}  // namespace tenon::language
