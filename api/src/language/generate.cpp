#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/language/generate.hpp>

#include "decoding.hpp"
#include "sampling.hpp"
#include "transcript.hpp"

namespace tenon {
namespace {

void require_room(std::size_t tokens, const LanguageModelConfig& config) {
    if (static_cast<std::int64_t>(tokens) <= config.max_position_embeddings) return;
    throw ContextFull(text_of("the context is full: the model reads at most ", config.max_position_embeddings,
                              " tokens, and this sequence has ", tokens));
}

void check_prompt(const TokenIds& prompt, const LanguageModelConfig& config) {
    if (prompt.empty()) fail("the prompt has no tokens");
    require_room(prompt.size(), config);
    for (const std::int64_t id : prompt) {
        if (id < 0 || id >= config.vocab_size)
            fail("the prompt has the id ", id, ", but the model's vocabulary has ", config.vocab_size, " tokens");
    }
}

}  // namespace

ContextFull::~ContextFull() = default;

class TextGenerator::State {
public:
    State(const LanguageModel& model, std::optional<Tokenizer> tokenizer)
        : model_(model), tokenizer_(std::move(tokenizer)) {}

    TokenIds encode(std::string_view text) const {
        if (!tokenizer_) fail("generate: a prompt of text needs a tokenizer");
        return tokenizer_->encode(text);
    }

    std::vector<Generation> generate(const std::vector<TokenIds>& prompts, GenerateOptions options) {
        require_idle();
        is_running_ = true;
        const std::unique_ptr<bool, void (*)(bool*)> running(&is_running_, [](bool* flag) { *flag = false; });
        named("generate", [&] { check(prompts, options); });
        if (!options.stop_ids) options.stop_ids = model_.config().eos_token_ids;
        std::vector<language::Transcript> transcripts;
        for (const TokenIds& prompt : prompts) transcripts.emplace_back(tokenizer_, prompt, options);
        if (decoding && (decoding->batch() != prompts.size() || !decoding->is_current())) decoding.reset();

        for (std::size_t step = 0; !std::ranges::all_of(transcripts, &language::Transcript::is_finished); ++step) {
            for (std::size_t row = 0; row < prompts.size(); ++row) {
                if (!transcripts[row].is_finished()) require_room(prompts[row].size() + step, model_.config());
            }
            const TokenIds ids = next_tokens(prompts, options, step == 0);
            for (std::size_t row = 0; row < prompts.size(); ++row) {
                if (transcripts[row].is_finished()) continue;
                const std::string_view text = transcripts[row].push(ids[row]);
                if (options.on_token) options.on_token({row, ids[row], text});
            }
        }
        std::vector<Generation> results;
        for (language::Transcript& transcript : transcripts) results.push_back(std::move(transcript.result));
        return results;
    }

    void require_idle() const {
        if (is_running_) fail("generate: a callback cannot use its own TextGenerator");
    }

    std::optional<language::Decoding> decoding;

private:
    void check(const std::vector<TokenIds>& prompts, const GenerateOptions& options) const {
        language::check_sampling(options.sampling);
        if (options.max_new_tokens < 0) fail("max_new_tokens is ", options.max_new_tokens);
        if (!options.stop.empty() && !tokenizer_) fail("stop strings need a tokenizer");
        if (std::ranges::any_of(options.stop, &std::string::empty)) fail("a stop string is empty");
        for (const TokenIds& prompt : prompts) check_prompt(prompt, model_.config());
    }

    TokenIds next_tokens(const std::vector<TokenIds>& prompts, const GenerateOptions& options, bool is_first) {
        const NoGrad no_grad;
        const Autocast as_loaded(std::nullopt);
        try {
            if (!decoding) decoding.emplace(model_, prompts.size());
            return is_first ? decoding->start(prompts, options) : decoding->advance();
        } catch (...) {
            decoding.reset();
            throw;
        }
    }

    const LanguageModel& model_;
    std::optional<Tokenizer> tokenizer_;
    bool is_running_ = false;
};

TextGenerator::TextGenerator(const LanguageModel& model, std::optional<Tokenizer> tokenizer)
    : state_(std::make_unique<State>(model, std::move(tokenizer))) {}

TextGenerator::~TextGenerator() = default;
TextGenerator::TextGenerator(TextGenerator&& other) noexcept = default;
TextGenerator& TextGenerator::operator=(TextGenerator&& other) noexcept = default;

Generation TextGenerator::generate(std::string_view prompt, const GenerateOptions& options) {
    return generate(state_->encode(prompt), options);
}

Generation TextGenerator::generate(const TokenIds& prompt, const GenerateOptions& options) {
    return std::move(state_->generate({prompt}, options)[0]);
}

std::vector<Generation> TextGenerator::generate_batch(const std::vector<std::string>& prompts,
                                                      const GenerateOptions& options) {
    std::vector<TokenIds> encoded;
    for (const std::string& prompt : prompts) encoded.push_back(state_->encode(prompt));
    return state_->generate(encoded, options);
}

std::vector<Generation> TextGenerator::generate_batch(const std::vector<TokenIds>& prompts,
                                                      const GenerateOptions& options) {
    return state_->generate(prompts, options);
}

std::int64_t TextGenerator::reused_tokens() const {
    return state_->decoding ? state_->decoding->reused_tokens() : 0;
}

std::string TextGenerator::plan() const {
    return state_->decoding ? state_->decoding->plan() : "";
}

void TextGenerator::reset() {
    state_->require_idle();
    state_->decoding.reset();
}

}  // namespace tenon
