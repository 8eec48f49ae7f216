#include "records.hpp"

#include <tenon/core/error.hpp>

#include <algorithm>

namespace tenon::internal::csv {
namespace {

constexpr std::string_view empty_quotes = "\"\"";
constexpr std::size_t most_cells = 1 << 22;

bool is_space(char letter) {
    return letter == ' ' || letter == '\t';
}

std::string_view trimmed(std::string_view text) {
    while (remove_start(text, " ") || remove_start(text, "\t") || remove_start(text, no_break_space)) {
    }
    while (!text.empty() && (is_space(text.back()) || text.ends_with(no_break_space)))
        text.remove_suffix(is_space(text.back()) ? 1 : no_break_space.size());
    return text;
}

}  // namespace

std::string_view take_line(std::string_view& text) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    // Python's csv module ends lines in this way on Windows, unless it is told not to.
    if (remove_start(text, "\r\r\n")) return line;
    remove_start(text, "\r");
    remove_start(text, "\n");
    return line;
}

bool RecordReader::next(Record& record) {
    if (rest_.empty()) return false;
    record.line = line_;
    const std::string_view start = rest_;
    record.is_comment = knows_comments_ && (remove_start(rest_, "# ") || rest_ == "#" || rest_.starts_with("#\n") ||
                                            rest_.starts_with("#\r"));
    read_cells(record.cells, !record.is_comment);
    // This is how programs tell a missing value in a single column from a blank line.
    if (record.cells.size() == 1 && record.cells[0].empty() && start.starts_with(empty_quotes))
        record.cells[0] = empty_quotes;
    record.text = start.substr(0, start.size() - rest_.size());
    take_line(rest_);
    ++line_;
    record.width = record.cells.size();
    while (record.width > 0 && record.cells[record.width - 1].empty()) --record.width;
    return true;
}

bool RecordReader::ends_cell(char letter) const {
    return letter == separator_ || letter == '\n' || letter == '\r' || (separator_ == ' ' && letter == '\t');
}

void RecordReader::skip_spaces() {
    while (!rest_.empty() && is_space(rest_[0]) && (rest_[0] != '\t' || separator_ != '\t')) rest_.remove_prefix(1);
}

void RecordReader::read_cells(std::vector<std::string_view>& cells, bool allows_quotes) {
    cells.clear();
    while (true) {
        skip_spaces();
        std::optional<std::string_view> cell = allows_quotes && rest_.starts_with('"') ? read_quoted() : std::nullopt;
        if (!cell) {
            std::size_t length = 0;
            while (length < rest_.size() && !ends_cell(rest_[length])) ++length;
            cell = rest_.substr(0, length);
            rest_.remove_prefix(length);
        }
        if (cells.size() == most_cells) fail("line ", line_, " has more cells than the limit of ", most_cells);
        cells.push_back(trimmed(*cell));
        if (rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r') return;
        rest_.remove_prefix(1);
    }
}

std::optional<std::string_view> RecordReader::read_quoted() {
    std::size_t close = rest_.find('"', 1);
    while (close != std::string_view::npos && rest_.substr(close).starts_with("\"\""))
        close = rest_.find('"', close + 2);
    if (close == std::string_view::npos) return std::nullopt;
    std::size_t end = close + 1;
    while (end < rest_.size() && rest_[end] == ' ' && separator_ != ' ') ++end;
    if (end < rest_.size() && !ends_cell(rest_[end])) return std::nullopt;

    const std::string_view cell = rest_.substr(1, close - 1);
    for (std::string_view inside = rest_.substr(0, close + 1); take_line(inside), !inside.empty();) ++line_;
    rest_.remove_prefix(end);
    return cell;
}

std::string text_in(std::string_view cell) {
    std::string text;
    if (cell == empty_quotes) return text;
    for (; !cell.empty(); cell.remove_prefix(cell.starts_with(empty_quotes) ? 2 : 1)) text += cell[0];
    return text;
}

bool is_missing(std::string_view cell) {
    constexpr std::string_view words[] = {"", "-", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None"};
    return cell == empty_quotes || std::find(words, std::end(words), cell) != std::end(words);
}

}  // namespace tenon::internal::csv
