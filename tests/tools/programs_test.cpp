// The programs and libraries, as a user's shell sees them.
#include <sched.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "shell.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

TEST(Backends, ListsPluginsAndStrayFilesAsJson) {
    const TemporaryFolder folder;
    const std::string stray = folder.write("stray.so", "no plugin");
    const Outcome outcome =
        shell("TENON_BACKEND=cpu_reference TENON_PLUGIN_PATH=:" + folder.path() + " ./tenon backends --json");
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    const auto report = nlohmann::json::parse(outcome.output);
    EXPECT_EQ(report["devices"][0]["name"], "cpu");
    EXPECT_EQ(report["rejected"][0]["path"], stray);
    EXPECT_EQ(report["selected"]["plugins"], nlohmann::json::array({"cpu_reference"}));
    EXPECT_HOLDS(report["plugins"].dump(), "scatter_add");
}

TEST(Backends, NeverLooksInTheWorkingDirectory) {
    EXPECT_LACKS(shell("cd ../lib/core_tests && TENON_PLUGIN_PATH=: ../../bin/tenon backends").output, "counter");
}

TEST(Backends, NameAMissingDriverInsteadOfUsingTheCpu) {
    const TemporaryFolder folder;
    fs::copy(program_folder() + "/../lib/core_tests/libtenon_needs_driver.so", folder.path());
    expect_failure("TENON_PLUGIN_PATH=" + folder.path() + " TENON_BACKEND=needs_driver ./tenon bench mlp",
                   "needs_driver was rejected: libtoy_driver.so not found");
}

TEST(Environment, ThreadsFollowTheAffinityMask) {
    const std::string pinned =
        "TENON_BACKEND=cpu taskset -c " + std::to_string(sched_getcpu()) + " ./tenon backends --json";
    EXPECT_EQ(nlohmann::json::parse(shell("TENON_NUM_THREADS= " + pinned).output)["selected"]["threads"], 1);
    EXPECT_EQ(nlohmann::json::parse(shell("TENON_NUM_THREADS=5 " + pinned).output)["selected"]["threads"], 5);
}

TEST(Environment, ThreadsFollowOpenMpsVariableAndALaunchersRanks) {
    const auto threads_with = [](const std::string& variables) -> int {
        const std::string command =
            "env -u TENON_NUM_THREADS -u OMP_NUM_THREADS " + variables + " ./tenon backends --json";
        return nlohmann::json::parse(shell("TENON_BACKEND=cpu " + command).output)["selected"]["threads"];
    };
    const int all = threads_with("");
    EXPECT_EQ(threads_with("OMP_NUM_THREADS=3,1"), 3);
    EXPECT_EQ(threads_with("OMP_NUM_THREADS=3 TENON_NUM_THREADS=5"), 5);
    EXPECT_EQ(threads_with("OMPI_COMM_WORLD_LOCAL_SIZE=2"), std::max(all / 2, 1));
    EXPECT_EQ(threads_with("SLURM_STEP_TASKS_PER_NODE='4096(x2)'"), 1);
    if (std::getenv("ASAN_OPTIONS") != nullptr) return;  // whose runtime has to be loaded first
    EXPECT_EQ(threads_with("OMP_PROC_BIND=true LD_PRELOAD=libgomp.so.1"), all);
}

TEST(Environment, AMisspeltVariableIsNamed) {
    EXPECT_HOLDS(shell("TENON_BAKEND=cpu ./global_tensor").output,
                 "TENON_BAKEND is no variable of Tenon's; did you mean TENON_BACKEND?");
}

TEST(Environment, BadValuesAreErrors) {
    expect_failure("TENON_BACKEND=cpu_onedn ./tenon bench mlp", "TENON_BACKEND=cpu_onedn: no such device or plugin");
    expect_failure("TENON_BACKEND=cuda:99 ./tenon backends", "TENON_BACKEND=cuda:99: no such device");
    expect_failure("TENON_NUM_THREADS=two ./tenon bench mlp", "TENON_NUM_THREADS=two");
    expect_failure("TENON_MEMPOOL=off ./tenon bench mlp", "TENON_MEMPOOL=off");
    expect_failure("TENON_LOG=loud ./tenon bench mlp", "TENON_LOG: 'loud'");
    expect_failure("./tenon bench alexnet", "alexnet");
    expect_failure("./tenon bench mlp --batch 0", "--batch");
}

TEST(Environment, DebugLogShowsEachKernelAndLoadsNoGpuPluginForTheCpu) {
    const std::string log = shell("TENON_BACKEND=cpu_reference TENON_LOG=debug ./global_tensor").output;
    EXPECT_HOLDS(log, "matmul(f32[4, 3], f32[3, 2]) -> f32[4, 2]: cpu_reference");
    EXPECT_LACKS(log, "cuda");
}

TEST(Libraries, LinkOnlyWhatTheirLayerAllows) {
    const std::string library = shell("ldd ../lib/libtenon.so").output;
    EXPECT_HOLDS(library, "libc.so");
    for (const char* name : {"libcu", "libnv", "dnnl", "blas", "gomp", "spdlog", "fmt", "boost", "pcre2", "utf8proc"})
        EXPECT_LACKS(library, name);
    EXPECT_LACKS(shell("ldd ./sample").output, "libtenon-text");
    EXPECT_LACKS(shell("ldd ../lib/libtenon_*.so").output, "libtenon.so");
    for (const char* name : {"cudnn", "cublas"}) EXPECT_LACKS(shell("ldd ../lib/libtenon_cuda_custom.so").output, name);
}

