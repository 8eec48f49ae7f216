// Choosing among ways to solve a problem by timing them, and remembering the choice. Tenon chooses among kernels with
// it, and a plugin may choose among a library's algorithms.
#pragma once

#include <tenon/plugin/abi.h>
#include <tenon/plugin/disk_cache.hpp>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <mutex>
#include <span>
#include <sstream>
#include <vector>

namespace tenon::plugin {

/// With `similar`, sizes count only by their doubling and by whether vectors divide them.
enum class Sizes { exact, similar };

/// A text that is the same for problems that one choice serves. It names neither the device nor any library.
inline std::string key_of(const tenon_problem& problem, Sizes sizes) {
    std::ostringstream key;
    key << problem.op << ' ' << problem.flags;
    for (const auto operands :
         {std::span(problem.inputs, problem.input_count), std::span(problem.outputs, problem.output_count)}) {
        for (const tenon_tensor* tensor : operands) {
            key << "\n";
            if (tensor == nullptr) continue;
            key << tensor->dtype << '@' << tensor->alignment << ' ' << (sizes == Sizes::exact ? tensor->alias : 0);
            for (int axis = 0; axis < tensor->rank; ++axis) {
                const auto size = static_cast<std::uint64_t>(tensor->shape[axis]);
                const std::int64_t stride = size > 1 ? tensor->strides[axis] : 2;
                if (sizes == Sizes::exact) key << ' ' << size << ':' << stride;
                if (sizes == Sizes::similar)
                    key << ' ' << std::bit_ceil(size) << (size % 8 == 0 ? ':' : '~')
                        << std::min<std::int64_t>(stride, 2);
            }
        }
    }
    for (const tenon_attribute* attribute : std::span(problem.attributes, problem.attribute_count)) {
        const std::string_view name = attribute->name;
        const bool repeats_sizes = name.ends_with("shape") || name.starts_with("layout.");
        if (sizes == Sizes::similar && repeats_sizes) continue;
        key << '\n' << name << '=' << (attribute->type == TENON_TEXT ? attribute->text : "");
        for (int at = 0; attribute->type == TENON_INTEGERS && at < attribute->count; ++at)
            key << ' ' << attribute->integers[at];
    }
    return key.str();
}

/// Earlier choices, in a folder and in this process, which spares the disk and stands in for one that cannot be
/// written.
class Choices {
public:
    /// `part` names a folder of their own in `cache_folder`, which may be empty.
    Choices(const std::filesystem::path& cache_folder, const char* part)
        : folder_(cache_folder.empty() ? cache_folder : cache_folder / part) {}

    std::optional<std::string> recall(const std::string& key) const {
        {
            const std::lock_guard lock(memory().mutex);
            const auto found = memory().choices.find(folder_.string() + key);
            if (found != memory().choices.end()) return found->second;
        }
        return DiskCache(folder_).find(key);
    }

    void remember(const std::string& key, const std::string& choice) const {
        constexpr std::size_t most_in_memory = 4096;
        DiskCache(folder_).store(key, choice);
        const std::lock_guard lock(memory().mutex);
        if (memory().choices.size() >= most_in_memory) memory().choices.clear();
        memory().choices[folder_.string() + key] = choice;
    }

private:
    struct Memory {
        std::mutex mutex;
        std::map<std::string, std::string> choices;
    };

    static Memory& memory() {
        static auto* const instance = new Memory;
        return *instance;
    }

    std::filesystem::path folder_;
};

/// The time of a candidate that does not run.
inline constexpr double never = std::numeric_limits<double>::infinity();

/// Each candidate's best time, in seconds. `measure(candidate, repeats)` runs one that often, and gives the time for
/// one run. They take turns, so that a slow spell of the machine weighs on all.
inline std::vector<double> time_candidates(std::size_t count, const std::function<double(std::size_t, int)>& measure) {
    // A turn is long enough for the clock, and all turns together cost little beside a training run.
    constexpr double least_turn_seconds = 200e-6;
    constexpr int most_repeats = 16, fewest_turns = 2, most_turns = 9;
    constexpr std::chrono::milliseconds budget{150};
    constexpr double hopeless_ratio = 3;

    const auto deadline = std::chrono::steady_clock::now() + budget;
    std::vector<double> best;
    while (best.size() < count) best.push_back(measure(best.size(), 1));
    const double repeats =
        std::clamp<double>(std::ceil(least_turn_seconds / std::max(std::ranges::min(best), 1e-9)), 1, most_repeats);
    for (int turn = 0; turn < most_turns && (turn < fewest_turns || std::chrono::steady_clock::now() < deadline);
         ++turn) {
        for (std::size_t at = 0; at < count; ++at) {
            const bool is_hopeless =
                best[at] >= std::max(hopeless_ratio * std::ranges::min(best), most_repeats * least_turn_seconds);
            if (!is_hopeless) best[at] = std::min(best[at], measure(at, static_cast<int>(repeats)));
        }
    }
    return best;
}

/// A later candidate must take less than this share of an earlier one's time, so that noise alone changes no choice.
inline constexpr double winning_share = 0.97;

/// The fastest candidate that runs and that `is_right` accepts, which is asked about as few as possible.
inline std::optional<std::size_t> fastest_right(std::vector<double> seconds,
                                                const std::function<bool(std::size_t)>& is_right = {}) {
    while (true) {
        std::size_t fastest = 0;
        for (std::size_t at = 1; at < seconds.size(); ++at) {
            if (seconds[at] < seconds[fastest] * winning_share) fastest = at;
        }
        if (seconds[fastest] == never) return std::nullopt;
        if (!is_right || is_right(fastest)) return fastest;
        seconds[fastest] = never;
    }
}

}  // namespace tenon::plugin
