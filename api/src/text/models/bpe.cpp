// Byte-pair encoding starts from a word's characters, and joins the neighbours with the lowest rank, the leftmost
// first, until none have a merge.
#include "../stages/components.hpp"
#include "../unicode.hpp"
#include "flat_map.hpp"
#include "model.hpp"

namespace tenon::text {
namespace {

constexpr std::uint32_t none = UINT32_MAX;

struct Merge {
    std::uint32_t rank = none;
    Id id = 0;
};

using Merges = FlatMap<std::uint64_t, Merge>;

std::uint64_t pair_of(std::uint64_t high, std::uint64_t low) {
    return high << 32 | low;
}

/// Merges one word. Its candidates wait in a heap. Those of a long word wait in a list for each rank, and enter the
/// heap one at a time, so that it stays small and the time is linear.
class Merging {
public:
    Merging(const Merges& merges, std::size_t rank_count, std::span<const std::int64_t> ids)
        : merges_(merges), symbols_(ids.size()), by_rank_(ids.size() > rank_count / 16 ? rank_count : 0) {
        heap_.reserve(by_rank_.empty() ? 2 * ids.size() : 0);
        for (std::uint32_t at = 0; at < ids.size(); ++at)
            symbols_[at] = {static_cast<Id>(ids[at]), at - 1, at + 1 < ids.size() ? at + 1 : none};
        for (std::uint32_t at = 0; at < ids.size(); ++at) consider(at);
    }

    void run(TokenIds& ids) {
        drain();
        while (next_rank_ < by_rank_.size()) {
            const std::size_t rank = next_rank_++;
            std::vector<std::uint32_t> places = std::move(by_rank_[rank]);
            if (!std::ranges::is_sorted(places)) std::ranges::stable_sort(places);
            for (const std::uint32_t at : places) {
                heap_.push_back(pair_of(rank, at));
                drain();
            }
        }
        for (std::uint32_t at = 0; at != none; at = symbols_[at].next) ids.push_back(symbols_[at].id);
    }

private:
    struct Symbol {
        Id id;
        std::uint32_t previous;
        std::uint32_t next;
        /// With the next one.
        Merge merge = {};
    };

    void consider(std::uint32_t at) {
        Symbol& symbol = symbols_[at];
        const Merge* merge = symbol.next == none ? nullptr : merges_.find(pair_of(symbol.id, symbols_[symbol.next].id));
        symbol.merge = merge != nullptr ? *merge : Merge{};
        if (merge == nullptr) return;
        if (!by_rank_.empty() && merge->rank >= next_rank_) return by_rank_[merge->rank].push_back(at);
        heap_.push_back(pair_of(merge->rank, at));
        std::ranges::push_heap(heap_, std::greater());
    }

    void drain() {
        while (!heap_.empty()) {
            std::ranges::pop_heap(heap_, std::greater());
            const std::uint64_t candidate = heap_.back();
            heap_.pop_back();
            const auto at = static_cast<std::uint32_t>(candidate);
            Symbol& symbol = symbols_[at];
            if (symbol.merge.rank != candidate >> 32) continue;
            symbols_[symbol.next].merge = {};
            symbol.id = symbol.merge.id;
            symbol.next = symbols_[symbol.next].next;
            if (symbol.next != none) symbols_[symbol.next].previous = at;
            if (symbol.previous != none) consider(symbol.previous);
            consider(at);
        }
    }

