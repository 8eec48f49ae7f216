#include <tenon/data/csv.hpp>
#include <tenon/ops/create.hpp>

#include <cmath>
#include <map>

#include "column_names.hpp"
#include "data/files/input_file.hpp"
#include "encoding.hpp"
#include "numbers.hpp"
#include "rows.hpp"

namespace tenon::data {
namespace {

using namespace internal::csv;

constexpr std::size_t largest_file = std::size_t{4} << 30;

void check_options(const CsvOptions& options) {
    if (options.decimal && options.decimal != '.' && options.decimal != ',') fail("decimal must be '.' or ','");
    if (options.separator == '"' || options.separator == '\n' || options.separator == '\r')
        fail("a quote or a line end cannot be the separator");
    if (options.skip_lines < 0) fail("skip_lines is ", options.skip_lines);
    if (options.header == false && !mentioned_names(options).empty())
        fail("columns are chosen by name, which needs a header; skip_columns and class_columns also take places");
    for (const auto* columns : {&options.skip_columns, &options.class_columns}) {
        for (const CsvColumn& column : *columns) {
            const auto* place = std::get_if<std::int64_t>(&column);
            if (place != nullptr && *place < 0) fail("there is no column ", *place, ": places count from 0");
        }
    }
    if (options.missing && !is_in_range(*options.missing, options.dtype))
        fail("missing is ", *options.missing, ", which ", options.dtype, " cannot hold");
}

class TableReader {
public:
    TableReader(std::string_view text, const CsvOptions& options)
        : options_(options), layout_(find_layout(text, options)) {}

    Table read() {
        const std::int64_t row_count = survey();
        Table table;
        table.classes = number_classes();
        table.values = empty({row_count, layout_.chosen.size()}, {.dtype = options_.dtype, .device = Device::cpu()});
        for (const Column& column : layout_.chosen) {
            if (!layout_.names.empty()) table.names.push_back(layout_.names[column.place]);
        }
        void* elements = table.values.array().own_address();
        std::int64_t at = 0;
        for (RowReader rows(layout_, options_); rows.next(row_);) {
            for (const Column& column : layout_.chosen) {
                const Scalar number = column.holds_classes ? class_in(column.place) : number_in(column.place);
                number.dtype() == DType::f64 ? store_element(options_.dtype, elements, at++, number.as<double>())
                                             : store_element(options_.dtype, elements, at++, number.as<std::int64_t>());
            }
        }
        return table;
    }

private:
    std::string place(std::size_t column) const {
        const bool has_name = column < layout_.names.size() && !layout_.names[column].empty();
        return text_of("line ", row_.line, ", column ", column + 1,
                       has_name ? text_of(" (", layout_.names[column].substr(0, 40), "): ") : ": ");
    }

    std::string quote(std::size_t column) const {
        return text_of(place(column), "'", row_.cells[column].substr(0, 40), "'");
    }

    /// Checks the shape of every row, before memory is taken for them. Settles the decimal mark, and finds the classes.
    std::int64_t survey() {
        decimal_ = options_.decimal;
        std::int64_t row_count = 0;
        for (RowReader rows(layout_, options_); rows.next(row_); ++row_count) {
            if (row_count == 0) first_line_ = row_.line;
            if (row_.width == 0) check_empty_row();
            check_width();
            if (decimal_ && options_.class_columns.empty()) continue;
            for (const auto& [column, holds_classes] : layout_.chosen) {
                if (holds_classes && options_.classes.empty()) class_numbers_[column][text_in(row_.cells[column])];
                if (!holds_classes && !decimal_) look_for_decimal(column);
            }
        }
        if (row_count == 0) fail("it has no rows of numbers");
        if (!decimal_ && !ambiguous_cell_.empty())
            fail(ambiguous_cell_, " may have decimals or be grouped in thousands; set decimal to '.' or ','");
        return row_count;
    }

    void check_empty_row() const {
        if (options_.missing && row_.cells.size() >= layout_.stop) return;
        fail("line ", row_.line, ": the row is empty; set ",
             options_.missing ? "" : "missing to give its cells a value, or ", "skip_empty_rows to pass over it");
    }

    void check_width() const {
        const auto reject = [&](std::size_t column, std::size_t count) {
            const bool may_be_decimal = count > layout_.stop && layout_.separator == ',';
            fail(place(column), "the row has ", count, count == 1 ? " cell" : " cells", ", but the table has ",
                 layout_.stop, may_be_decimal ? "; a number with a comma in it needs quotes" : "",
                 may_be_decimal && layout_.stop == 1 ? ", or decimal = ','" : "");
        };
        if (row_.cells.size() < layout_.stop) reject(row_.cells.size(), row_.cells.size());
        if (row_.width > layout_.stop) reject(layout_.stop, row_.width);
        for (std::size_t column = 0; column < layout_.start; ++column) {
            if (!row_.cells[column].empty()) fail(quote(column), " lies in a column that is empty in the rows above");
        }
    }

