#pragma once

#include <string>
#include <vector>

namespace tenon::tools {

/// `tenon bench --ops`: times the named rows of the table of ops, or all, and prints a JSON line for each input and
/// pass. `seconds` is for each op. If a folder is named, each input is written there for a peer to time.
void time_ops(const std::vector<std::string>& names, double seconds, const std::string& folder);

}  // namespace tenon::tools
