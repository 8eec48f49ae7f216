// A line is passed over only where it cannot be a row with a typing error in it: that has to be reported, not dropped.
#include "csv_layout.hpp"

#include <strings.h>

#include <map>
#include <numeric>

namespace tenon::internal::csv {
namespace {

constexpr std::size_t sampled_records = 100;

/// A record with what its cells hold.
struct Line : Record {
    /// Positioned before and after it.
    RecordReader before;
    RecordReader after;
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

void classify(Line& line, char separator) {
    while (line.cells[line.indent].empty()) ++line.indent;
    for (std::size_t at = line.indent; at < line.width; ++at) {
        const std::string_view cell = line.cells[at];
        if (is_missing(cell)) continue;
        const bool is_number = parse_number(cell, '.', separator) || parse_number(cell, ',', separator);
        const std::size_t digit = cell.find_first_of("0123456789");
        const bool is_near = is_number || (digit != cell.npos && digit == cell.find_first_not_of("+-.,($\""));
        ++(is_number ? line.numbers : line.texts);
        line.near_numbers += is_near ? 1 : 0;
        if (at == line.indent) line.starts_with_word = !is_near;
    }
}

Lines sample(RecordReader reader, char separator) {
    Lines lines;
    for (std::size_t count = 0; count < sampled_records;) {
        Line line{{}, reader, reader};
        if (!reader.next(line)) break;
        line.after = reader;
        classify(line, separator);
        // Of a run of comments, only the last can matter: it may be the header.
        if (line.is_comment && !lines.empty() && lines.back().is_comment) lines.pop_back();
        count += line.is_comment ? 0 : 1;
        lines.push_back(std::move(line));
    }
    return lines;
}

/// The one that makes the most lines into numbers.
char find_separator(std::string_view text, const data::CsvOptions& options) {
    const char for_one_column = options.decimal == ',' ? ';' : ',';
    char best = ',';
    int best_score = 0;
    for (const char separator : {'\t', ';', '|', ',', ' '}) {
        int score = 0;
        for (const Line& line : sample({text, separator, 1}, separator)) {
            if (line.is_comment || (line.cells.size() == 1 && separator != for_one_column)) continue;
            score += (line.numbers > 0 ? 1 : 0) + (line.is_row() ? 1 : 0);
        }
        if (score <= best_score) continue;
        best = separator;
        best_score = score;
    }
    return best;
}

/// The most usual width of the lines with numbers in them; of equally usual ones, the largest.
std::size_t usual_width(const Lines& lines) {
    std::map<std::size_t, int> counts;
    for (const Line& line : lines) {
        if (line.near_numbers > 0 || line.is_row()) ++counts[line.width];
    }
    if (counts.empty()) fail("it has no rows of numbers in its first ", sampled_records, " lines");
    return std::max_element(counts.rbegin(), counts.rend(), [](auto a, auto b) { return a.second < b.second; })->first;
}

/// One word above pairs such as "1,5" may be the title of two columns, or the name of one with decimal commas.
void reject_ambiguous_pair(const Line& word, const Line& row) {
    const std::string_view left = row.cells[0];
    const std::string_view right = row.cells[1];
    const bool are_joined = left.data() + left.size() + 1 == right.data();
    if (!are_joined || right.find_first_not_of("0123456789") != right.npos ||
        !parse_number(text_of(left, ",", right), ',', ';'))
        return;
    fail("line ", row.line, ", column 1: '", left, ",", right, "' under the single name in line ", word.line,
         " may be one number or two; set decimal = ',' for one, or separator = ',' for two");
}

/// How many lines at the top are titles and notes.
std::size_t count_titles(const Lines& lines, std::size_t width, char separator, const data::CsvOptions& options) {
    const auto first_row = std::find_if(lines.begin(), lines.end(), [](const Line& line) { return line.is_row(); });
    if (first_row == lines.begin() || first_row == lines.end()) return 0;
    const auto last = first_row - 1;
    const bool has_header = last->width >= width && (last->is_header() || options.header == true);
    auto line = lines.begin();
    for (; line != last && line->starts_with_word; ++line) {
        const bool is_set_apart = std::any_of(line + 1, first_row, [](const Line& each) { return each.follows_blank; });
        if (line->width >= width && !(has_header && (is_set_apart || line->width != last->width))) break;
    }
    // The line right above the numbers is rather a header that lacks a name, unless it is one cell or stands apart.
    if (line == last && last->starts_with_word && last->width < width &&
        (last->width == 1 || first_row->follows_blank)) {
        if (first_row->width == 2 && last->width == 1 && separator == ',' && !options.separator &&
            options.header != false)
            reject_ambiguous_pair(*last, *first_row);
        ++line;
    }
    return line - lines.begin();
}

std::vector<std::string> names_in(const Line& header) {
    std::vector<std::string> names;
    for (std::size_t at = 0; at < header.width; ++at) {
        std::string& name = names.emplace_back();
        for (std::string_view rest = header.cells[at]; !rest.empty();
             rest.remove_prefix(rest.starts_with("\"\"") ? 2 : 1))
            name += rest[0];
    }
    return names;
}

bool equal_but_for_case(std::string_view a, std::string_view b) {
    return a.size() == b.size() && (a.empty() || strncasecmp(a.data(), b.data(), a.size()) == 0);
}

/// The header is the first line with the most of the wanted names, or else the widest line.
TableLayout layout_by_names(const Lines& lines, char separator, const std::vector<std::string>& wanted) {
    const auto merit = [&](const Line& line) {
        const auto found = std::count_if(wanted.begin(), wanted.end(), [&](const std::string& name) {
            return std::any_of(line.cells.begin(), line.cells.end(),
                               [&](std::string_view cell) { return equal_but_for_case(cell, name); });
        });
        return std::pair(found, line.width);
    };
    const Line* header = &lines[0];
    for (const Line& line : lines) {
        if (merit(line) > merit(*header)) header = &line;
    }
    TableLayout layout{separator, header->after, names_in(*header), 0, header->width};
    for (const std::string& name : wanted) layout.chosen.push_back(find_name(layout.names, name));
    return layout;
}

TableLayout layout_by_content(const Lines& all, char separator, const data::CsvOptions& options) {
    Lines lines;
    std::copy_if(all.begin(), all.end(), std::back_inserter(lines), [](const Line& line) { return !line.is_comment; });
    const std::size_t width = usual_width(lines);
    lines.erase(lines.begin(), lines.begin() + count_titles(lines, width, separator, options));
    const Line& first = lines[0];

    const Line* header = nullptr;
    for (const Line& line : all) {
        // NumPy writes the header as a comment.
        if (line.is_comment && line.line + 1 == first.line && line.is_header() && line.width == width) header = &line;
    }
    if (first.is_header() || (header == nullptr && options.header == true)) header = &first;
    if (options.header == false) header = nullptr;

    TableLayout layout{separator, header != nullptr ? header->after : first.before, {}, first.indent, width};
    for (const Line& line : lines) {
        layout.start = std::min(layout.start, line.indent);
        if (options.missing) layout.stop = std::max(layout.stop, line.width);
    }
    if (header != nullptr) {
        layout.names = names_in(*header);
        layout.start = std::min(layout.start, header->indent);
        layout.stop = header->width;
    }
    layout.chosen.resize(layout.stop - layout.start);
    std::iota(layout.chosen.begin(), layout.chosen.end(), layout.start);
    return layout;
}

}  // namespace

TableLayout find_layout(std::string_view text, const data::CsvOptions& options) {
    if (text.ends_with('\x1A')) text.remove_suffix(1);  // the end-of-file mark of DOS
    std::int64_t line = 1;
    for (; line <= options.skip_lines && !text.empty(); ++line) take_line(text);

    std::optional<char> separator = options.separator;
    std::string_view rest = text;
    if (const std::string_view hint = take_line(rest); hint.size() == 5 && hint.starts_with("sep=")) {  // for Excel
        separator = separator.value_or(hint[4]);
        text = rest;
        ++line;
    }
    if (!separator) separator = find_separator(text, options);
    const Lines lines = sample({text, *separator, line}, *separator);
    if (lines.empty()) fail("it is empty");
    return options.columns.empty() ? layout_by_content(lines, *separator, options)
                                   : layout_by_names(lines, *separator, options.columns);
}

std::size_t find_name(const std::vector<std::string>& names, std::string_view name) {
    const bool is_exact = std::find(names.begin(), names.end(), name) != names.end();
    const auto matches = [&](const std::string& each) {
        return is_exact ? each == name : equal_but_for_case(each, name);
    };
    const auto count = std::count_if(names.begin(), names.end(), matches);
    if (count == 1) return std::find_if(names.begin(), names.end(), matches) - names.begin();
    if (count > 1) fail(count, " columns are called '", name, "'");
    std::string known;
    for (std::size_t at = 0; at < names.size() && known.size() < 200; ++at)
        known += text_of(at > 0 ? ", '" : "'", names[at].substr(0, 40), "'");
    fail("no column is called '", name, "'; ", names.empty() ? "there is no header" : "the header starts " + known);
}

}  // namespace tenon::internal::csv
