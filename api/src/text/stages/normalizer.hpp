// The first stage, which rewrites the text.
#pragma once

#include <functional>

#include "../json_file.hpp"

namespace tenon::text {

using Rewriting = std::function<std::string(std::string_view)>;

class Normalizer {
public:
    explicit Normalizer(const Json& json);

    /// The result is `text` itself, or lies in `storage`.
    std::string_view operator()(std::string_view text, std::string& storage) const;

private:
    std::vector<Rewriting> steps_;
};

/// SentencePiece's table of replacements, in base64.
Rewriting precompiled_rewriting(std::string_view encoded);

}  // namespace tenon::text
