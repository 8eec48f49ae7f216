// Telling a table's rows from the comments and blank lines among them.
#pragma once

#include "layout.hpp"

namespace tenon::internal::csv {

/// One pass through the rows. The layout and the options must outlive it.
class RowReader {
public:
    RowReader(const TableLayout& layout, const data::CsvOptions& options)
        : layout_(layout), options_(options), records_(layout.rows) {}

    /// False at the end. Throws at a comment that may be a row.
    bool next(Record& row);

private:
    bool is_row_of_missing_values(const Record& empty);
    bool has_more_values(std::int64_t line);
    bool may_be_row(const Record& comment) const;

    const TableLayout& layout_;
    const data::CsvOptions& options_;
    RecordReader records_;
    bool follows_comment_ = false;
    /// The line that looking ahead has found a value in, or the largest number if it has found that none is left.
    std::int64_t line_with_value_ = 0;
};

}  // namespace tenon::internal::csv
