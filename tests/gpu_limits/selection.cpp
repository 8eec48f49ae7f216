#include "selection.hpp"

#include <algorithm>
#include <map>
#include <sstream>
#include <unordered_map>

namespace tenon::gpu_limits {
namespace {

constexpr std::size_t most_values_of_a_setting = 6;

/// The definitions that open a source: each one's whole line, by its file and name.
std::map<std::string, std::string> settings_of(const std::string& source) {
    const std::string file = file_of(source);
    std::map<std::string, std::string> settings;
    std::istringstream lines(source);
    for (std::string line; std::getline(lines, line);) {
        if (line.starts_with("using ") || line.starts_with("constexpr "))
            settings[file + " " + line.substr(0, line.find('='))] = line;
        if (line.starts_with("#define ") && !line.ends_with('\\'))
            settings[file + " " + line.substr(0, line.find(' ', 8))] = line;
    }
    return settings;
}

/// The functions that the statements of a source's map call.
std::set<std::string> calls_of(const std::string& source) {
    std::set<std::string> calls;
    for (std::size_t at = source.find("#define PROGRAM"); (at = source.find('(', at)) != std::string::npos; ++at) {
        const std::size_t start = source.find_last_of(" (", at - 1) + 1;
        if (start < at) calls.insert(source.substr(start, at - start));
    }
    return calls;
}

/// For each launch, a number for each thing about it that some compilation should have.
class Traits {
public:
    explicit Traits(const std::vector<PlannedLaunch>& launches) {
        for (const PlannedLaunch& launch : launches) {
            std::size_t& most = most_shared_bytes_[kernel_of(launch)];
            most = std::max(most, launch.step.shared_bytes);
            for (const auto& [name, line] : settings_of(launch.step.source)) values_[name].insert(line);
        }
    }

    std::vector<std::size_t> of(const PlannedLaunch& launch) {
        std::vector<std::size_t> traits;
        const auto add = [&](const std::string& name) {
            traits.push_back(numbers_.emplace(name, numbers_.size()).first->second);
        };
        const cuda_custom::Step& step = launch.step;
        const std::string card = launch.card->name;
        if (step.shared_bytes == most_shared_bytes_[kernel_of(launch)]) add(kernel_of(launch));
        for (const std::string& call : calls_of(step.source)) add(card + " " + call);
        for (const auto& [name, line] : settings_of(step.source)) {
            if (values_[name].size() <= most_values_of_a_setting) add(name + line);
            if (step.shared_bytes > 0 && line.starts_with("using Element ")) add(card + " " + name + line);
        }
        return traits;
    }

    std::size_t count() const { return numbers_.size(); }

private:
    static std::string kernel_of(const PlannedLaunch& launch) {
        return launch.card->name + (" " + file_of(launch.step.source)) + " " + launch.step.entry;
    }

    std::map<std::string, std::size_t> most_shared_bytes_;
    std::map<std::string, std::set<std::string>> values_;
    std::unordered_map<std::string, std::size_t> numbers_;
};

}  // namespace

std::string file_of(const std::string& source) {
    const std::size_t end = source.rfind('"');
    const std::size_t start = source.rfind('"', end - 1) + 1;
    return source.substr(start, end - start);
}

std::set<Compilation> select_compilations(const std::vector<PlannedLaunch>& launches) {
    Traits traits(launches);
    std::map<Compilation, std::set<std::size_t>> offers;
    for (const PlannedLaunch& launch : launches) {
        const std::vector<std::size_t> own = traits.of(launch);
        offers[{launch.card, launch.step.source}].insert(own.begin(), own.end());
    }

    // Those that bring the most new traits are taken first.
    std::set<Compilation> selected;
    std::vector<char> is_covered(traits.count());
    for (const std::ptrdiff_t least : {16, 12, 8, 6, 4, 3, 2, 1}) {
        for (const auto& [compilation, own] : offers) {
            if (std::ranges::count_if(own, [&](std::size_t trait) { return is_covered[trait] == 0; }) < least) continue;
            for (const std::size_t trait : own) is_covered[trait] = 1;
            selected.insert(compilation);
        }
    }
    return selected;
}

}  // namespace tenon::gpu_limits
