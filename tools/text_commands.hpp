// The commands for tokens and conversations.
#pragma once

#include <string>

namespace tenon::tools {

struct TokenizeArguments {
    std::string folder;
    bool decodes = false;
    bool chats = false;
};

/// `tenon tokenize`: answers each line of stdin with one on stdout.
void run_tokenize(const TokenizeArguments& arguments);

}  // namespace tenon::tools
