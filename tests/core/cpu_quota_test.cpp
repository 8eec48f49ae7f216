#include "../../core/src/process/cpu_quota.hpp"

#include <map>

#include "testing.hpp"

namespace tenon {
namespace {

TEST(CpuQuota, IsTheLowestOfTheGroupAndThoseAboveIt) {
    constexpr int none = std::numeric_limits<int>::max();
    struct Sample {
        std::string groups;
        std::map<std::string, std::string> files;
        int quota;
    };
    const Sample samples[] = {
        {"0::/\n", {{"cpu.max", "250000 100000\n"}}, 3},
        {"0::/\n", {{"cpu.max", "max 100000\n"}}, none},
        {"0::/a/b\n", {{"a/cpu.max", "200000 100000\n"}, {"a/b/cpu.max", "800000 100000\n"}}, 2},
        {"0::/a/b\n", {{"a/cpu.max", "max 100000\n"}, {"a/b/cpu.max", "1000 100000\n"}, {"c/cpu.max", "1 1\n"}}, 1},
        {"2:cpuset:/\n1:cpu,cpuacct:/docker/hidden\n0::/\n",
         {{"cpu/cpu.cfs_quota_us", "400000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}},
         4},
        {"1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}, none},
        {"0::/\n", {{"cpu.max", "100000"}}, none},
        {"", {}, none},
    };
    for (const auto& [groups, files, quota] : samples) {
        const test::TemporaryFolder root;
        const auto write = [&](const std::string& name, const std::string& content) {
            std::filesystem::create_directories(std::filesystem::path(root.path() + "/" + name).parent_path());
            root.write(name, content);
        };
        write("proc/self/cgroup", groups);
        for (const auto& [name, content] : files) write("sys/fs/cgroup/" + name, content);
        EXPECT_EQ(internal::cpu_quota(root.path()), quota) << groups;
    }
}

}  // namespace
}  // namespace tenon
