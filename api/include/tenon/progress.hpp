// A progress bar for training loops.
#pragma once

#include <cstdint>
#include <string>

#pragma GCC visibility push(default)
namespace tenon {

/// Draws on stderr. A terminal sees one line that is redrawn; a log file gets one line, when the bar ends.
class ProgressBar {
public:
    ProgressBar(std::string label, std::int64_t total);

    /// Draws the last state, and ends the line.
    ~ProgressBar();
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;

    /// Counts one step. Returns true about ten times a second and on the last step, when a new note is worth its cost.
    bool advance();

    /// Shows text such as "loss 0.31" after the bar.
    void set_note(std::string note);

private:
    void draw() const;

    std::string label_;
    std::string note_;
    std::int64_t total_;
    std::int64_t done_ = 0;
    double started_;
    double last_drawn_;
    bool is_terminal_;
};

}  // namespace tenon
#pragma GCC visibility pop