    /// "1.5" and "1,5" settle the mark for the whole file. "1.234" and "1,234" could be either.
    void look_for_decimal(std::size_t column) {
        const std::string_view cell = row_.cells[column];
        if (cell.find_first_of(".,") == cell.npos) return;
        const bool fits_point = parse_number(cell, '.', layout_.separator).has_value();
        const bool fits_comma = parse_number(cell, ',', layout_.separator).has_value();
        // Spreadsheets that write decimal commas separate cells with semicolons or tabs.
        const bool is_from_spreadsheet = layout_.separator == ';' || layout_.separator == '\t';
        if (fits_point && fits_comma && (is_from_spreadsheet || cell.find(',') != cell.npos)) {
            if (ambiguous_cell_.empty()) ambiguous_cell_ = quote(column);
        } else if (fits_point || fits_comma) {
            decimal_ = fits_point ? '.' : ',';
            decimal_source_ = text_of(", as in line ", row_.line, ", column ", column + 1);
        }
    }

    /// For `Table::classes`.
    std::vector<std::vector<std::string>> number_classes() {
        if (!options_.classes.empty() && options_.classes.size() != layout_.chosen.size())
            fail("classes has ", options_.classes.size(), " lists, but ", layout_.chosen.size(), " columns are read");
        std::vector<std::vector<std::string>> classes = options_.classes;
        classes.resize(layout_.chosen.size());
        for (std::size_t at = 0; at < classes.size(); ++at) {
            const auto [column, holds_classes] = layout_.chosen[at];
            if (!holds_classes && !classes[at].empty())
                fail("classes has names for column ", column, ", which is not in class_columns");
            if (!holds_classes) continue;
            std::map<std::string, std::int64_t>& numbers = class_numbers_[column];
            numbers.erase("");
            if (options_.classes.empty()) {
                for (const auto& [name, number] : numbers) classes[at].push_back(name);
            }
            for (std::int64_t number = 0; number < std::ssize(classes[at]); ++number) {
                if (!is_in_range(number, options_.dtype) || !keeps_whole_part(text_of(number), number, options_.dtype))
                    fail("a column has ", classes[at].size(), " classes, which ", options_.dtype, " cannot number");
                numbers[classes[at][number]] = number;
            }
        }
        return classes;
    }

    Scalar class_in(std::size_t column) const {
        const std::string name = text_in(row_.cells[column]);
        const std::map<std::string, std::int64_t>& numbers = class_numbers_.at(column);
        if (const auto found = numbers.find(name); found != numbers.end()) return found->second;
        if (!name.empty()) fail(quote(column), " is not among the given classes");
        return missing_value(column);
    }

    Scalar number_in(std::size_t column) const {
        const std::string_view cell = row_.cells[column];
        const char decimal = decimal_.value_or('.');
        if (const std::optional<Scalar> number = parse_number(cell, decimal, layout_.separator)) {
            if (options_.missing && std::isnan(number->as<double>())) return *options_.missing;
            if (!is_in_range(*number, options_.dtype)) fail(quote(column), " does not fit in ", options_.dtype);
            if (!keeps_whole_part(cell, *number, options_.dtype)) reject_rounding(column, *number);
            return *number;
        }
        if (is_missing(cell)) return missing_value(column);
        if (parse_number(cell, decimal == '.' ? ',' : '.', layout_.separator))
            fail(quote(column), " is no number if the decimal mark is a ", decimal == '.' ? "point" : "comma",
                 decimal_source_);
        fail(quote(column), " is no number", row_.line == first_line_ ? advice_for_first_row(column) : "");
    }

    Scalar missing_value(std::size_t column) const {
        if (options_.missing) return *options_.missing;
        fail(row_.cells[column].empty() ? place(column) + "the cell is empty" : quote(column) + " is no number",
             "; set missing to give such cells a value",
             row_.line == first_line_ ? ", or skip_lines if this line belongs to the header" : "");
    }

    [[noreturn]] void reject_rounding(std::size_t column, Scalar number) const {
        const char* wider = keeps_whole_part(row_.cells[column], number, DType::f64) ? "set dtype to f64, or "
                            : number.dtype() == DType::i64                           ? "set dtype to i64, or "
                                                                                     : "";
        fail(quote(column), " would be rounded to another whole number in ", options_.dtype, "; ", wider, "put ",
             column, " in skip_columns or class_columns");
    }

    std::string advice_for_first_row(std::size_t column) const {
        return text_of("; put ", column, " in class_columns or skip_columns if the column holds text, or set ",
                       layout_.names.empty() ? "header if this line names the columns, or skip_lines to pass over it"
                                             : "skip_lines to pass over a header of several lines");
    }

    const CsvOptions& options_;
    TableLayout layout_;
    Record row_;
    std::int64_t first_line_ = 0;
    std::optional<char> decimal_;
    std::string decimal_source_;
    std::string ambiguous_cell_;
    /// By the column's place, and then by name.
    std::map<std::size_t, std::map<std::string, std::int64_t>> class_numbers_;
};

}  // namespace

Tensor Table::column(std::string_view name) const {
    // One name needs no index of them all, unless it is missing, repeated, or in another case.
    const auto exact = std::ranges::find(names, name);
    if (std::ranges::count(names, name) == 1) return values.select(1, exact - names.begin());
    return named("Table::column", [&] { return values.select(1, ColumnNames(names).find(name)); });
}

Table read_csv(const std::string& path, const CsvOptions& options) {
    named("read_csv", [&] { check_options(options); });
    return named(path, [&] {
        std::string bytes = internal::InputFile(path).read_rest(largest_file);
        const std::string text = decode_text(std::move(bytes), options.encoding);
        return TableReader(text, options).read();
    });
}

}  // namespace tenon::data
