// Tables of numbers in text files, as programs and spreadsheets save them. docs/data.md has the rules.
#pragma once

#include <tenon/tensor.hpp>

#include <variant>

#pragma GCC visibility push(default)
namespace tenon::data {

/// A column's name in the header, or its place in the file, counted from 0.
using CsvColumn = std::variant<std::int64_t, std::string>;

/// Options of `read_csv`. What is left out is worked out from the file, and is an error where that is ambiguous.
struct CsvOptions {
    /// Reads only the columns of these names, in this order. The others may hold any text.
    std::vector<std::string> columns = {};
    /// Whether the table's first line names the columns.
    std::optional<bool> header = {};
    /// A space stands for any run of spaces and tabs.
    std::optional<char> separator = {};
    /// '.' or ','.
    std::optional<char> decimal = {};
    /// Lines at the top that are ignored, whatever they hold.
    std::int64_t skip_lines = 0;
    /// The value of a cell that is empty, or says "NA" or the like. Without it, such a cell is an error, but "NaN" is
    /// NaN.
    std::optional<double> missing = {};
    /// A number that it cannot hold is an error. Decimals may round, but no digit before the decimal mark may change.
    DType dtype = DType::f32;
    /// Columns that are left out, whatever they hold.
    std::vector<CsvColumn> skip_columns = {};
    /// Columns whose text is read as class numbers, in the order of the names. Only an empty cell is missing there.
    std::vector<CsvColumn> class_columns = {};
    /// The `classes` of another table, so that both number them alike. A name that is not among them is an error.
    std::vector<std::vector<std::string>> classes = {};
    /// Passes over rows whose cells are all empty, instead of taking them for missing values.
    bool skip_empty_rows = false;
    /// Whether lines that start with "# " are passed over. If left out they are, but one that fits the table is an
    /// error.
    std::optional<bool> comments = {};
    /// A name that iconv knows, such as "UTF-8" or "WINDOWS-1252". If left out, uchardet tells it from the text.
    std::string encoding = {};
};

/// Numbers in rows and columns.
struct Table {
    /// One for each column, or none if there was no header.
    std::vector<std::string> names;
    /// `[rows, columns]`, on the CPU.
    Tensor values;
    /// For each column, the names that its numbers stand for. A column of plain numbers has none.
    std::vector<std::vector<std::string>> classes = {};

    /// A view of one column. The case of letters matters only between names that differ in nothing else.
    Tensor column(std::string_view name) const;
};

/// Reads a CSV file, plain or gzipped. An error names the file, the line and the column.
Table read_csv(const std::string& path, const CsvOptions& options = {});

}  // namespace tenon::data
#pragma GCC visibility pop
