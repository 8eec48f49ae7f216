// Chatting with a language model.
#pragma once

#include <tenon/language/generate.hpp>
#include <tenon/text/chat_format.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// Each turn runs the model only on what the cache does not hold yet. The model must outlive it.
class Conversation {
public:
    Conversation(const LanguageModel& model, const Tokenizer& tokenizer, ChatFormat format);
    Conversation(LanguageModel&& model, const Tokenizer& tokenizer, ChatFormat format) = delete;

    /// Adds the user's message and the model's answer to `messages`, or throws and adds neither.
    Generation say(std::string_view text, GenerateOptions options = {});

    /// How many tokens the latest turn found in the cache.
    std::int64_t reused_tokens() const { return generator_.reused_tokens(); }

    /// Change them freely: start with a system message, or drop old turns when the context is full.
    std::vector<Message> messages;

private:
    Tokenizer tokenizer_;
    ChatFormat format_;
    TokenIds stop_ids_;
    TextGenerator generator_;
};

}  // namespace tenon
#pragma GCC visibility pop
