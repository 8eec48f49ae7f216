// The tiny tokenizers that scripts/text/make_tokenizers.py writes.
#pragma once

#include <tenon/text/chat_format.hpp>

#include "testing.hpp"

namespace tenon::test {

inline std::string sample_path(const std::string& name) {
    return text_of(TENON_SAMPLES, "/text/", name, ".json");
}

inline Tokenizer sample_tokenizer(const std::string& name) {
    return load_tokenizer(sample_path(name));
}

}  // namespace tenon::test
