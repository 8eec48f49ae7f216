#include "patience.hpp"

#include <algorithm>
#include <cstdint>
#include <mutex>

namespace tenon::internal {
namespace {

/// Time is counted in uses of problems.
struct History {
    std::mutex mutex;
    /// From the first to the last new problem of a run of them.
    std::int64_t restless = 0;
    std::int64_t calm = 0;

    bool has_settled() const {
        // More than a deep model's layers make of one length.
        constexpr std::int64_t least_calm = 256;
        constexpr std::int64_t most_calm = 1 << 16;
        return calm >= std::clamp(2 * restless, least_calm, most_calm);
    }
};

History& history() {
    static auto* const all = new History;
    return *all;
}

}  // namespace

void note_new_problem() {
    History& past = history();
    const std::lock_guard lock(past.mutex);
    past.restless = past.has_settled() ? 0 : past.restless + past.calm;
    past.calm = 0;
}

bool have_problems_settled() {
    History& past = history();
    const std::lock_guard lock(past.mutex);
    ++past.calm;
    return past.has_settled();
}

}  // namespace tenon::internal
