// The syntax of CSV text: its records and their cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenon::internal::csv {

inline constexpr std::string_view no_break_space = "\xC2\xA0";

/// One line, or several if a quoted cell spans them.
struct Record {
    /// Counted from 1.
    std::int64_t line = 0;
    /// As it is in the file, without the line's end.
    std::string_view text;
    /// Without their quotes, and the spaces at their ends. A blank line has one.
    std::vector<std::string_view> cells;
    /// The cells up to the last that is not empty.
    std::size_t width = 0;
    /// Whether it started with "# ", which is not part of the first cell.
    bool is_comment = false;
};

/// Cuts text into records. A stray quote is taken as a plain letter.
class RecordReader {
public:
    RecordReader(std::string_view text, char separator, std::int64_t line, bool knows_comments)
        : rest_(text), separator_(separator), line_(line), knows_comments_(knows_comments) {}

    /// False at the end.
    bool next(Record& record);

private:
    void read_cells(std::vector<std::string_view>& cells, bool allows_quotes);
    std::optional<std::string_view> read_quoted();
    void skip_spaces();
    bool ends_cell(char letter) const;

    std::string_view rest_;
    char separator_;
    std::int64_t line_;
    bool knows_comments_;
};

/// Removes `start` from `text`, if it starts with that.
inline bool remove_start(std::string_view& text, std::string_view start) {
    if (!text.starts_with(start)) return false;
    text.remove_prefix(start.size());
    return true;
}

/// Removes the first line from `text`, and returns it without its end.
std::string_view take_line(std::string_view& text);

/// A cell's text, with doubled quotes made single.
std::string text_in(std::string_view cell);

/// Whether a cell is empty, or one of the usual words for that.
bool is_missing(std::string_view cell);

}  // namespace tenon::internal::csv