    const Merges& merges_;
    std::vector<Symbol> symbols_;
    std::vector<std::vector<std::uint32_t>> by_rank_;
    std::size_t next_rank_ = 0;
    std::vector<std::uint64_t> heap_;
};

/// A merge is a pair of tokens, or in older files both in one string.
std::pair<std::string, std::string> parts_of(const Json& merge) {
    if (!merge.is_string()) return {merge.at(0), merge.at(1)};
    const auto& line = merge.get_ref<const std::string&>();
    if (std::ranges::count(line, ' ') != 1) fail("a merge must be two tokens");
    return {line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1)};
}

std::string affix_of(const Json& json, const char* key) {
    return member_or_null(json, key).is_null() ? "" : replacement_of(json, key);
}

class Bpe : public Model {
public:
    explicit Bpe(const Json& json)
        : prefix_(affix_of(json, "continuing_subword_prefix")),
          suffix_(affix_of(json, "end_of_word_suffix")),
          drops_unknown_(member_or_null(json, "unk_token").is_null()),
          fuses_unknown_(member_or_null(json, "fuse_unk") == true),
          prefers_whole_words_(member_or_null(json, "ignore_merges") == true) {
        if (const Json& dropout = member_or_null(json, "dropout"); !dropout.is_null() && dropout != 0)
            fail("Tenon lacks BPE's dropout");
        read_vocabulary(json);
        bytes_ = ByteTokens(json, vocabulary);
        for (const auto& [token, id] : vocabulary.ids()) {
            std::size_t at = 0;
            if (!token.empty() && token.size() == character_size(token[0]))
                characters_.set(next_character(token, at), id);
        }
        for (const Json& merge : json.at("merges")) add_merge(merge);
    }

    void encode(std::string_view word, TokenIds& ids) const override {
        if (prefers_whole_words_ && word.size() <= max_token_bytes) {
            if (const std::optional<Id> id = vocabulary.find(std::string(word))) return ids.push_back(*id);
        }
        const std::size_t first = ids.size();
        append_characters(word, ids);
        if (ids.size() - first < 2) return;
        Merging merging(merges_, rank_count_, std::span(ids).subspan(first));
        ids.resize(first);
        merging.run(ids);
    }

    bool allows_cuts_before(const std::string& mark) const override {
        if (!prefix_.empty() || !suffix_.empty() || prefers_whole_words_ || !vocabulary.find(mark)) return false;
        return std::ranges::all_of(vocabulary.ids(), [&](const auto& entry) {
            std::string_view token = entry.first;
            while (token.starts_with(mark)) token.remove_prefix(mark.size());
            return token.find(mark) == std::string_view::npos;
        });
    }

private:
    void add_merge(const Json& merge) {
        const auto [left, right] = parts_of(merge);
        const auto id_for = [&](const std::string& token) {
            const std::optional<Id> id = vocabulary.find(token);
            if (!id) fail("merge ", rank_count_, " needs a token that is not in the vocabulary");
            return *id;
        };
        const Id joined = id_for(left + right.substr(std::min(prefix_.size(), right.size())));
        merges_.set(pair_of(id_for(left), id_for(right)), {rank_count_, joined});
        ++rank_count_;
    }

    void append_characters(std::string_view word, TokenIds& ids) const {
        constexpr Id absent = -1;
        bool owes_unknown = false;
        for (std::size_t at = 0; at < word.size();) {
            const std::size_t begin = at;
            const Id* plain = characters_.find(next_character(word, at));
            Id id = plain != nullptr ? *plain : absent;
            std::string_view token = word.substr(begin, at - begin);
            std::string affixed;
            if (!prefix_.empty() || !suffix_.empty()) {
                token = affixed = text_of(begin > 0 ? prefix_ : "", token, at == word.size() ? suffix_ : "");
                id = vocabulary.find(affixed).value_or(absent);
            }
            if (id == absent && (bytes_.append(token, ids) || drops_unknown_)) continue;
            if (owes_unknown && (id != absent || !fuses_unknown_)) ids.push_back(require_unknown());
            if (id != absent) ids.push_back(id);
            owes_unknown = id == absent;
        }
        if (owes_unknown) ids.push_back(require_unknown());
    }

    std::string prefix_;
    std::string suffix_;
    bool drops_unknown_;
    bool fuses_unknown_;
    bool prefers_whole_words_;
    ByteTokens bytes_;
    FlatMap<std::uint32_t, Id> characters_;
    Merges merges_;
    std::uint32_t rank_count_ = 0;
};

}  // namespace

std::unique_ptr<Model> bpe_model(const Json& json) {
    return std::make_unique<Bpe>(json);
}

}  // namespace tenon::text
