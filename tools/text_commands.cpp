#include "text_commands.hpp"

#include <tenon/text/chat_format.hpp>

#include <charconv>
#include <iostream>

#include "text/json_file.hpp"

namespace tenon::tools {
namespace {

std::string json_of(const TokenIds& ids) {
    std::string text = "[";
    for (const std::int64_t id : ids) {
        char digits[24] = {','};
        text.append(text.size() == 1 ? digits + 1 : digits, std::to_chars(digits + 1, std::end(digits), id).ptr);
    }
    return text + "]";
}

}  // namespace

void run_tokenize(const TokenizeArguments& arguments) {
    const Tokenizer tokenizer = load_tokenizer(arguments.folder);
    const ChatFormat format = arguments.chats ? load_chat_format(arguments.folder) : ChatFormat{};
    const auto answer = [&](const std::string& line) {
        if (arguments.decodes)
            return text::Json(tokenizer.decode(text::parse_json(line), {.skip_special_tokens = false})).dump();
        if (!arguments.chats) return json_of(tokenizer.encode(text::parse_json(line).get<std::string>()));
        const std::vector<Message> messages = parse_messages(line);
        const bool awaits_answer = !messages.empty() && messages.back().role != "assistant";
        return json_of(encode_chat(tokenizer, format, messages, {.add_generation_prompt = awaits_answer}).ids);
    };
    std::ios::sync_with_stdio(false);
    std::string line;
    for (int number = 1; std::getline(std::cin, line); ++number) {
        if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
        std::cout << text::reading_json(text_of("line ", number), [&] { return answer(line); }) << '\n';
    }
    if (!std::cout.flush()) fail("cannot write the output");
}

}  // namespace tenon::tools
