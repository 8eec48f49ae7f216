#include "vocabulary.hpp"

namespace tenon::text {

Id id_of(const Json& number) {
    constexpr std::uint64_t max_id = (1 << 24) - 1;
    if (!number.is_number_unsigned() || number.get<std::uint64_t>() > max_id)
        fail("an id must be a whole number from 0 to ", max_id);
    return number;
}

void Vocabulary::add(const std::string& token, Id id) {
    if (token.size() > max_token_bytes) fail("the token ", id, " has more than ", max_token_bytes, " bytes");
    tokens_[id] = &ids_.insert_or_assign(token, id).first->first;
    end_ = std::max(end_, id + 1);
}

std::optional<Id> Vocabulary::find(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

const std::string* Vocabulary::token(std::int64_t id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? nullptr : found->second;
}

ByteTokens::ByteTokens(const Json& model, const Vocabulary& vocabulary) {
    if (member_or_null(model, "byte_fallback") != true) return;
    constexpr const char* digits = "0123456789ABCDEF";
    for (std::size_t byte = 0; byte < ids_.size(); ++byte)
        ids_[byte] = vocabulary.find({'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>'});
}

bool ByteTokens::append(std::string_view bytes, TokenIds& ids) const {
    if (!std::ranges::all_of(bytes, [&](unsigned char byte) { return ids_[byte].has_value(); })) return false;
    for (const unsigned char byte : bytes) ids.push_back(ids_[byte].value_or(0));
    return true;
}

}  // namespace tenon::text