TENON_SUITE_ON_EACH_BACKEND(Programs);

TEST_P(Programs, ExitSilentlyWithTensorsInGlobals) {
    const Outcome outcome = shell(text_of("TENON_BACKEND=", GetParam(), " ./global_tensor"));
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.output, "");
}

TEST_P(Programs, BenchPrintsAJsonLine) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "the reference is never timed";
    const Outcome outcome =
        shell(text_of("TENON_BACKEND=", GetParam(), " ./tenon bench --modes eager mlp --seconds 0"));
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    const auto line = nlohmann::json::parse(outcome.output);
    EXPECT_EQ(line["workload"], "mlp");
    EXPECT_EQ(line["mode"], "eager");
    EXPECT_LE(line["min_ms"], line["ms"]);
}

TEST_P(Programs, BenchComparesLossesWithEagerOnes) {
    if (GetParam() == std::string("cpu_reference")) GTEST_SKIP() << "the reference is too slow for a workload";
    const Outcome outcome =
        shell(text_of("TENON_BACKEND=", GetParam(), " ./tenon bench --modes compile mlp --batch 3 --losses 3"));
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    const auto line = nlohmann::json::parse(outcome.output);
    EXPECT_EQ(line["follows"], true);
    EXPECT_LT(line["losses"][2], line["losses"][0]);
    EXPECT_NEAR(line["losses"][2], line["f32_losses"][2], 3e-3);
}

TEST_P(Programs, BenchFindsThatCompiledGradientsMatchEagerOnes) {
    if (GetParam() != std::string("cpu_onednn")) GTEST_SKIP() << "scripts/test-gpu does this on a GPU";
    for (const char* workload : {"vit --size 35", "bert --size 19", "llama --size 19", "decode --size 19",
                                 "unet --size 13", "mobilenet --size 67", "gnn --size 101"}) {
        const Outcome outcome = shell(text_of("TENON_BACKEND=cpu ./tenon bench --gradients 3 --batch 3 ", workload));
        EXPECT_EQ(outcome.status, 0) << outcome.output;
        EXPECT_HOLDS(outcome.output, R"("matches":true)");
    }
}

/// Forty images, each black but for the row that its label names.
void write_stripes(const TemporaryFolder& folder, const std::string& half) {
    using namespace std::string_literals;
    std::string images = "\0\0\x08\x03\0\0\0\x28\0\0\0\x1C\0\0\0\x1C"s;
    std::string labels = "\0\0\x08\x01\0\0\0\x28"s;
    for (int sample = 0; sample < 40; ++sample) {
        images += std::string(28 * 28, '\0').replace(sample % 10 * 28, 28, 28, '\xFF');
        labels += static_cast<char>(sample % 10);
    }
    folder.write(half + "-images-idx3-ubyte", images);
    folder.write(half + "-labels-idx1-ubyte", labels);
}

TEST_P(Programs, MnistLearnsAndNamesATruncatedFile) {
    const TemporaryFolder folder;
    write_stripes(folder, "train");
    write_stripes(folder, "t10k");
    const std::string command = text_of("TENON_BACKEND=", GetParam(), " ./mnist --epochs 3 --data ", folder.path());
    const Outcome outcome = shell(command);
    EXPECT_EQ(outcome.status, 0);
    EXPECT_TRUE(outcome.output.ends_with("\ntest accuracy 1.0000\n")) << outcome.output;

    fs::resize_file(folder.path() + "/t10k-images-idx3-ubyte", 1000);
    expect_failure(command, "t10k-images-idx3-ubyte: it is truncated");
}

TEST_P(Programs, MnistResumesWithItsLog) {
    const TemporaryFolder folder;
    write_stripes(folder, "train");
    write_stripes(folder, "t10k");
    const auto mnist = [&](const char* name, int epochs) {
        const std::string stem = folder.path() + "/" + name;
        return text_of("TENON_DETERMINISTIC=1 TENON_BACKEND=", GetParam(), " ./mnist --data ", folder.path(),
                       " --checkpoint ", stem, " --log ", stem, ".csv --epochs ", epochs);
    };
    ASSERT_EQ(shell(mnist("straight", 2) + " && " + mnist("resumed", 1)).status, 0);
    const std::string resumed = shell(mnist("resumed", 2)).output;
    EXPECT_LACKS(resumed, "epoch 1");
    EXPECT_HOLDS(resumed, "epoch 2");
    const Outcome log = shell("cd " + folder.path() + " && cmp straight resumed && cat resumed.csv");
    EXPECT_TRUE(log.output.starts_with("epoch,train_loss,test_accuracy\n1,2.")) << log.output;
    EXPECT_EQ(std::ranges::count(log.output, '\n'), 3);
    expect_failure(mnist("resumed", 3) + " --model cnn", "/resumed: model: the tensors do not fit");
}

TEST(Sample, TrainsAndSavesAsWritten) {
    const TemporaryFolder folder;
    const Outcome outcome = shell("cd " + folder.path() + " && '" + program_folder() + "/sample'");
    ASSERT_EQ(outcome.status, 0) << outcome.output;
    const StateDict tensors = load_tensors(folder.path() + "/mlp.safetensors").tensors;
    EXPECT_EQ(tensors.size(), 4);
    EXPECT_EQ(tensors.at("hidden.weight").shape(), Shape(512, 784));
    EXPECT_EQ(tensors.at("head.bias").shape(), Shape(10));
}

}  // namespace
}  // namespace tenon::test
