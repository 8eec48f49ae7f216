#include <fstream>
#include <nlohmann/json.hpp>

#include "testing.hpp"

namespace tenon::test {
namespace {

using nlohmann::json;

/// The spans of a trace, by the name of their track.
std::map<std::string, std::vector<json>> read_spans(const std::string& path) {
    std::map<int, std::string> names;
    std::map<std::string, std::vector<json>> tracks;
    for (const json& event : json::parse(std::ifstream(path))) {
        if (event["name"] == "thread_name") names[event["tid"]] = event["args"]["name"];
        if (event["ph"] == "X") tracks[names.at(event["tid"])].push_back(event);
    }
    return tracks;
}

/// An eager product, and three calls of a compiled function of two kernels.
std::map<std::string, std::vector<json>> profiled_work() {
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/trace.json";
    const Tensor x = ones({8, 8});
    const auto function = compile([&] { x.copy_(matmul(x, x).t() / 8); });
    for (int call = 0; call < 3; ++call) function();
    set_profile_file(path);
    matmul(x, x);
    for (int call = 0; call < 3; ++call) function();
    set_profile_file("");
    matmul(x, x);
    return read_spans(path);
}

TENON_SUITE_ON_EACH_BACKEND(Profile);

TEST_P(Profile, HasEachKernelInOrderEagerOrCompiled) {
    const auto tracks = profiled_work();
    EXPECT_EQ(tracks.size(), current_device().is_cpu() ? 1 : 2);
    for (const auto& [name, spans] : tracks) {
        ASSERT_GE(spans.size(), 4) << name;
        EXPECT_EQ(spans[0]["name"], "matmul");
        EXPECT_EQ(spans[0]["args"]["inputs"], "f32[8, 8], f32[8, 8]");
        EXPECT_TRUE(spans[0]["args"]["kernel"].get<std::string>().starts_with(GetParam()));
        EXPECT_EQ(std::ranges::count_if(
                      spans, [](const json& span) { return span["name"].dump().find("matmul") != std::string::npos; }),
                  4);
        EXPECT_TRUE(std::ranges::is_sorted(spans, {}, [](const json& span) { return span["ts"].get<double>(); }))
            << name;
    }
}

TEST(ProfileFile, HoldsTheTimesOfTheDevicesOwnClock) {
    add_plugin_folder(program_folder() + "/../lib/core_tests");
    const BackendScope backend("toy");
    const std::vector<json> spans = profiled_work().at("toy:0");
    ASSERT_EQ(spans.size(), 7);
    for (const json& span : spans) EXPECT_EQ(span["dur"], 1000);
}

TEST(ProfileFile, IsNamedByTheEnvironmentAndFinishedAtExit) {
    const TemporaryFolder folder;
    const auto run = [&](const std::string& path) {
        return std::system(text_of("TENON_PROFILE=", path, " ", program_folder(), "/tenon bench mlp --seconds 0 >",
                                   folder.path(), "/log 2>&1")
                               .c_str());
    };
    ASSERT_EQ(run(folder.path() + "/trace.json"), 0);
    EXPECT_GT(read_spans(folder.path() + "/trace.json").at("host thread 0").size(), 100);
    EXPECT_NE(run(folder.path() + "/missing/trace.json"), 0);
    EXPECT_ERROR(set_profile_file(folder.path()), "cannot write the profile", folder.path());
}

}  // namespace
}  // namespace tenon::test
