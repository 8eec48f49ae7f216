// Tokens and their ids.
#pragma once

#include <tenon/text/tokenizer.hpp>

#include <array>
#include <unordered_map>

#include "../json_file.hpp"

namespace tenon::text {

using Id = std::int32_t;

/// A bound on the work at each place of a text.
constexpr std::size_t max_token_bytes = 1024;

/// Refuses what is no whole number within the limit.
Id id_of(const Json& number);

class Vocabulary {
public:
    Vocabulary() = default;
    Vocabulary(const Vocabulary&) = delete;
    Vocabulary& operator=(const Vocabulary&) = delete;

    void add(const std::string& token, Id id);

    std::optional<Id> find(const std::string& token) const;
    /// Null if no token has it.
    const std::string* token(std::int64_t id) const;

    const std::unordered_map<std::string, Id>& ids() const { return ids_; }
    /// One more than the largest id.
    Id end() const { return end_; }

private:
    std::unordered_map<std::string, Id> ids_;
    std::unordered_map<std::int64_t, const std::string*> tokens_;
    Id end_ = 0;
};

/// The tokens such as "<0x0A>", which spell what has no token of its own.
class ByteTokens {
public:
    ByteTokens() = default;
    /// There are none unless the model has `byte_fallback`.
    ByteTokens(const Json& model, const Vocabulary& vocabulary);

    /// Appends nothing, and returns false, unless each byte has a token.
    bool append(std::string_view bytes, TokenIds& ids) const;

private:
    std::array<std::optional<Id>, 256> ids_;
};

}  // namespace tenon::text
