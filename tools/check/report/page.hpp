// One self-contained HTML page of text and tables. It takes nothing but text, so no name or message becomes markup.
#pragma once

#include <string>
#include <vector>

namespace tenon::check {

/// `text` for an element or an attribute of HTML or XML. What neither can hold is replaced.
std::string escaped(std::string_view text);

/// One number in a format of printf's.
std::string formatted(const char* format, double number);

class Page {
public:
    /// How a cell looks. Those from `good` on are coloured, and like `number` set to the right.
    enum class Look { text, part, number, good, fair, near, bad };

    struct Cell {
        std::string text;
        Look look = Look::text;
        /// Shown under the pointer.
        std::string hint = {};
        /// The share of the cell that a bar fills.
        double bar = 0;
    };

    using Row = std::vector<Cell>;

    explicit Page(std::string_view title);

    void heading(std::string_view text);
    void paragraph(std::string_view text);
    /// The outcome in one line.
    void banner(std::string_view text, bool is_good);
    /// A line that opens to show more.
    void folded(std::string_view summary, const std::vector<std::string>& lines, bool is_open = false);
    void table(const Row& head, const std::vector<Row>& rows);

    std::string html() const { return html_ + "</html>\n"; }

private:
    std::string html_;
};

}  // namespace tenon::check
