#include <tenon/data/csv.hpp>
#include <tenon/ops/create.hpp>

#include <cmath>

#include "csv_layout.hpp"
#include "input_file.hpp"

namespace tenon::data {
namespace {

using namespace internal::csv;

constexpr std::size_t largest_file = std::size_t{4} << 30;

/// Floats may round, but not overflow. Integers must be exact.
bool fits(Scalar number, DType dtype) {
    const auto real = number.as<double>();
    std::int64_t element = 0;
    if (is_floating(dtype)) {
        store_element(dtype, &element, 0, real);
        return std::isfinite(load_element<double>(dtype, &element)) || !std::isfinite(real);
    }
    if (number.dtype() == DType::f64 && !(std::abs(real) <= 0x1p53 && real == std::trunc(real))) return false;
    store_element(dtype, &element, 0, number.as<std::int64_t>());
    return load_element<std::int64_t>(dtype, &element) == number.as<std::int64_t>();
}

void check_options(const CsvOptions& options) {
    if (options.decimal && options.decimal != '.' && options.decimal != ',') fail("decimal must be '.' or ','");
    if (options.separator == '"' || options.separator == '\n' || options.separator == '\r')
        fail("a quote or a line end cannot be the separator");
    if (options.skip_lines < 0) fail("skip_lines is ", options.skip_lines);
    if (!options.columns.empty() && options.header == false) fail("columns are chosen by name, which needs a header");
    if (options.missing && !fits(*options.missing, options.dtype))
        fail("missing is ", *options.missing, ", which ", options.dtype, " cannot hold");
}

class TableReader {
public:
    TableReader(std::string_view text, const CsvOptions& options)
        : options_(options), layout_(find_layout(text, options)) {}

    Table read() {
        const std::int64_t row_count = survey();
        Table table{{}, empty({row_count, layout_.chosen.size()}, {.dtype = options_.dtype, .device = Device::cpu()})};
        for (const std::size_t column : layout_.chosen) {
            if (!layout_.names.empty()) table.names.push_back(layout_.names[column]);
        }
        void* elements = table.values.array().address();
        std::int64_t at = 0;
        for (RecordReader rows = layout_.rows; next_row(rows);) {
            for (const std::size_t column : layout_.chosen) {
                const Scalar number = number_in(column);
                number.dtype() == DType::f64 ? store_element(options_.dtype, elements, at++, number.as<double>())
                                             : store_element(options_.dtype, elements, at++, number.as<std::int64_t>());
            }
        }
        return table;
    }

private:
    bool next_row(RecordReader& rows) {
        while (rows.next(row_)) {
            if (!row_.is_comment) return true;
        }
        return false;
    }

    std::string place(std::size_t column) const {
        const bool has_name = column < layout_.names.size() && !layout_.names[column].empty();
        return text_of("line ", row_.line, ", column ", column + 1,
                       has_name ? text_of(" (", layout_.names[column].substr(0, 40), "): ") : ": ");
    }

    std::string quote(std::size_t column) const {
        return text_of(place(column), "'", row_.cells[column].substr(0, 40), "'");
    }

    /// Checks the shape of every row, before memory is taken for them, and settles the decimal mark.
    std::int64_t survey() {
        decimal_ = options_.decimal;
        std::int64_t row_count = 0;
        for (RecordReader rows = layout_.rows; next_row(rows); ++row_count) {
            if (row_count == 0) first_line_ = row_.line;
            check_width();
            for (std::size_t at = 0; at < layout_.chosen.size() && !decimal_; ++at)
                look_for_decimal(layout_.chosen[at]);
        }
        if (row_count == 0) fail("it has no rows of numbers");
        if (!decimal_ && !ambiguous_cell_.empty())
            fail(ambiguous_cell_, " may have decimals or be grouped in thousands; set decimal to '.' or ','");
        return row_count;
    }

    void check_width() const {
        const auto reject = [&](std::size_t column, std::size_t count) {
            const bool may_be_decimal = count > layout_.stop && layout_.separator == ',';
            fail(place(column), "the row has ", count, count == 1 ? " cell" : " cells", ", but the table has ",
                 layout_.stop, may_be_decimal ? "; a number with a comma in it needs quotes" : "");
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

    Scalar number_in(std::size_t column) const {
        const std::string_view cell = row_.cells[column];
        const char decimal = decimal_.value_or('.');
        if (const std::optional<Scalar> number = parse_number(cell, decimal, layout_.separator)) {
            if (!fits(*number, options_.dtype)) fail(quote(column), " does not fit in ", options_.dtype);
            return *number;
        }
        if (is_missing(cell) && options_.missing) return *options_.missing;
        if (is_missing(cell)) {
            fail(cell.empty() ? place(column) + "the cell is empty" : quote(column) + " is no number",
                 "; set missing to give such cells a value",
                 row_.line == first_line_ ? ", or skip_lines if this line belongs to the header" : "");
        }
        if (parse_number(cell, decimal == '.' ? ',' : '.', layout_.separator))
            fail(quote(column), " is no number if the decimal mark is a ", decimal == '.' ? "point" : "comma",
                 decimal_source_);
        fail(quote(column), " is no number", row_.line == first_line_ ? advice_for_first_row() : "");
    }

    const char* advice_for_first_row() const {
        if (layout_.names.empty()) return "; set header if this line names the columns, or skip_lines to pass over it";
        return "; set columns to leave out a column of text, or skip_lines to pass over a header of several lines";
    }

    const CsvOptions& options_;
    TableLayout layout_;
    Record row_;
    std::int64_t first_line_ = 0;
    std::optional<char> decimal_;
    std::string decimal_source_;
    std::string ambiguous_cell_;
};

}  // namespace

Tensor Table::column(std::string_view name) const {
    return named("Table::column", [&] { return values.select(1, find_name(names, name)); });
}

Table read_csv(const std::string& path, const CsvOptions& options) {
    named("read_csv", [&] { check_options(options); });
    return named(path, [&] {
        const std::string text = internal::read_text(path, largest_file);
        return TableReader(text, options).read();
    });
}

}  // namespace tenon::data
