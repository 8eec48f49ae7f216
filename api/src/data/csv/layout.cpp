// A line is passed over only where it cannot be a row with a typing error in it: that has to be reported, not dropped.
#include "layout.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "ambiguity.hpp"
#include "column_names.hpp"
#include "data/files/letter_case.hpp"

namespace tenon::internal::csv {
namespace {

/// The most usual width of the lines with numbers in them; of equally usual ones, the largest.
std::size_t usual_width(const Lines& lines) {
    std::map<std::size_t, int> counts;
    for (const Line& line : lines) {
        if (line.near_numbers > 0 || line.is_row()) ++counts[line.width];
    }
    if (counts.empty()) {
        fail("it has no rows of numbers in its first ", sampled_records,
             " lines; list columns of text in class_columns, or set skip_lines");
    }
    return std::max_element(counts.rbegin(), counts.rend(), [](auto a, auto b) { return a.second < b.second; })->first;
}

/// How many lines at the top are titles and notes.
std::size_t count_titles(const Lines& lines, std::size_t width, const data::CsvOptions& options) {
    // A title that lies in a column of text is no row for that.
    const auto first_row = std::ranges::find_if(lines, [&](const Line& line) {
        return line.is_row() && (line.cells.size() > 1 || width == 1 || !line.starts_with_word);
    });
    if (first_row == lines.begin() || first_row == lines.end()) return 0;
    const auto last = first_row - 1;
    const bool has_header = last->width >= width && (last->is_header() || options.header == true);
    auto line = lines.begin();
    for (; line != last && line->starts_with_word; ++line) {
        const bool is_set_apart = std::any_of(line + 1, first_row, [](const Line& each) { return each.follows_blank; });
        if (line->width >= width && !(has_header && (is_set_apart || line->width != last->width))) break;
    }
    // The line right above the numbers is rather a header that lacks a name, unless it is one cell or stands apart.
    if (line == last && last->starts_with_word && last->width < width && (last->width == 1 || first_row->follows_blank))
        ++line;
    reject_row_among_titles({lines.begin(), line}, width, has_header);
    return line - lines.begin();
}

std::vector<std::string> names_in(const Line& header) {
    std::vector<std::string> names;
    for (std::size_t at = 0; at < header.width; ++at) names.push_back(text_in(header.cells[at]));
    return names;
}

/// Passes over the empty records that set a title apart from the table.
RecordReader after_title(const Line& title) {
    RecordReader rows = title.after;
    Record record;
    for (RecordReader ahead = rows; ahead.next(record) && record.width == 0;) rows = ahead;
    return rows;
}

/// The header is the first line with the most of the wanted names, or else the widest line.
TableLayout layout_by_names(const Lines& lines, char separator, const std::vector<std::string>& names) {
    std::unordered_set<std::string> wanted;
    for (const std::string& name : names) wanted.insert(folded(name));
    std::vector<std::pair<std::size_t, std::size_t>> merits;
    for (const Line& line : lines) {
        std::unordered_set<std::string> found;
        for (const std::string_view cell : line.cells) {
            if (std::string name = folded(text_in(cell)); wanted.contains(name)) found.insert(std::move(name));
        }
        merits.emplace_back(found.size(), line.width);
    }
    const auto best = std::ranges::max_element(merits);
    const auto header = lines.begin() + (best - merits.begin());
    if (best->first > 0) reject_row_among_titles({lines.begin(), header}, header->width, true);
    TableLayout layout{separator, header->after, names_in(*header), header->indent, header->width};
    for (const Line& line : std::span(header, lines.end())) {
        if (!line.is_comment) layout.start = std::min(layout.start, line.indent);
    }
    return layout;
}

/// Null if there is none. `all` has the comments too.
const Line* find_header(const Lines& all, const Line& first, std::size_t width, const data::CsvOptions& options) {
    if (options.header == false) return nullptr;
    if (first.is_header()) return &first;
    for (const Line& line : all) {
        // NumPy writes the header as a comment.
        if (line.is_comment && line.line + 1 == first.line && line.width == width &&
            (line.is_header() || (options.header == true && line.numbers > 0 && first.is_row())))
            return &line;
    }
    return options.header == true ? &first : nullptr;
}

TableLayout layout_by_content(const Lines& all, RecordReader top, char separator, const data::CsvOptions& options) {
    Lines sampled;
    std::ranges::copy_if(all, std::back_inserter(sampled), [](const Line& line) { return !line.is_comment; });
    const std::size_t width = usual_width(sampled);
    const std::size_t title_count = count_titles(sampled, width, options);
    const std::span<const Line> lines = std::span(sampled).subspan(title_count);
    const Line* header = find_header(all, lines[0], width, options);

    TableLayout layout{separator, title_count > 0 ? after_title(sampled[title_count - 1]) : top, {}, width, width};
    for (const Line& line : lines) {
        layout.start = std::min(layout.start, line.indent);
        if (options.missing) layout.stop = std::max(layout.stop, line.width);
    }
    // With `header = true`, what seems a title may be the name of a single column.
    const bool may_be_one_column = separator == ',' && width == 2 && (header == nullptr || title_count > 0);
    if (may_be_one_column && !options.separator && options.decimal != '.' && text_places(options).empty())
        reject_decimal_pairs(layout.rows);
    if (header != nullptr) {
        layout.rows = header->after;
        layout.names = names_in(*header);
        layout.start = std::min(layout.start, header->indent);
        layout.stop = header->width;
        return layout;
    }
    if (!options.header) reject_header_of_numbers(lines, separator, options);
    return layout;
}

std::vector<bool> marked(const std::vector<data::CsvColumn>& columns, const ColumnNames& names, std::size_t count) {
    std::vector<bool> marks(count);
    for (const data::CsvColumn& column : columns) {
        const auto* name = std::get_if<std::string>(&column);
        const std::size_t place = name != nullptr ? names.find(*name) : std::get<std::int64_t>(column);
        if (place >= count) fail("there is no column ", place, ": the options count its ", count, " columns from 0");
        marks[place] = true;
    }
    return marks;
}

std::vector<Column> choose_columns(const TableLayout& layout, const data::CsvOptions& options) {
    const ColumnNames names(layout.names);
    const std::vector<bool> is_skipped = marked(options.skip_columns, names, layout.stop);
    const std::vector<bool> holds_classes = marked(options.class_columns, names, layout.stop);
    std::vector<Column> chosen;
    std::vector<bool> is_read(layout.stop);
    const auto choose = [&](std::size_t place) {
        is_read[place] = !is_skipped[place];
        if (is_read[place]) chosen.push_back({place, holds_classes[place]});
    };
    for (const std::string& name : options.columns) choose(names.find(name));
    for (std::size_t place = layout.start; place < layout.stop && options.columns.empty(); ++place) choose(place);
    for (std::size_t place = 0; place < layout.stop; ++place) {
        if (holds_classes[place] && !is_read[place]) fail("class_columns has column ", place, ", which is not read");
    }
    if (chosen.empty()) fail("skip_columns leaves no column to read");
    return chosen;
}

}  // namespace

std::vector<std::string> mentioned_names(const data::CsvOptions& options) {
    std::vector<std::string> names = options.columns;
    for (const auto* columns : {&options.skip_columns, &options.class_columns}) {
        for (const data::CsvColumn& column : *columns) {
            if (const auto* name = std::get_if<std::string>(&column)) names.push_back(*name);
        }
    }
    return names;
}

TableLayout find_layout(std::string_view text, const data::CsvOptions& given) {
    data::CsvOptions options = given;
    if (text.ends_with('\x1A')) text.remove_suffix(1);  // the end-of-file mark of DOS
    std::int64_t line = 1;
    for (; line <= options.skip_lines && !text.empty(); ++line) take_line(text);

    std::string_view rest = text;
    if (const std::string_view hint = take_line(rest); hint.size() == 5 && hint.starts_with("sep=")) {  // for Excel
        options.separator = options.separator.value_or(hint[4]);
        text = rest;
        ++line;
    }
    const char separator = options.separator ? *options.separator : find_separator(text, options);
    const RecordReader top(text, separator, line, options.comments != false);
    const Lines lines = sample(top, separator, options);
    if (lines.empty()) fail("it is empty");

    const std::vector<std::string> names = mentioned_names(options);
    TableLayout layout =
        names.empty() ? layout_by_content(lines, top, separator, options) : layout_by_names(lines, separator, names);
    if (!options.columns.empty()) layout.start = 0;  // what is not chosen may hold anything
    layout.chosen = choose_columns(layout, options);
    if (layout.names.empty() && !options.header && std::ranges::all_of(layout.chosen, &Column::holds_classes))
        fail("only columns of text are read, so its first line may be a row or name them; set header to false or true");
    return layout;
}

}  // namespace tenon::internal::csv
