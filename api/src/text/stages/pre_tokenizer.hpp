// The second stage, which cuts the text into words.
#pragma once

#include <functional>

#include "../json_file.hpp"

namespace tenon::text {

/// A part of a text, which is never empty.
struct Piece {
    std::string_view text;
    /// Whether the whole text starts with it.
    bool is_first;

    Piece part(std::size_t begin, std::size_t end) const {
        return {text.substr(begin, end - begin), is_first && begin == 0};
    }
};

using Emit = std::function<void(const Piece&)>;

class PreTokenizer {
public:
    explicit PreTokenizer(const Json& json);

    /// Adds a last step, which cuts before each run of `mark`.
    void cut_before(std::string mark);

    void operator()(const Piece& piece, const Emit& emit) const { run(0, piece, emit); }

    /// Whether the words are bytes that have yet to go through `spell_bytes`, which a word in the cache is spared.
    bool leaves_bytes() const { return leaves_bytes_; }

private:
    void run(std::size_t step, const Piece& piece, const Emit& emit) const;

    std::vector<std::function<void(const Piece&, const Emit&)>> steps_;
    bool leaves_bytes_ = false;
};

}  // namespace tenon::text
