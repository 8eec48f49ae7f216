#include "column_names.hpp"

#include <tenon/core/error.hpp>

#include <algorithm>

#include "data/files/letter_case.hpp"

namespace tenon::internal::csv {

ColumnNames::ColumnNames(const std::vector<std::string>& names) : names_(names) {
    for (std::size_t at = 0; at < names.size(); ++at) {
        for (Matches* matches : {&exact_[names[at]], &folded_[folded(names[at])]}) *matches = {matches->count + 1, at};
    }
}

std::size_t ColumnNames::find(std::string_view name) const {
    Matches matches;
    if (const auto exact = exact_.find(name); exact != exact_.end()) {
        matches = exact->second;
    } else if (const auto alike = folded_.find(folded(name)); alike != folded_.end()) {
        matches = alike->second;
    }
    if (matches.count == 1) return matches.place;
    if (matches.count > 1) fail(matches.count, " columns are called '", name, "'");

    std::string known;
    for (std::size_t at = 0; at < names_.size() && known.size() < 200; ++at)
        known += text_of(at > 0 ? ", '" : "'", names_[at].substr(0, 40), "'");
    const bool is_ascii = std::ranges::none_of(known, [](char letter) { return (letter & 0x80) != 0; });
    fail("no column is called '", name, "'; ", names_.empty() ? "there is no header" : "the header starts " + known,
         is_ascii ? "" : ". If those letters are wrong, set encoding");
}

}  // namespace tenon::internal::csv
