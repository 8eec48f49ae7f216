// One sequence's new tokens as text, and when it stops.
#pragma once

#include <tenon/language/generate.hpp>

namespace tenon::language {

class Transcript {
public:
    /// `options`, whose `stop_ids` are set, must outlive it.
    Transcript(const std::optional<Tokenizer>& tokenizer, const TokenIds& prompt, const GenerateOptions& options);

    /// Returns the text that has become certain.
    std::string_view push(std::int64_t id);

    bool is_finished() const { return is_finished_; }

    Generation result;

private:
    /// Cuts the text at the first stop string, if it has one.
    bool cut_at_stop();

    /// Where the end of the text begins that may yet become a stop string.
    std::size_t undecided_from() const;

    const GenerateOptions* options_;
    std::optional<StreamDecoder> decoder_;
    /// How much of the text has been given out.
    std::size_t certain_ = 0;
    bool is_finished_;
};

}  // namespace tenon::language
