// The ids of short words that were met lately. Most of a text is such words.
#pragma once

#include <tenon/text/tokenizer.hpp>

#include <algorithm>
#include <array>

namespace tenon::text {

/// A word has one place, which is one cache line, and takes it from any other word.
class WordCache {
public:
    struct alignas(64) Entry {
        std::array<char, 26> word;
        std::uint8_t size = 0;
        std::uint8_t count = 0;
        std::array<std::int32_t, 9> ids;

        bool holds(std::string_view other) const { return std::string_view(word.data(), size) == other; }

        void store(std::string_view other, std::span<const std::int64_t> other_ids) {
            if (other.size() > word.size() || other_ids.size() > ids.size()) return;
            size = other.copy(word.data(), word.size());
            count = other_ids.size();
            std::ranges::copy(other_ids, ids.begin());
        }
    };

    Entry& place_of(std::string_view word) { return entries_[std::hash<std::string_view>()(word) % entry_count]; }

private:
    static constexpr std::size_t entry_count = 1 << 15;

    std::vector<Entry> entries_ = std::vector<Entry>(entry_count);
};

}  // namespace tenon::text
