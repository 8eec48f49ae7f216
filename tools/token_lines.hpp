// The work of `tenon tokenize`.
#pragma once

#include <tenon/text/chat_format.hpp>

namespace tenon::tools {

/// What a line holds: a string, ids, or messages.
enum class TokenLines { encode, decode, chat };

/// Answers each line of JSON on stdin with one on stdout.
void answer_token_lines(const Tokenizer& tokenizer, TokenLines kind, const ChatFormat& format);

}  // namespace tenon::tools
