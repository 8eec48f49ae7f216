// `--html`: the failures, a matrix of ops and dtypes, and the kernels.
#include <tenon/core/error.hpp>

#include <algorithm>

#include "findings.hpp"
#include "page.hpp"

namespace tenon::check {
namespace {

using enum Page::Look;

struct Entry {
    int count = 0;
    int failures = 0;
    double share = 0;
};

/// By op and then dtype.
using Matrix = std::map<std::string, std::map<std::string, Entry>>;

Page::Cell cell_of(const Entry& entry) {
    const std::string hint = text_of(entry.count - entry.failures, " passed, ", entry.failures,
                                     " failed; largest error ", formatted("%.3g", entry.share), " of its tolerance");
    if (entry.failures > 0) return {text_of(entry.failures, " of ", entry.count, " failed"), bad, hint};
    const std::string share = entry.share == 0     ? "exact"
                              : entry.share < 0.01 ? "<1%"
                                                   : formatted("%.0f%%", 100 * entry.share);
    return {share, entry.share <= 0.5 ? good : entry.share <= 0.8 ? fair : near, hint};
}

void add_failures(Page& page, const Findings& findings) {
    if (findings.failed == 0) return;
    page.heading("Failures");
    std::map<std::string, std::vector<std::string>> further;
    std::map<std::string, int> seen;
    for (const Result& result : findings.results) {
        if (result.verdict != Verdict::failed) continue;
        const std::string line = result.name + ": " + result.reason;
        if (seen[result.group]++ > 0 && result.case_file.empty()) {
            further[result.group].push_back(line);
        } else if (const std::vector<std::string> details = details_of(result); !details.empty()) {
            page.folded(line, details, seen.size() <= 3);
        } else {
            page.paragraph(line);
        }
    }
    for (const auto& [group, lines] : further) page.folded(text_of(lines.size(), " more in ", group), lines);
}

void add_matrix(Page& page, const Findings& findings) {
    Matrix matrix;
    std::set<std::string> seen, failing;
    for (const Result& result : findings.results) {
        for (const Accuracy& each : result.accuracy) {
            Entry& entry = matrix[each.op][each.dtype];
            entry = {entry.count + 1, entry.failures + (each.has_failed ? 1 : 0),
                     std::max(entry.share, each.share_of_tolerance)};
            seen.insert(each.dtype);
            if (each.has_failed) failing.insert(each.op);
        }
    }
    if (matrix.empty()) return;
    Page::Row head{{"op"}};
    for (const DTypeTraits& dtype : dtype_traits) {
        if (seen.erase(dtype.name) > 0) head.push_back({dtype.name, number});
    }
    for (const std::string& other : seen) head.push_back({other, number});
    std::vector<Page::Row> rows;
    for (const auto& [op, entries] : matrix) {
        Page::Row& row = rows.emplace_back(Page::Row{{op}});
        for (std::size_t at = 1; at < head.size(); ++at)
            row.push_back(entries.contains(head[at].text) ? cell_of(entries.at(head[at].text)) : Page::Cell());
    }
    std::ranges::stable_partition(rows, [&](const Page::Row& row) { return failing.contains(row[0].text); });
    page.heading("Ops and dtypes");
    page.paragraph(
        "Each cell has the largest error of any result or gradient, as a share of what is allowed there. One correct "
        "rounding can take 50%. An empty cell was not tested. The dtype is that of the first floating tensor, if there "
        "is one.");
    page.table(head, rows);
}

void add_kernels(Page& page, const Findings& findings) {
    std::vector<Page::Row> rows;
    for (const std::string& kernel : findings.unreached()) rows.push_back({{kernel}, {"not reached", near}});
    for (const auto& [kernel, count] : findings.uses) rows.push_back({{kernel}, {text_of(count), number}});
    page.heading("Kernels");
    page.table({{"kernel"}, {"tests that ran it", number}}, rows);
}

}  // namespace

std::string as_page(const Findings& findings) {
    Page page(findings.title());
    page.banner(findings.tally(), findings.failed == 0);
    page.paragraph(
        text_of(findings.compared, " values were compared, and ", findings.undefined, " more had no defined answer."));
    add_failures(page, findings);
    add_matrix(page, findings);
    add_kernels(page, findings);
    return page.html();
}

}  // namespace tenon::check
