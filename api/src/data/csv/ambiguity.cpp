#include "ambiguity.hpp"

#include <algorithm>
#include <cmath>

#include "numbers.hpp"

namespace tenon::internal::csv {
namespace {

std::string quote(const Record& record) {
    return text_of("line ", record.line, ": '", record.text.substr(0, 40), record.text.size() > 40 ? "...'" : "'");
}

/// As pandas names the columns of an array, after the empty name of its index if that is there.
bool counts_from_zero(const Line& line) {
    for (std::size_t at = line.indent; at < line.width; ++at) {
        if (line.cells[at] != std::to_string(at - line.indent)) return false;
    }
    return true;
}

std::vector<double> numbers_in(const Line& line, char separator, const std::set<std::size_t>& text_columns) {
    std::vector<double> numbers;
    for (std::size_t at = 0; at < line.width; ++at) {
        std::optional<Scalar> number = parse_number(line.cells[at], '.', separator);
        if (!number) number = parse_number(line.cells[at], ',', separator);
        if (number && !text_columns.contains(at)) numbers.push_back(number->as<double>());
    }
    return numbers;
}

/// Whether numbers are too orderly for chance, like years or wavelengths. The fewer they are, the more it takes.
bool is_scale(const std::vector<double>& numbers) {
    if (numbers.size() < 2) return false;
    const double step = numbers[1] - numbers[0];
    if (numbers.size() == 2) return std::abs(step) == 1 && numbers[0] >= 1900 && numbers[0] <= 2100;
    for (std::size_t at = 1; at < numbers.size(); ++at) {
        const double ratio = (numbers[at] - numbers[at - 1]) / step;
        if (!(numbers.size() >= 8 ? ratio > 0 : std::abs(ratio - 1) < 1e-6)) return false;
    }
    return true;
}

bool may_be_one_number(const Record& row) {
    if (row.cells.size() != 2 || row.width != 2) return false;
    return row.cells[1].find_first_not_of("0123456789eE+-") == std::string_view::npos &&
           parse_number(row.text.substr(row.text.find_first_not_of(" \t")), ',', ';');
}

}  // namespace

void reject_row_among_titles(std::span<const Line> titles, std::size_t width, bool has_header) {
    for (const Line& line : titles) {
        // Above a header, one number in a line of another width is a note such as "Rows,150".
        if (line.is_comment || line.numbers == 0 || (has_header && line.numbers == 1 && line.width != width)) continue;
        fail(quote(line), " lies above the table, but may be a row of data; set skip_lines = ", titles.back().line,
             " to pass over the lines up to there");
    }
}

void reject_header_of_numbers(std::span<const Line> lines, char separator, const data::CsvOptions& options) {
    if (lines.size() < 2 || !lines[0].is_row()) return;
    const std::set<std::size_t> text_columns = text_places(options);
    const auto holds_scale = [&](const Line& line) { return is_scale(numbers_in(line, separator, text_columns)); };
    if (counts_from_zero(lines[0]) || (holds_scale(lines[0]) && std::ranges::none_of(lines.subspan(1), holds_scale)))
        fail(quote(lines[0]), " may be a row, or name the columns; set header to false or true");
}

void reject_decimal_pairs(RecordReader rows) {
    std::string first;
    std::set<std::size_t> lengths;
    bool has_spare_zero = false;
    for (Record row; rows.next(row);) {
        if (row.is_comment || row.width == 0) continue;
        if (row.cells.size() == 1 && is_number(row.cells[0], ',')) continue;  // a whole number among the others
        if (!may_be_one_number(row)) return;
        if (first.empty()) first = quote(row);
        // Decimals are all of one length, or else end in no spare zero.
        lengths.insert(row.cells[1].size());
        has_spare_zero = has_spare_zero || (row.cells[1].size() > 1 && row.cells[1].ends_with('0'));
        if (has_spare_zero && lengths.size() > 1) return;
    }
    if (first.empty()) return;
    fail(first, " may be one number or two, and so may every row; set decimal = ',' for one, or separator = ',' ",
         "for two");
}

}  // namespace tenon::internal::csv
