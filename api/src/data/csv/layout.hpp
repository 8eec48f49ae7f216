// Working out where the table lies in CSV text, from its first records.
#pragma once

#include <tenon/data/csv.hpp>

#include "records.hpp"

namespace tenon::internal::csv {

/// A column that is read.
struct Column {
    std::size_t place;
    bool holds_classes = false;
};

struct TableLayout {
    char separator;
    /// After the titles and the header.
    RecordReader rows;
    /// The header's cells, or none.
    std::vector<std::string> names = {};
    /// A row's cells from `start` up to `stop` belong to the table. Any others must be empty.
    std::size_t start = 0;
    std::size_t stop = 0;
    std::vector<Column> chosen = {};
};

TableLayout find_layout(std::string_view text, const data::CsvOptions& options);

/// The columns that the options give by name.
std::vector<std::string> mentioned_names(const data::CsvOptions& options);

}  // namespace tenon::internal::csv
