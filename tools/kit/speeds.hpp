// What `tenon bench --ops` has measured, and its page.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace tenon::tools {

/// One op on one input and backend.
struct Speed {
    double forward_ms = 0;
    /// With the gradients, if it has any.
    std::optional<double> both_ways_ms;
    std::set<std::string> kernels;
};

struct SpeedLine {
    std::string op;
    std::string input;
    std::string call;
    Speed ours;
    std::optional<Speed> theirs;
};

std::string speeds_page(const std::vector<SpeedLine>& lines, const std::string& against);

}  // namespace tenon::tools
