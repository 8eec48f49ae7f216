#pragma once

#include <string>
#include <vector>

namespace tenon::tools {

struct OpBenchArguments {
    /// Rows of the table of ops; all if it is empty.
    std::vector<std::string> ops;
    /// For each op and backend.
    double seconds = 2;
    /// A folder in which each input is written, for a peer to time.
    std::string inputs_folder;
    /// A second backend, which is timed in turns with the selected one.
    std::string against;
    std::string html;
};

/// `tenon bench --ops`: prints a JSON line for each op and input.
void time_ops(const OpBenchArguments& arguments);

}  // namespace tenon::tools
