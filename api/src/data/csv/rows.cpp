#include "rows.hpp"

#include <algorithm>

#include "numbers.hpp"

namespace tenon::internal::csv {

bool RowReader::next(Record& row) {
    while (records_.next(row)) {
        if (row.is_comment && !options_.comments && may_be_row(row)) {
            fail("line ", row.line, ": '", row.text.substr(0, 40),
                 "' may be a comment or a row; set comments to true or false");
        }
        const bool is_row = !row.is_comment && (row.width > 0 || is_row_of_missing_values(row));
        follows_comment_ = row.is_comment;
        if (is_row) return true;
    }
    return false;
}

bool RowReader::is_row_of_missing_values(const Record& empty) {
    if (options_.skip_empty_rows) return false;
    // A blank line is how a spreadsheet saves an empty cell of a single column. At the end it is an editor's doing.
    if (empty.cells.size() == 1) return layout_.stop == 1 && !follows_comment_ && has_more_values(empty.line);
    // Spreadsheets leave rows of bare separators below a table, and pandas writes a row of NaN in the same way.
    return options_.missing || has_more_values(empty.line);
}

bool RowReader::has_more_values(std::int64_t line) {
    if (line_with_value_ < line) {
        line_with_value_ = INT64_MAX;
        Record record;
        for (RecordReader ahead = records_; line_with_value_ == INT64_MAX && ahead.next(record);) {
            if (record.width > 0 && !record.is_comment) line_with_value_ = record.line;
        }
    }
    return line_with_value_ != INT64_MAX;
}

/// It has the table's width, and numbers where the table has: "# 5 Main St,3" below "address,rooms".
bool RowReader::may_be_row(const Record& comment) const {
    Record row;
    RecordReader(comment.text, layout_.separator, comment.line, false).next(row);
    if (row.cells.size() < layout_.stop || row.width > layout_.stop) return false;
    remove_start(row.cells[0], "# ");
    return std::ranges::all_of(layout_.chosen, [&](const Column& column) {
        const std::string_view cell = row.cells[column.place];
        return column.holds_classes || is_missing(cell) || is_number(cell, layout_.separator);
    });
}

}  // namespace tenon::internal::csv
