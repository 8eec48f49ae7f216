#include "page.hpp"

#include <tenon/core/error.hpp>

#include <nlohmann/json.hpp>

namespace tenon::check {
namespace {

/// The policy forbids scripts and every load, whatever the page holds.
constexpr const char* head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 78em; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; }
h2 { font-size: 1.15em; margin-top: 1.8em; }
h1, p, details { overflow-wrap: anywhere; }
pre { white-space: pre-wrap; margin: .3em 0 .8em 1.2em; }
summary { cursor: pointer; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .15em .7em; border: 1px solid #8883; text-align: left; }
th { position: sticky; top: 0; background: Canvas; box-shadow: 0 1px #888; }
.banner { padding: .5em .8em; font-size: 1.15em; font-weight: 600; border-radius: .3em; }
.part { padding-left: 2em; opacity: .75; }
.number, td.good, td.fair, td.near, td.bad { text-align: right; white-space: nowrap; }
.good { background: #2da44e38; }
.fair { background: #d4c72c38; }
.near { background: #fb8f4460; }
.bad { background: #cf222e; color: white; }
</style>
)";

std::string cell_of(const char* tag, const Page::Cell& cell) {
    constexpr const char* classes[] = {"", "part", "number", "good", "fair", "near", "bad"};
    std::string html = text_of("<", tag);
    if (cell.look != Page::Look::text) html += text_of(" class=\"", classes[static_cast<int>(cell.look)], "\"");
    if (!cell.hint.empty()) html += text_of(" title=\"", escaped(cell.hint), "\"");
    if (cell.bar > 0) {
        html += text_of(" style=\"min-width: 9em; background: linear-gradient(to right, #218bff70 ",
                        formatted("%.1f", 100 * cell.bar), "%, transparent 0) no-repeat\"");
    }
    return text_of(html, ">", escaped(cell.text), "</", tag, ">");
}

std::string row_of(const char* tag, const Page::Row& row) {
    std::string html = "<tr>";
    for (const Page::Cell& cell : row) html += cell_of(tag, cell);
    return html + "</tr>\n";
}

/// With U+FFFD for bytes that are not UTF-8, and for the two code points that XML forbids.
std::string well_formed(std::string_view given) {
    using Json = nlohmann::json;
    if (std::ranges::all_of(given, [](unsigned char letter) { return letter < 128; })) return std::string(given);
    std::string text = Json::parse(Json(given).dump(-1, ' ', false, Json::error_handler_t::replace));
    for (const char* forbidden : {"\uFFFE", "\uFFFF"}) {
        for (std::size_t at = 0; (at = text.find(forbidden, at)) != std::string::npos;) text.replace(at, 3, "\uFFFD");
    }
    return text;
}

}  // namespace

std::string escaped(std::string_view text) {
    std::string markup;
    for (const unsigned char letter : well_formed(text)) {
        if (std::string_view("&<>\"'\n\t").find(static_cast<char>(letter)) != std::string_view::npos) {
            markup += text_of("&#", int{letter}, ";");
        } else {
            markup += letter < ' ' || letter == 127 ? '?' : static_cast<char>(letter);
        }
    }
    return markup;
}

std::string formatted(const char* format, double number) {
    char text[64];
    std::snprintf(text, sizeof text, format, number);
    return text;
}

Page::Page(std::string_view title)
    : html_(text_of(head, "<title>", escaped(title), "</title>\n<h1>", escaped(title), "</h1>\n")) {}

void Page::heading(std::string_view text) {
    html_ += text_of("<h2>", escaped(text), "</h2>\n");
}

void Page::paragraph(std::string_view text) {
    html_ += text_of("<p>", escaped(text), "</p>\n");
}

void Page::banner(std::string_view text, bool is_good) {
    html_ += text_of("<p class=\"banner ", is_good ? "good" : "bad", "\">", escaped(text), "</p>\n");
}

void Page::folded(std::string_view summary, const std::vector<std::string>& lines, bool is_open) {
    html_ += text_of(is_open ? "<details open>" : "<details>", "<summary>", escaped(summary), "</summary><pre>");
    for (const std::string& line : lines) html_ += escaped(line) + "\n";
    html_ += "</pre></details>\n";
}

void Page::table(const Row& head_row, const std::vector<Row>& rows) {
    html_ += "<table>\n" + row_of("th", head_row);
    for (const Row& row : rows) html_ += row_of("td", row);
    html_ += "</table>\n";
}

}  // namespace tenon::check
