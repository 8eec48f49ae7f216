// The first records of CSV text, with what their cells hold.
#pragma once

#include <tenon/data/csv.hpp>

#include <set>

#include "records.hpp"

namespace tenon::internal::csv {

inline constexpr std::size_t sampled_records = 100;

/// A record that is not empty. Its counts leave out the columns that the options say hold text.
struct Line : Record {
    /// Positioned after it.
    RecordReader after;
    /// Whether an empty record lies right above it.
    bool follows_blank = false;
    /// The empty cells at its start.
    std::size_t indent = 0;
    std::size_t numbers = 0;
    std::size_t texts = 0;
    /// Cells that start with a digit or the like, be they numbers or not.
    std::size_t near_numbers = 0;
    bool starts_with_word = false;

    bool is_row() const { return texts == 0; }
    bool is_header() const { return numbers == 0 && texts > near_numbers; }
};

using Lines = std::vector<Line>;

/// The skipped columns and those of classes, as far as the options give them by their place.
std::set<std::size_t> text_places(const data::CsvOptions& options);

/// Of a run of comments, it has only the last, which may be the header.
Lines sample(RecordReader reader, char separator, const data::CsvOptions& options);

/// The one that makes the most lines into numbers.
char find_separator(std::string_view text, const data::CsvOptions& options);

}  // namespace tenon::internal::csv
