#include <tenon/onnx.hpp>

#include <array>
#include <cstdio>
#include <set>

#include "report.hpp"

namespace tenon::test {
namespace {

/// Passed, failed and skipped.
std::array<int, 3> counts_of(const Report& report) {
    std::array<int, 3> counts{};
    std::sscanf(report.last_line().c_str(), "%d passed, %d failed, %d skipped", &counts[0], &counts[1], &counts[2]);
    return counts;
}

TENON_SUITE_ON_EACH_BACKEND(Check);

TEST_P(Check, FindsNoFault) {
    const Report report({.samples = TENON_CHECK_SAMPLES, .no_guards = !memory_pool_enabled()});
    EXPECT_EQ(report.status, 0) << report.text;
    EXPECT_GT(counts_of(report)[0], 3 * counts_of(report)[2]) << report.text;

    // Some variants need a particular processor, but each op that the plugin has must be reached.
    const PluginInfo plugin = current_plugins()[0];
    for (const KernelInfo& kernel : plugin.kernels) {
        EXPECT_TRUE(report.has(text_of("\n  ", kernel.op, " ", plugin.name, "/"))) << kernel.op;
    }

    // A bound that admits anything would pass anything.
    long compared = 0;
    long excused = 0;
    ASSERT_EQ(std::sscanf(&report.text[report.text.rfind("Compared")], "Compared %ld values; %ld", &compared, &excused),
              2);
    EXPECT_GT(compared, 100 * excused);
}

TEST(CheckCommand, SkipsWhatFellBackToTheReference) {
    const BackendScope backend = faulty_backend("rounds_to_tf32");
    const Report report({.ops = {"exp"}, .samples = 5});
    EXPECT_EQ(report.status, 1);
    EXPECT_EQ(report.last_line(), "0 passed, 1 failed, 5 skipped");
    EXPECT_TRUE(report.has("no sample reached: matmul rounds_to_tf32/default")) << report.text;
    EXPECT_TRUE(report.has("FAILED the run: no sample reached rounds_to_tf32")) << report.text;
}

TEST(CheckCommand, AShardFailsOnlyIfNoShardReachesThePlugin) {
    const BackendScope backend = faulty_backend("rounds_to_tf32");
    EXPECT_EQ(Report({.ops = {"linear"}, .samples = 1, .shard = "1/9999", .tf32 = true}).last_line(),
              "0 passed, 0 failed");
    EXPECT_EQ(Report({.ops = {"exp"}, .samples = 1, .shard = "1/9999"}).last_line(), "0 passed, 1 failed");
}

TEST(CheckCommand, ComparesTwoBackendsAndSaysWhichIsWrong) {
    const CaseFolder folder;
    const BackendScope backend = faulty_backend("skips_last_element");
    EXPECT_HOLDS(Report({.ops = {"exp"}, .against = "cpu_reference", .samples = 2}).text,
                 "the oracle agrees with cpu_reference");
    const BackendScope reference("cpu_reference");
    EXPECT_HOLDS(Report({.ops = {"exp"}, .against = "skips_last_element", .samples = 2}).text,
                 "the oracle says that skips_last_element is wrong");
    EXPECT_HOLDS(Report({.ops = {"exp"}, .against = "writes_past_end", .samples = 2}).text,
                 "on writes_past_end, exp: kernel map writes_past_end/default wrote");
    EXPECT_EQ(Report({.ops = {"exp"}, .against = "cpu", .samples = 2}).last_line(), "2 passed, 0 failed");
}

TEST(CheckCommand, NamesTheFirstWrongGradientOfAModel) {
    for (const char* against : {"", "cpu_reference"}) {
        const CaseFolder folder;
        const BackendScope backend = faulty_backend("spoils_gradient");
        const Report report({.models = {{"gnn"}}, .against = against});
        EXPECT_EQ(report.last_line(), "0 passed, 1 failed");
        for (const char* part :
             {"FAILED gnn: in eager step 1: ", "backward of linear: kernel matmul spoils_gradient/default is wrong"})
            EXPECT_HOLDS(report.text, part);
        EXPECT_LT(std::filesystem::file_size(folder.files().at(0)), 2000);
        EXPECT_EQ(Report({.files = folder.files()}).last_line(), "0 passed, 1 failed");
    }
}

TEST(CheckCommand, NamesTheFirstWrongGradientOfAnOnnxModel) {
    const CaseFolder folder;
    const std::string model = folder.path() + "/model.onnx";
    const BackendScope backend = faulty_backend("spoils_gradient");
    const Tensor weight = randn({3, 4});
    save_onnx([&](const Tensors& in) { return Tensors{matmul(in[0], weight)}; }, {randn({2, 3})}, model);
    EXPECT_EQ(Report({.files = {model}, .forward_only = true}).text, "1 passed, 0 failed\n");
    EXPECT_HOLDS(Report({.files = {model}}).text, "backward of matmul: kernel matmul spoils_gradient/default is wrong");
}

TEST(CheckCommand, ReachesAGraphCompilerThroughCompile) {
    add_plugin_folder(program_folder() + "/../lib/toy_graph");
    const BackendScope backend("toy_graph");
    // Some of these variances are of infinities, whose gradient compile() must not change.
    const Report report({.ops = {"var", "mm"}});
    EXPECT_EQ(report.status, 0) << report.text;
    EXPECT_HOLDS(report.text, "\n  graph toy_graph/default: ");
}

TEST_P(Check, TrainsAModel) {
    EXPECT_EQ(Report({.models = {{"gnn"}}}).last_line(), "1 passed, 0 failed");
}

TEST(CheckCommand, SkipsWhatFellBackToTheHost) {
    add_plugin_folder(program_folder() + "/../lib/core_tests");
    const BackendScope backend("toy");
    const Report report({.ops = {"internal.scatter"}, .samples = 5});
    const auto [passed, failed, skipped] = counts_of(report);
    EXPECT_EQ(failed, 0) << report.text;
    EXPECT_GT(skipped, 0) << report.text;
    // Only those count in which the device had strided operands to pack.
    EXPECT_TRUE(report.has(text_of("map toy_device/default: ", passed, "\n"))) << report.text;
}

TEST(CheckCommand, ShardsDivideTheSameSamples) {
    const BackendScope backend("cpu_reference");
    const auto samples = [](const char* shard, std::uint64_t seed, std::vector<std::string> ops) {
        std::istringstream text(Report({.ops = std::move(ops), .seed = seed, .shard = shard, .verbose = true}).text);
        std::multiset<std::string> lines;
        for (std::string line; std::getline(text, line);) {
            if (line.find(" neg(") != std::string::npos) lines.insert(line);
        }
        return lines;
    };
    const auto whole = samples("1/1", 7, {"neg"});
    ASSERT_EQ(whole.size(), 12);
    std::multiset<std::string> joined;
    for (const char* shard : {"1/3", "2/3", "3/3"}) joined.merge(samples(shard, 7, {"eye", "neg"}));
    EXPECT_EQ(joined, whole);
    EXPECT_NE(samples("1/1", 8, {"neg"}), whole);
}

TEST(CheckCommand, RefusesBadArguments) {
    EXPECT_ERROR(Report({.ops = {"conv9d"}}), "conv9d", "no such op");
    EXPECT_ERROR(Report({.samples = 0}), "--samples 0");
    EXPECT_ERROR(Report({.ops = {"add"}, .files = {"a.json"}}), "--op");
    EXPECT_ERROR(Report({.models = {{"alexnet"}}}), "alexnet", "resnet18");
    EXPECT_ERROR(Report({.against = "abacus"}), "--against", "abacus");
    EXPECT_ERROR(Report({.files = {"a.json"}, .against = "cpu"}), "its own results");
    EXPECT_ERROR(Report({.json = "/no/such/folder/a.json"}), "cannot write");
    for (const char* shard : {"0/2", "3/2", "1", "1/", "1/2x", "-1/2", ""})
        EXPECT_ERROR(Report({.shard = shard}), "--shard");
}

TEST(CheckCommand, GoesOnWhenItCannotWriteACaseFile) {
    const CaseFolder folder;
    set_case_folder(folder.write("a file", "") + "/below");
    const BackendScope backend = faulty_backend("skips_last_element");
    const Report report({.ops = {"neg"}});
    EXPECT_TRUE(report.has("no case file: cannot write")) << report.text;
    EXPECT_GT(counts_of(report)[1], 2);
}

TEST_P(Check, ReplaysACaseFileOfRelease1_0) {
    EXPECT_EQ(Report({.files = {TENON_FIXTURES "/../tests/samples/release_1_0"}}).last_line(), "1 passed, 0 failed");
}

}  // namespace
}  // namespace tenon::test
