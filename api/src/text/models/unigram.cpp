// Unigram finds the tokens whose scores have the largest sum, by Viterbi's algorithm.
#include <charconv>

#include "../unicode.hpp"
#include "model.hpp"
#include "trie.hpp"

namespace tenon::text {
namespace {

/// How much less than the worst token an unknown character scores.
constexpr double unknown_penalty = 10;

/// The `tokenizers` package reads a score as its digits over a power of ten, which may be off in the last place. That
/// decides between the orders of the same tokens, as for a row of dashes.
double as_the_package_reads(double score) {
    char text[21];
    const auto [end, error] = std::to_chars(text, std::end(text) - 2, std::abs(score), std::chars_format::fixed);
    if (error != std::errc()) return score;
    std::uint64_t digits = 0;
    double scale = 1;
    for (const char* at = text; at != end; ++at) {
        if (*at != '.') digits = 10 * digits + (*at - '0');
    }
    for (const char* at = std::find(text, end, '.') + 1; at < end; ++at) scale *= 10;
    return std::copysign(static_cast<double>(digits) / scale, score);
}

/// The last token of the best way to some place in a word.
struct Arrival {
    double score = 0;
    std::uint32_t size = 0;
    Id id = 0;
};

class Unigram : public Model {
public:
    explicit Unigram(const Json& json) {
        for (const Json& entry : json.at("vocab")) {
            const std::string token = entry.at(0);
            const Id id = id_of(scores_.size());
            vocabulary.add(token, id);
            tokens_.set(token, id);
            scores_.push_back(as_the_package_reads(entry.at(1)));
        }
        if (scores_.empty()) fail("the vocabulary is empty");
        unknown_score_ = std::ranges::min(scores_) - unknown_penalty;
        if (const Json& id = member_or_null(json, "unk_id"); !id.is_null()) unknown = id_of(id);
        if (unknown >= vocabulary.end()) fail("unk_id is not in the vocabulary");
        bytes_ = ByteTokens(json, vocabulary);
    }

    void encode(std::string_view word, TokenIds& ids) const override {
        const std::vector<Arrival> best = search(word);
        const std::ptrdiff_t first = std::ssize(ids);
        for (std::size_t end = word.size(), begin = 0; end > 0; end = begin) {
            begin = end - best[end].size;
            if (best[end].id != unknown) {
                ids.push_back(best[end].id);
                continue;
            }
            while (begin > 0 && best[begin].id == unknown) begin -= best[begin].size;
            append_unknown_reversed(word.substr(begin, end - begin), ids);
        }
        std::reverse(ids.begin() + first, ids.end());
    }

private:
    std::vector<Arrival> search(std::string_view word) const {
        std::vector<Arrival> best(word.size() + 1);
        for (std::size_t at = 0; at < word.size(); at += character_size(word[at])) {
            const auto offer = [&](std::size_t size, Id id, double score) {
                Arrival& arrival = best[at + size];
                score += best[at].score;
                if (arrival.size == 0 || score > arrival.score) arrival = {score, static_cast<std::uint32_t>(size), id};
            };
            bool is_known = false;
            tokens_.for_each_prefix(word.substr(at), [&](std::size_t size, Id id) {
                offer(size, id, scores_[id]);
                is_known |= size == character_size(word[at]);
            });
            if (!is_known) offer(character_size(word[at]), require_unknown(), unknown_score_);
        }
        return best;
    }

    void append_unknown_reversed(std::string_view text, TokenIds& ids) const {
        if (const std::optional<Id> id = vocabulary.find(std::string(text))) return ids.push_back(*id);
        if (!bytes_.append(std::string(text.rbegin(), text.rend()), ids)) ids.push_back(require_unknown());
    }

    Trie tokens_;
    std::vector<double> scores_;
    double unknown_score_ = 0;
    ByteTokens bytes_;
};

}  // namespace

std::unique_ptr<Model> unigram_model(const Json& json) {
    return std::make_unique<Unigram>(json);
}

}  // namespace tenon::text
