#include "sample.hpp"

#include "numbers.hpp"

namespace tenon::internal::csv {
namespace {

/// Room for two of the widest lines.
constexpr std::size_t sampled_cells = 1 << 23;

/// Such as "5 kg", "<0.1", "€5" or a spreadsheet's "#DIV/0!", none of which names a column.
bool is_near_number(std::string_view cell) {
    if (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'))) return true;
    for (const std::string_view sign : {"€", "£", "¥"}) remove_start(cell, sign);
    const std::size_t digit = cell.find_first_of("0123456789");
    return digit != cell.npos && digit == cell.find_first_not_of("+-.,($\"<>~ ");
}

void classify(Line& line, char separator, const std::set<std::size_t>& text_columns) {
    while (line.cells[line.indent].empty()) ++line.indent;
    for (std::size_t at = line.indent; at < line.width; ++at) {
        const std::string_view cell = line.cells[at];
        if (is_missing(cell)) continue;
        const bool is_numeric = is_number(cell, separator);
        const bool is_near = is_numeric || is_near_number(cell);
        if (at == line.indent) line.starts_with_word = !is_near;
        if (text_columns.contains(at)) continue;
        ++(is_numeric ? line.numbers : line.texts);
        line.near_numbers += is_near ? 1 : 0;
    }
}

}  // namespace

std::set<std::size_t> text_places(const data::CsvOptions& options) {
    std::set<std::size_t> places;
    for (const auto* columns : {&options.skip_columns, &options.class_columns}) {
        for (const data::CsvColumn& column : *columns) {
            if (const auto* place = std::get_if<std::int64_t>(&column)) places.insert(*place);
        }
    }
    return places;
}

Lines sample(RecordReader reader, char separator, const data::CsvOptions& options) {
    const std::set<std::size_t> text_columns = text_places(options);
    Lines lines;
    std::size_t count = 0;
    std::size_t cell_count = 0;
    bool follows_blank = false;
    for (Record record; count < sampled_records && cell_count < sampled_cells && reader.next(record);) {
        if (record.width > 0) {
            if (record.is_comment && !lines.empty() && lines.back().is_comment) lines.pop_back();
            classify(lines.emplace_back(Line{record, reader, follows_blank}), separator, text_columns);
            count += record.is_comment ? 0 : 1;
            cell_count += record.is_comment ? 0 : record.cells.size();
        }
        follows_blank = record.width == 0;
    }
    return lines;
}

char find_separator(std::string_view text, const data::CsvOptions& options) {
    const char for_one_column = options.decimal == ',' ? ';' : ',';
    const auto names_a_class_column = [&](std::string_view cell) {
        return std::ranges::any_of(options.class_columns, [&](const data::CsvColumn& column) {
            const auto* name = std::get_if<std::string>(&column);
            return name != nullptr && *name == text_in(cell);
        });
    };
    char best = ',';
    int best_score = 0;
    for (const char separator : {'\t', ';', '|', ',', ' '}) {
        int score = 0;
        for (const Line& line : sample({text, separator, 1, options.comments != false}, separator, options)) {
            if (line.is_comment || (line.cells.size() == 1 && separator != for_one_column)) continue;
            score += (line.numbers > 0 ? 1 : 0) + (line.is_row() ? 1 : 0);
            // A table of text alone has only its names to go by.
            score += std::ranges::any_of(line.cells, names_a_class_column) ? 1 : 0;
        }
        if (score <= best_score) continue;
        best = separator;
        best_score = score;
    }
    return best;
}

}  // namespace tenon::internal::csv
