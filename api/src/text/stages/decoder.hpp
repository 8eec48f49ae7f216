// From tokens back to text, one token at a time.
#pragma once

#include <functional>

#include "../json_file.hpp"

namespace tenon::text {

/// Rewrites a token. `progress` starts at 0, and is the step's own to keep from token to token.
using DecodingStep = std::function<void(std::string& token, std::size_t& progress)>;

/// No step looks ahead, so a stream and a whole list are decoded by the same code.
std::vector<DecodingStep> decoding_steps_of(const Json& json);

/// The state of decoding one text.
class Decoding {
public:
    Decoding(const std::vector<DecodingStep>& steps, bool skips_special_tokens)
        : skips_special_tokens(skips_special_tokens), steps_(steps), progress_(steps.size()) {}

    /// Returns the characters that are now whole.
    std::string push(std::string token);
    std::string finish();

    const bool skips_special_tokens;

private:
    const std::vector<DecodingStep>& steps_;
    std::vector<std::size_t> progress_;
    std::string bytes_;
};

}  // namespace tenon::text
