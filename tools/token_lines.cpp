#include "token_lines.hpp"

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

TokenIds ids_in(const text::Json& json) {
    if (!std::ranges::all_of(json, &text::Json::is_number_unsigned)) fail("ids must be whole numbers from 0 on");
    return json;
}

}  // namespace

void answer_token_lines(const Tokenizer& tokenizer, TokenLines kind, const ChatFormat& format) {
    const auto answer = [&](const std::string& line) {
        if (kind == TokenLines::decode)
            return text::Json(tokenizer.decode(ids_in(text::parse_json(line)), {.skip_special_tokens = false})).dump();
        if (kind == TokenLines::encode && line.find('"') == std::string::npos)
            fail("it must be a JSON string, in quotes");
        if (kind == TokenLines::encode) return json_of(tokenizer.encode(text::parse_json(line).get<std::string>()));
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
