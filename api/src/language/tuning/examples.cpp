// Training examples from JSON lines.
#include <tenon/language/finetune.hpp>

#include "data/files/input_file.hpp"
#include "text/chat/messages.hpp"

namespace tenon {
namespace {

constexpr std::size_t max_file_bytes = 1 << 30;
constexpr std::int64_t usual_max_length = 2048;

class ExampleReader {
public:
    ExampleReader(const std::string& folder, const ReadExamplesOptions& options)
        : folder_(folder),
          tokenizer_(load_tokenizer(folder)),
          config_(load_language_model_config(folder)),
          format_(options.format),
          max_length_(options.max_length.value_or(std::min(config_.max_position_embeddings, usual_max_length))) {
        if (max_length_ < 2 || max_length_ > config_.max_position_embeddings) {
            fail("max_length must be from 2 to the model's context of ", config_.max_position_embeddings, ", but is ",
                 max_length_);
        }
    }

    void add(const text::Json& line) {
        if (line.contains("text") == line.contains("messages")) fail("it must have either \"text\" or \"messages\"");
        if (line.contains("text")) return add_text(line.at("text"));
        add_conversation(text::messages_of(line.at("messages")));
    }

    std::vector<TrainingExample> examples;

private:
    /// Windows share one token, so that each is scored once.
    void add_text(const std::string& content) {
        if (content.empty()) return;
        TokenIds ids = tokenizer_.encode(content);
        const TokenIds& ends = config_.eos_token_ids;
        if (!ends.empty() && (ids.empty() || std::ranges::count(ends, ids.back()) == 0)) ids.push_back(ends[0]);
        for (std::int64_t start = 0; start + 1 < std::ssize(ids); start += max_length_ - 1) {
            const std::int64_t end = std::min(start + max_length_, std::ssize(ids));
            examples.push_back({{ids.begin() + start, ids.begin() + end}, std::vector(end - start, true)});
        }
    }

    void add_conversation(const std::vector<Message>& messages) {
        if (!format_) format_ = load_chat_format(folder_);
        EncodedChat chat = encode_chat(tokenizer_, *format_, messages);
        if (std::ranges::count(chat.is_assistant, true) == 0) fail("no message is the assistant's");
        if (std::ssize(chat.ids) > max_length_)
            fail("the conversation has ", chat.ids.size(), " tokens, and max_length is ", max_length_);
        examples.push_back({std::move(chat.ids), std::move(chat.is_assistant)});
    }

    std::string folder_;
    Tokenizer tokenizer_;
    LanguageModelConfig config_;
    std::optional<ChatFormat> format_;
    std::int64_t max_length_;
};

}  // namespace

std::vector<TrainingExample> read_training_examples(const std::string& path, const std::string& model_folder,
                                                    const ReadExamplesOptions& options) {
    ExampleReader reader(model_folder, options);
    const std::string content = named(path, [&] { return internal::InputFile(path).read_rest(max_file_bytes); });
    std::string_view rest = content;
    for (std::int64_t number = 1; !rest.empty(); ++number) {
        const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
        rest.remove_prefix(line.size());
        rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
        if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
        text::reading_json(text_of(path, ", line ", number), [&] { reader.add(text::parse_json(line)); });
    }
    if (reader.examples.empty()) fail(path, ": it has no examples");
    return std::move(reader.examples);
}

}  // namespace tenon
