// The share of the processors that a container's control group allows.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>

#include "split.hpp"

namespace tenon::internal {

/// The lowest quota of this process's control group and those above it, in whole CPUs rounded up; the largest int if
/// there is none. `root` stands for `/`.
inline int cpu_quota(const std::filesystem::path& root = "/") {
    double lowest = std::numeric_limits<int>::max();
    std::ifstream groups(root / "proc/self/cgroup");
    for (std::string id, controllers, path;
         std::getline(groups, id, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
        const bool is_version_2 = controllers.empty();
        if (!is_version_2 && std::ranges::count(split(controllers, ','), "cpu") == 0) continue;
        std::filesystem::path folder = root / (is_version_2 ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu");
        for (const std::string& name : split("./" + path, '/')) {
            folder /= name;
            double quota = 0, period = 0;  // no limit is written as "max" or -1
            if (is_version_2) {
                std::ifstream(folder / "cpu.max") >> quota >> period;
            } else {
                std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
                std::ifstream(folder / "cpu.cfs_period_us") >> period;
            }
            if (quota > 0 && period > 0) lowest = std::min(lowest, std::ceil(quota / period));
        }
    }
    return static_cast<int>(lowest);
}

}  // namespace tenon::internal
