#include "environment.hpp"

#include <unistd.h>
#include <tenon/core/error.hpp>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

#include "log.hpp"

namespace tenon::internal {
namespace {

constexpr std::string_view prefix = "TENON_";

/// Those of the library and of the plugins that come with it, and the two by which CMake finds a package.
constexpr std::string_view known_names[] = {"BACKEND",
                                            "CACHE_DIR",
                                            "CASE_DIR",
                                            "DETERMINISTIC",
                                            "LOG",
                                            "MAX_CUDA_ARCHITECTURE",
                                            "MAX_CUDNN_CHOICE",
                                            "MAX_MULTIPROCESSORS",
                                            "MAX_SIMD",
                                            "MEMPOOL",
                                            "NUM_THREADS",
                                            "PLUGIN_PATH",
                                            "POISON",
                                            "PREFER",
                                            "PROFILE",
                                            "VERIFY",
                                            "WINOGRAD",
                                            "DIR",
                                            "ROOT"};

/// The fewest letters that have to be added, dropped or changed.
std::size_t edit_distance(std::string_view a, std::string_view b) {
    std::vector<std::size_t> row(b.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : a) {
        std::size_t diagonal = row[0]++;
        for (std::size_t at = 1; at < row.size(); ++at) {
            const std::size_t best = std::min({row[at] + 1, row[at - 1] + 1, diagonal + (letter != b[at - 1] ? 1 : 0)});
            diagonal = std::exchange(row[at], best);
        }
    }
    return row.back();
}

}  // namespace

std::string_view environment(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

int leading_number(const char* name) {
    const std::string_view value = environment(name);
    int number = 0;
    std::from_chars(value.data(), value.data() + value.size(), number);
    return number;
}

void report_unknown_variables() {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view text = *entry;
        if (!text.starts_with(prefix)) continue;
        const std::string_view name = text.substr(0, text.find('=')).substr(prefix.size());
        const auto distance = [&](std::string_view known) { return edit_distance(name, known); };
        const std::string_view nearest = std::ranges::min(known_names, {}, distance);
        if (nearest == name) continue;
        log(TENON_LOG_WARNING,
            text_of(prefix, name, " is no variable of Tenon's",
                    2 * distance(nearest) < nearest.size() ? text_of("; did you mean ", prefix, nearest, "?") : ""));
    }
}

}  // namespace tenon::internal
