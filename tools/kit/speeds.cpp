#include "speeds.hpp"

#include <tenon/core/backend.hpp>
#include <tenon/core/error.hpp>

#include "check/jobs/job.hpp"
#include "check/report/page.hpp"

namespace tenon::tools {
namespace {

using check::formatted;
using check::Page;
using enum Page::Look;

Page::Cell time_cell(std::optional<double> ms) {
    return {ms ? formatted(*ms < 0.01 ? "%.2f" : *ms < 0.1 ? "%.1f" : "%.0f", *ms * 1e3) : "", number};
}

Page::Cell speedup_cell(std::optional<double> ours, std::optional<double> theirs) {
    if (!ours || !theirs) return {};
    const double ratio = *theirs / *ours;
    return {formatted(ratio < 0.1  ? "%.3f×"
                      : ratio < 10 ? "%.2f×"
                                   : "%.0f×",
                      ratio),
            ratio >= 1.1   ? good
            : ratio >= 0.9 ? number
            : ratio >= 0.5 ? fair
                           : near};
}

Page::Row row_of(const SpeedLine& line) {
    Page::Row row{{line.op}, {line.input, text, line.call}, time_cell(line.ours.forward_ms)};
    if (line.theirs)
        row.insert(row.end(),
                   {time_cell(line.theirs->forward_ms), speedup_cell(line.ours.forward_ms, line.theirs->forward_ms)});
    row.push_back(time_cell(line.ours.both_ways_ms));
    if (line.theirs)
        row.insert(row.end(), {time_cell(line.theirs->both_ways_ms),
                               speedup_cell(line.ours.both_ways_ms, line.theirs->both_ways_ms)});
    std::set<std::string> plugins;
    for (const std::string& kernel : line.ours.kernels) plugins.insert(check::plugin_of(kernel));
    row.push_back({check::joined(plugins), text, check::joined(line.ours.kernels)});
    return row;
}

}  // namespace

std::string speeds_page(const std::vector<SpeedLine>& lines, const std::string& against) {
    const std::string ours = current_plugins()[0].name;
    Page page(text_of("Ops of ", ours, " on ", current_device(), against.empty() ? "" : " against ", against));
    page.paragraph(
        text_of("Times are the fastest round's, in microseconds. Point at an input for its shapes, and at the plugins "
                "for their kernels.",
                against.empty() ? "" : text_of(" A speedup above 1 means that ", ours, " is faster.")));
    Page::Row head{{"op"}, {"input"}};
    for (const char* pass : {"forward", "with gradients"}) {
        head.push_back({pass, number});
        if (!against.empty()) head.insert(head.end(), {{"on " + against, number}, {"speedup", number}});
    }
    head.push_back({"plugins that ran"});
    std::vector<Page::Row> rows;
    for (const SpeedLine& line : lines) rows.push_back(row_of(line));
    page.table(head, rows);
    return page.html();
}

}  // namespace tenon::tools
