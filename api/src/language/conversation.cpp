#include <tenon/language/conversation.hpp>

namespace tenon {

Conversation::Conversation(const LanguageModel& model, const Tokenizer& tokenizer, ChatFormat format)
    : tokenizer_(tokenizer),
      format_(std::move(format)),
      stop_ids_(model.config().eos_token_ids),
      generator_(model, tokenizer) {
    if (const std::optional<std::int64_t> id = tokenizer.token_to_id(format_.end_of_turn)) stop_ids_.push_back(*id);
}

Generation Conversation::say(std::string_view text, GenerateOptions options) {
    std::vector<Message> longer = messages;
    longer.push_back({"user", std::string(text)});
    if (!options.stop_ids) options.stop_ids = stop_ids_;

    // Where the format opens an answer with a space, the model says it, but it is no part of the message.
    const bool opens_with_space = format_.assistant.before.ends_with(' ');
    if (opens_with_space && options.on_token) {
        options.on_token = [tell = options.on_token, is_first = true](NewToken token) mutable {
            if (!token.text.empty() && std::exchange(is_first, false) && token.text[0] == ' ')
                token.text.remove_prefix(1);
            tell(token);
        };
    }
    Generation answer =
        generator_.generate(encode_chat(tokenizer_, format_, longer, {.add_generation_prompt = true}).ids, options);
    if (opens_with_space && answer.text.starts_with(' ')) answer.text.erase(0, 1);

    longer.push_back({"assistant", answer.text});
    messages = std::move(longer);
    return answer;
}

}  // namespace tenon
