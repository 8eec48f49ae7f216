// A conversation is spelled out as one text, in which only the format's own parts may hold special tokens.
#include <tenon/text/chat_format.hpp>

#include "../pipeline.hpp"

namespace tenon {
namespace {

using text::Match;

/// As Python's `strip`, which takes four separators of ASCII for white space too.
std::string_view trimmed(std::string_view content) {
    const auto is_blank = [](char32_t letter) { return text::is_space(letter) || (letter >= 0x1C && letter <= 0x1F); };
    std::size_t begin = 0, end = content.size();
    for (std::size_t at = begin; at < end && is_blank(text::next_character(content, at));) begin = at;
    for (std::size_t at = end; at > begin && is_blank(text::previous_character(content, at));) end = at;
    return content.substr(begin, end - begin);
}

std::string_view after_newlines(std::string_view text) {
    return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string with_reasoning_in_place(std::string_view content, bool is_last) {
    constexpr std::string_view open = "<think>", close = "</think>";
    std::string_view reasoning;
    if (const std::size_t end = content.find(close); end != std::string_view::npos) {
        reasoning = content.substr(0, end);
        if (const std::size_t begin = reasoning.rfind(open); begin != std::string_view::npos)
            reasoning.remove_prefix(begin + open.size());
        reasoning = after_newlines(reasoning.substr(0, reasoning.find_last_not_of('\n') + 1));
        content = after_newlines(content.substr(content.rfind(close) + close.size()));
    }
    return is_last ? text_of(open, "\n", reasoning, "\n", close, "\n\n", after_newlines(content))
                   : std::string(content);
}

/// For a format whose system message is a part of the user's.
void move_system_message(const ChatFormat& format, std::vector<Message>& messages) {
    std::string system;
    if (messages[0].role == "system") {
        const std::string_view content = messages[0].content;
        system = text_of(format.system.before, format.system.trim ? trimmed(content) : content, format.system.after);
        messages.erase(messages.begin());
    }
    if (messages.empty()) fail("this format needs a message of the user");
    for (std::size_t index = 0; index < messages.size(); ++index) {
        if (messages[index].role != (index % 2 == 0 ? "user" : "assistant"))
            fail("in this format user and assistant must take turns, after at most one system message");
    }
    const std::size_t last_of_user = (messages.size() - 1) / 2 * 2;
    messages[format.system_place == SystemPlace::first_user_turn ? 0 : last_of_user].content.insert(0, system);
}

/// A space that ends the opening of an answer is part of its first token, and so the model's to say.
std::string_view generation_prompt(const ChatFormat& format) {
    const std::string_view before = format.assistant.before;
    return before.substr(0, before.find_last_not_of(' ') + 1);
}

struct Transcript {
    std::string text;
    /// For each byte, whether it is a message's own.
    std::vector<bool> is_content;
    /// Where the assistant starts to speak, stops, starts again, and so on.
    std::vector<std::size_t> changes;

    void add(const ChatFormat& format, const Message& message) {
        const bool is_answer = message.role == "assistant";
        const ChatTurn& turn = is_answer ? format.assistant : message.role == "user" ? format.user : format.system;
        if (is_answer) changes.push_back(text.size() + generation_prompt(format).size());
        append(turn.before, false);
        append(turn.trim ? trimmed(message.content) : message.content, true);
        if (is_answer) changes.push_back(text.size() + turn.after.find(format.end_of_turn) + format.end_of_turn.size());
        append(turn.after, false);
    }

    void append(std::string_view part, bool is_own) {
        text += part;
        is_content.resize(text.size(), is_own);
    }
};

Transcript transcript_of(const ChatFormat& format, std::vector<Message> messages, bool opens_answer) {
    if (messages.empty()) fail("there are no messages");
    for (std::size_t index = 0; index < messages.size(); ++index) {
        const auto& [role, content] = messages[index];
        if (role != "system" && role != "user" && role != "assistant")
            fail("message ", index, " has the role \"", role, "\", and not system, user or assistant");
        named(text_of("message ", index), [&] { text::require_encodable(messages[index].content); });
    }
    if (format.default_system && messages[0].role != "system")
        messages.insert(messages.begin(), {"system", *format.default_system});
    if (format.system_place != SystemPlace::own_turn) move_system_message(format, messages);

    Transcript transcript;
    transcript.append(format.begin, false);
    for (Message& message : messages) {
        if (format.thinks && message.role == "assistant")
            message.content = with_reasoning_in_place(message.content, &message == &messages.back());
        transcript.add(format, message);
    }
    if (opens_answer) transcript.append(generation_prompt(format), false);
    text::require_encodable(transcript.text);
    return transcript;
}

EncodedChat encode(const text::Pipeline& pipeline, const Transcript& transcript) {
    const text::Piece whole{transcript.text, true};
    EncodedChat chat;
    std::size_t passed = 0;
    // Each change of the speaker before `end` comes after `count(change)` ids.
    const auto pass = [&](std::size_t end, const auto& count) {
        for (; passed < transcript.changes.size() && transcript.changes[passed] < end; ++passed)
            chat.is_assistant.resize(std::max(chat.is_assistant.size(), count(transcript.changes[passed])), passed % 2);
        chat.is_assistant.resize(chat.ids.size(), passed % 2);
    };
    const auto on_text = [&](Match part) {
        const std::size_t first = chat.ids.size();
        pipeline.encode(whole.part(part.begin, part.end), true, chat.ids);
        pass(part.end, [&](std::size_t change) {
            TokenIds before;
            pipeline.encode(whole.part(part.begin, std::max(part.begin, change)), true, before);
            const auto ids = std::span(chat.ids).subspan(first);
            return first + (std::ranges::mismatch(before, ids).in1 - before.begin());
        });
    };
    const auto on_token = [&](Match token, text::Id id) {
        chat.ids.push_back(id);
        pass(token.end, [&](std::size_t) { return chat.ids.size() - 1; });
    };
    const auto is_of_format = [&](Match token, const text::AddedToken&) {
        const auto first = transcript.is_content.begin() + static_cast<std::ptrdiff_t>(token.begin);
        return std::none_of(first, first + static_cast<std::ptrdiff_t>(token.end - token.begin), std::identity());
    };
    pipeline.special_tokens.split(transcript.text, is_of_format, on_text, on_token);
    return chat;
}

}  // namespace

EncodedChat encode_chat(const Tokenizer& tokenizer, const ChatFormat& format, const std::vector<Message>& messages,
                        const EncodeChatOptions& options) try {
    if (format.end_of_turn.empty() || format.assistant.after.find(format.end_of_turn) == std::string::npos)
        fail("the format's end_of_turn must be a part of its assistant.after");
    if (!tokenizer.pipeline().special_ids.contains(tokenizer.token_to_id(format.end_of_turn).value_or(-1)))
        fail("the format ends turns with ", format.end_of_turn, ", which is no special token of this tokenizer");
    return encode(tokenizer.pipeline(), transcript_of(format, messages, options.add_generation_prompt));
} catch (const Error& error) {
    fail("encode_chat: ", error.what());
}

}  // namespace tenon
