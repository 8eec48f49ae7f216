// Fills the tables of docs/ops.md from the kernels that the plugins register:
//
//     op_table check|write PAGE PLUGIN...
//
// A table's heading says which plugins it shows. The column of one that is not among the arguments stays as it is.
#include <tenon/core/backend.hpp>
#include <tenon/core/base_ops.hpp>
#include <tenon/core/error.hpp>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

namespace tenon {
namespace {

using Lines = std::vector<std::string>;

/// A plugin's cells, by op. An op that it has no kernel for is left out.
using Column = std::map<std::string, std::string>;

/// Columns by their plugin's name.
using Columns = std::map<std::string, Column>;

constexpr std::string_view table_opening = "| op |";
constexpr std::string_view fallback_heading = "without a kernel";

std::string cell_of(const std::set<DType>& dtypes) {
    if (dtypes.size() == TENON_DTYPE_COUNT) return "all";
    if (dtypes.size() == TENON_I8 && *dtypes.rbegin() == DType::boolean) return "all of 1.0";
    const bool has_all_floats = std::ranges::count_if(dtypes, is_floating) == 4;
    std::string text = has_all_floats ? "floats" : "";
    for (const DType dtype : dtypes) {
        if (!has_all_floats || !is_floating(dtype)) text += (text.empty() ? "" : ", ") + std::string(name_of(dtype));
    }
    return text;
}

Column column_of(const std::string& name, const Inventory& found) {
    const auto plugin = std::ranges::find(found.plugins, name, &PluginInfo::name);
    if (plugin == found.plugins.end()) {
        std::string reasons;
        for (const Rejection& file : found.rejected) reasons += "\n  " + file.path + ": " + file.reason;
        fail(name, " did not load", reasons);
    }
    std::map<std::string, std::set<DType>> dtypes;
    for (const KernelInfo& kernel : plugin->kernels)
        dtypes[kernel.op].insert(kernel.dtypes.begin(), kernel.dtypes.end());
    Column column;
    for (const auto& [op, each] : dtypes) column[op] = cell_of(each);
    return column;
}

std::string fallback_of(const std::string& name) {
    const Op* op = find_op(name);
    if (op == nullptr) fail("there is no op called ", name);
    for (const Op* base :
         {&base::map_op, &base::reduce_op, &base::matmul_op, &base::gather_op, &base::scatter_add_op}) {
        if (op == base) return "**base op**";
    }
    return op->decompose != nullptr ? "decomposed" : "on the host";
}

/// The cells of a row, without their backquotes and outer spaces.
Lines split_row(std::string row) {
    std::erase(row, '`');
    std::istringstream stream(row.substr(1));
    Lines cells;
    for (std::string cell; std::getline(stream >> std::ws, cell, '|');) {
        cells.push_back(cell.substr(0, cell.find_last_not_of(' ') + 1));
    }
    return cells;
}

/// `table` as it should be. The columns that it shows are taken out of `unplaced`.
Lines renew_table(const Lines& table, Columns& unplaced) {
    if (table.size() < 2) fail("a table has no rule under its heading");
    const Lines headings = split_row(table[0]);
    Columns columns;
    std::set<std::string> ops;
    for (std::size_t at = 1; at < headings.size(); ++at) {
        if (headings[at] == fallback_heading) continue;
        Column& column = columns[headings[at]];
        if (auto fresh = unplaced.extract(headings[at])) {
            column = std::move(fresh.mapped());
        } else {
            std::cout << "not checked: " << headings[at] << '\n';
            for (std::size_t row = 2; row < table.size(); ++row) {
                const Lines cells = split_row(table[row]);
                if (at < cells.size() && !cells[at].empty()) column[cells[0]] = cells[at];
            }
        }
        for (const auto& entry : column) ops.insert(entry.first);
    }

    Lines renewed{table[0], table[1]};
    for (const std::string& op : ops) {
        std::string row = "| `" + op + "` |";
        for (std::size_t at = 1; at < headings.size(); ++at) {
            const std::string cell = headings[at] == fallback_heading ? fallback_of(op) : columns[headings[at]][op];
            row += cell.empty() ? " |" : " " + cell + " |";
        }
        renewed.push_back(row);
    }
    return renewed;
}

Lines renew_page(const Lines& page, Columns unplaced) {
    Lines renewed;
    for (auto line = page.begin(); line != page.end();) {
        if (!line->starts_with(table_opening)) {
            renewed.push_back(*line++);
            continue;
        }
        const auto end = std::find_if(line, page.end(), [](const std::string& row) { return !row.starts_with('|'); });
        std::ranges::copy(renew_table(Lines(line, end), unplaced), std::back_inserter(renewed));
        line = end;
    }
    if (!unplaced.empty()) fail("no table's heading names ", unplaced.begin()->first);
    return renewed;
}

Lines read_lines(const std::string& path) {
    std::ifstream file(path);
    if (!file) fail("cannot read ", path);
    Lines lines;
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
}

void write_lines(const std::string& path, const Lines& lines) {
    std::ofstream file(path);
    for (const std::string& line : lines) file << line << '\n';
    if (!file.flush()) fail("cannot write ", path);
}

std::string lines_missing_from(const Lines& other, const Lines& lines, const char* mark) {
    std::string text;
    for (const std::string& line : lines) {
        if (std::ranges::count(other, line) == 0) text += mark + line;
    }
    return text;
}

void run(const Lines& arguments) {
    if (arguments.size() < 3 || (arguments[0] != "check" && arguments[0] != "write")) {
        fail("usage: op_table check|write PAGE PLUGIN...");
    }
    const Inventory found = inventory();
    Columns columns;
    for (std::size_t at = 2; at < arguments.size(); ++at) columns[arguments[at]] = column_of(arguments[at], found);

    const std::string& path = arguments[1];
    const Lines page = read_lines(path);
    const Lines renewed = renew_page(page, columns);
    if (renewed == page) return;
    if (arguments[0] == "write") return write_lines(path, renewed);
    fail(path, " is stale: build the target update_op_table", lines_missing_from(renewed, page, "\n- "),
         lines_missing_from(page, renewed, "\n+ "));
}

}  // namespace
}  // namespace tenon

int main(int argc, char** argv) try {
    tenon::run({argv + 1, argv + argc});
    return 0;
} catch (const std::exception& error) {
    std::cerr << "op_table: " << error.what() << '\n';
    return 1;
}
