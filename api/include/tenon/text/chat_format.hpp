// How a conversation is spelled for a model. docs/models/text.md lists the formats.
#pragma once

#include <tenon/text/tokenizer.hpp>

#pragma GCC visibility push(default)
namespace tenon {

struct Message {
    /// "system", "user" or "assistant".
    std::string role;
    std::string content;
};

/// What stands around the content of a message.
struct ChatTurn {
    std::string before = {};
    std::string after = {};
    /// Whether the content loses the white space at its ends.
    bool trim = false;
};

/// Where the system's turn stands: on its own, or as plain text at the start of a message of the user.
enum class SystemPlace { own_turn, first_user_turn, last_user_turn };

/// Special tokens go by their names, such as `<|im_start|>`.
struct ChatFormat {
    /// Opens the conversation.
    std::string begin = {};
    ChatTurn system = {};
    ChatTurn user = {};
    ChatTurn assistant = {};
    /// The token with which the model ends its turn. It is part of `assistant.after`.
    std::string end_of_turn = {};
    /// The system message of a conversation that starts with none.
    std::optional<std::string> default_system = {};
    SystemPlace system_place = SystemPlace::own_turn;
    /// Whether the last answer opens with reasoning between `<think>` and `</think>`, which earlier ones lose.
    bool thinks = false;
};

/// A format from Tenon's table, such as "chatml", or the one in a JSON file with ChatFormat's fields.
ChatFormat chat_format(const std::string& name_or_file);

/// The format of the model in `folder`. If it is not a known one, the error says how to give it.
ChatFormat load_chat_format(const std::string& folder);

/// Reads `[{"role": "user", "content": "Hi"}, ...]`.
std::vector<Message> parse_messages(std::string_view json);

/// Options of `encode_chat`.
struct EncodeChatOptions {
    /// Whether to open a turn of the assistant at the end, for the model to continue.
    bool add_generation_prompt = false;
};

struct EncodedChat {
    TokenIds ids;
    /// For each id, whether the assistant says it: its contents, and the tokens that end its turns.
    std::vector<bool> is_assistant;
};

/// The ids of a conversation. The name of a special token within a message is ordinary text.
EncodedChat encode_chat(const Tokenizer& tokenizer, const ChatFormat& format, const std::vector<Message>& messages,
                        const EncodeChatOptions& options = {});

}  // namespace tenon
#pragma GCC visibility pop
