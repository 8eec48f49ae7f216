// Tables of numbers in text files, as programs and spreadsheets save them. docs/data.md has the rules.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::data {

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
    /// The value of a cell that is empty, or says "NA" or the like. Without it, such a cell is an error.
    std::optional<double> missing = {};
    /// A number that it cannot hold is an error.
    DType dtype = DType::f32;
};

/// Numbers in rows and columns.
struct Table {
    /// One for each column, or none if there was no header.
    std::vector<std::string> names;
    /// `[rows, columns]`, on the CPU.
    Tensor values;

    /// A view of one column. The case of letters matters only between names that differ in nothing else.
    Tensor column(std::string_view name) const;
};

/// Reads a CSV file, plain or gzipped. An error names the file, the line and the column.
Table read_csv(const std::string& path, const CsvOptions& options = {});

}  // namespace tenon::data
#pragma GCC visibility pop
