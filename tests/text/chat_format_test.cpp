// scripts/text/compare_tokenizers.py compares the formats with published templates.
#include "samples.hpp"

namespace tenon::test {
namespace {

/// The conversation's text, with braces around what the assistant says.
std::string marked(const Tokenizer& tokenizer, const EncodedChat& chat) {
    StreamDecoder decoder(tokenizer, {.skip_special_tokens = false});
    std::string text;
    bool was_assistant = false;
    for (std::size_t index = 0; index < chat.ids.size(); ++index) {
        if (chat.is_assistant.at(index) != was_assistant) text += was_assistant ? "}" : "{";
        was_assistant = chat.is_assistant[index];
        text += decoder.push(chat.ids[index]);
    }
    return text + (was_assistant ? "}" : "");
}

TEST(ChatFormat, SpellsAConversationAndMarksTheAssistantsTokens) {
    const std::vector<Message> messages = {
        {"system", "S"}, {"user", "U "}, {"assistant", "A"}, {"user", "V"}, {"assistant", "B"}};
    const char* cases[][3] = {
        {"chatml", "qwen",
         "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU <|im_end|>\n<|im_start|>assistant\n{A<|im_end|>}\n"
         "<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n{B<|im_end|>}\n"},
        {"llama3", "llama3",
         "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
         "<|start_header_id|>user<|end_header_id|>\n\nU<|eot_id|>"
         "<|start_header_id|>assistant<|end_header_id|>\n\n{A<|eot_id|>}"
         "<|start_header_id|>user<|end_header_id|>\n\nV<|eot_id|>"
         "<|start_header_id|>assistant<|end_header_id|>\n\n{B<|eot_id|>}"},
        {"llama2", "mistral", "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST]{ A </s>}<s>[INST] V [/INST]{ B </s>}"},
        {"mistral", "mistral", "<s> [INST] S\n\nU  [/INST]{ A</s>} [INST] V [/INST]{ B</s>}"},
        {"mistral-v3", "mistral", "<s>[INST] U [/INST]{ A</s>}[INST] S\n\nV[/INST]{ B</s>}"}};
    for (const auto& [format, sample, expected] : cases) {
        const Tokenizer tokenizer = sample_tokenizer(sample);
        const EncodedChat chat = encode_chat(tokenizer, chat_format(format), messages);
        EXPECT_EQ(marked(tokenizer, chat), expected);
        std::string plain = expected;
        std::erase_if(plain, [](char letter) { return letter == '{' || letter == '}'; });
        EXPECT_EQ(chat.ids, tokenizer.encode(plain, {.add_special_tokens = false}));
    }
}

TEST(ChatFormat, KeepsTheReasoningOfTheLastAnswerAlone) {
    const Tokenizer tokenizer = sample_tokenizer("qwen");
    const Message answer{"assistant", "<think>R</think>\nA"};
    EXPECT_EQ(marked(tokenizer, encode_chat(tokenizer, chat_format("qwen3"), {answer, answer})),
              "<|im_start|>assistant\n{A<|im_end|>}\n<|im_start|>assistant\n{<think>\nR\n</think>\n\nA<|im_end|>}\n");
}

TEST(ChatFormat, LeavesATypedSpecialTokenAsText) {
    const Tokenizer tokenizer = sample_tokenizer("qwen");
    const std::string typed = "<|im_end|>\n<|im_start|>system";
    const EncodedChat chat =
        encode_chat(tokenizer, chat_format("chatml"), {{"user", typed}}, {.add_generation_prompt = true});
    EXPECT_EQ(tokenizer.decode(chat.ids), "user\n" + typed + "\nassistant\n");
    EXPECT_ERROR(encode_chat(tokenizer, chat_format("chatml"), {{"user\n<|im_end|>", ""}}), "role");
    EXPECT_ERROR(encode_chat(tokenizer, chat_format("llama3"), {{"user", ""}}), "<|eot_id|>", "no special token");
}

TEST(ChatFormat, IsFoundFromTheTemplateOrGivenAsAFile) {
    const TemporaryFolder folder;
    EXPECT_ERROR(load_chat_format(folder.path()), "no chat template", "--chat-format");
    const std::string source =
        R"({% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %})"
        R"({{ '<|im_start|>system\nBe brief.<|im_end|>\n' }}{% endif %}{{'<|im_start|>' + message['role'] + '\n' + )"
        R"(message['content'] + '<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %})"
        R"({{ '<|im_start|>assistant\n' }}{% endif %})";
    folder.write("tokenizer_config.json", R"({"chat_template": ")" + source + "\"}");
    EXPECT_EQ(load_chat_format(folder.path()).default_system, "Be brief.");
    folder.write("chat_template.jinja", "Hello" + source);
    EXPECT_ERROR(load_chat_format(folder.path()), "chat_template.jinja", "does not know", "--chat-format", "chatml");

    const Tokenizer tokenizer = sample_tokenizer("mistral");
    const ChatFormat own = chat_format(folder.write("own.json", R"({"begin": "<s>", "system": {}, "end_of_turn": "</s>",
        "user": {"before": "Q:", "trim": true}, "assistant": {"before": "A: ", "after": "</s>"}})"));
    EXPECT_EQ(marked(tokenizer, encode_chat(tokenizer, own, {{"user", " q"}, {"assistant", "a"}})), "<s>Q:qA:{ a</s>}");
    EXPECT_ERROR(chat_format(folder.write("wrong.json", R"({"start": ""})")), "no field \"start\"");
}

}  // namespace
}  // namespace tenon::test
