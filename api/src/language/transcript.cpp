#include "transcript.hpp"

namespace tenon::language {

Transcript::Transcript(const std::optional<Tokenizer>& tokenizer, const TokenIds& prompt,
                       const GenerateOptions& options)
    : options_(&options), is_finished_(options.max_new_tokens == 0) {
    if (tokenizer) decoder_.emplace(*tokenizer, DecodeOptions{}, prompt);
}

std::string_view Transcript::push(std::int64_t id) {
    result.ids.push_back(id);
    const bool is_stop_id = options_->stop_ids && std::ranges::count(*options_->stop_ids, id) > 0;
    is_finished_ = is_stop_id || std::ssize(result.ids) == options_->max_new_tokens;
    if (is_stop_id) result.reason = StopReason::stop_id;
    if (decoder_ && !is_stop_id) result.text += decoder_->push(id);
    if (decoder_ && is_finished_) result.text += decoder_->finish();
    if (cut_at_stop()) {
        result.reason = StopReason::stop_string;
        is_finished_ = true;
    }
    const std::size_t start = std::exchange(certain_, is_finished_ ? result.text.size() : undecided_from());
    return std::string_view(result.text).substr(start, certain_ - start);
}

bool Transcript::cut_at_stop() {
    std::size_t first = std::string::npos;
    for (const std::string& stop : options_->stop) first = std::min(first, result.text.find(stop, certain_));
    if (first != std::string::npos) result.text.resize(first);
    return first != std::string::npos;
}

std::size_t Transcript::undecided_from() const {
    const std::string_view text = result.text;
    for (std::size_t at = certain_; at < text.size(); ++at) {
        if (std::ranges::any_of(options_->stop,
                                [&](const std::string& stop) { return stop.starts_with(text.substr(at)); }))
            return at;
    }
    return text.size();
}

}  // namespace tenon::language
