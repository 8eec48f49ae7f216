// Starting jobs as a user does. Their ranks talk over shared memory and loopback only.
#include <csignal>
#include <filesystem>

#include "../tools/shell.hpp"

namespace tenon::test {
namespace {

constexpr const char* everyday_tests = "./ranks --gtest_brief=1 --gtest_filter='-Fault.*:SlowCollective.*'";

bool was_built(const std::string& plugin) {
    return std::filesystem::exists(program_folder() + "/../lib/libtenon_" + plugin + ".so");
}

class Jobs : public testing::Test {
protected:
    void SetUp() override {
        if (!was_built("cpu_mpi")) GTEST_SKIP() << "this build has no cpu_mpi";
    }

    /// A job that hangs has the status 124.
    Outcome launch(int ranks, const std::string& program, const std::string& variables = "TENON_BACKEND=cpu") const {
        return shell(
            text_of(variables, " SHARED_FOLDER=", folder.path(),
                    " ASAN_OPTIONS=detect_leaks=0"  // Open MPI leaks, in modules that it has unloaded by then
                    " HWLOC_COMPONENTS=-gl,-opencl OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader"
                    " OMPI_MCA_osc=sm OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_vader_single_copy_mechanism=none"
                    " OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0"
                    " NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket NCCL_IB_DISABLE=1 NCCL_NET_PLUGIN=none NCCL_RAS_ENABLE=0"
                    " timeout -k 5 180 mpirun --allow-run-as-root --oversubscribe --bind-to none --host localhost:",
                    ranks, " -n ", ranks, " ", program, " </dev/null"));
    }

    TemporaryFolder folder;
};

void expect_passes(const Outcome& outcome, int ranks) {
    EXPECT_EQ(outcome.status, 0) << outcome.output;
    int passes = 0;
    for (std::size_t at = 0; (at = outcome.output.find("[  PASSED  ]", at)) != std::string::npos; ++at) ++passes;
    EXPECT_EQ(passes, ranks) << outcome.output;
    EXPECT_LACKS(outcome.output, "] 0 tests");
}

TEST_F(Jobs, OfTwoAndThenThreeRanksTrainAsOneProcess) {
    expect_passes(launch(2, everyday_tests), 2);
    expect_passes(launch(3, everyday_tests), 3);
    EXPECT_EQ(load_tensors(folder.path() + "/run").tensors.at("steps/value").item(), 6);
}

TEST_F(Jobs, EndWithAWholeCheckpointWhenARankStops) {
    for (const auto& [test, fragment] :
         {std::pair("Throws", "matmul"), {"Dies", "signal 9"}, {"EndsEarly", "rank 1 is at the end of its program"}}) {
        SCOPED_TRACE(test);
        const Outcome outcome = launch(2, text_of("./ranks --gtest_filter=Fault.", test));
        EXPECT_EQ(outcome.status, test == std::string("Dies") ? 128 + SIGKILL : 1) << outcome.output;
        EXPECT_HOLDS(outcome.output, fragment);
        const StateDict saved = load_tensors(folder.path() + "/run").tensors;
        const double steps = saved.at("steps/value").item();
        EXPECT_TRUE(steps == 2 || steps == 3) << steps;
        EXPECT_CLOSE(saved.at("model/weight"), full({64, 64}, steps));
        std::filesystem::remove(folder.path() + "/run");
    }
}

TEST_F(Jobs, RunTheExample) {
    // Nine images, each with a bright row that tells its class.
    std::string images("\0\0\x08\x03\0\0\0\x09\0\0\0\x1c\0\0\0\x1c", 16);
    std::string labels("\0\0\x08\x01\0\0\0\x09", 8);
    for (char label = 0; label < 9; ++label) {
        images += std::string(28 * 28, 73).replace(28 * label, 28, 28, '\xff');
        labels += label;
    }
    for (const std::string split : {"train", "t10k"}) {
        folder.write(split + "-images-idx3-ubyte", images);
        folder.write(split + "-labels-idx1-ubyte", labels);
    }
    const Outcome outcome = launch(2, "./distributed --epochs 4 --data " + folder.path());
    EXPECT_EQ(outcome.status, 0);
    EXPECT_HOLDS(outcome.output, "in a world of 2");
    EXPECT_TRUE(outcome.output.ends_with("\ntest accuracy 1.0000\n")) << outcome.output;
}

class CudaJobs : public Jobs {
protected:
    void SetUp() override {
        for (const DeviceInfo& device : inventory().devices) gpu_count += device.name.starts_with("cuda") ? 1 : 0;
        if (gpu_count == 0 || !was_built("cuda_nccl")) GTEST_SKIP() << "there is no GPU, or no cuda_nccl";
    }

    int gpu_count = 0;
};

TEST_F(CudaJobs, UseNcclEagerlyAndInCapturedSteps) {
    const int ranks = std::min(gpu_count, 3);
    const Outcome outcome = launch(ranks, everyday_tests, "TENON_BACKEND=cuda TENON_LOG=info");
    expect_passes(outcome, ranks);
    EXPECT_HOLDS(outcome.output, "loaded cuda_nccl");
    EXPECT_LACKS(outcome.output, "runs on the CPU");
    EXPECT_LACKS(outcome.output, "one by one");
}

TEST_F(CudaJobs, KeepTheOrderOfStreams) {
    const Outcome outcome = launch(1, "./ranks --gtest_filter='SlowCollective.*'",
                                   "TENON_BACKEND=cuda TENON_PLUGIN_PATH=../lib/slow_collective");
    expect_passes(outcome, 1);
    EXPECT_LACKS(outcome.output, "one by one");
}

TEST(WithoutALauncher, AProgramIsAWorldOfOneAndLoadsNoMpi) {
    const TemporaryFolder folder;
    const Outcome outcome =
        shell(text_of("TENON_BACKEND=cpu TENON_LOG=info SHARED_FOLDER=", folder.path(), " ", everyday_tests));
    expect_passes(outcome, 1);
    EXPECT_HOLDS(outcome.output, "loaded cpu_reference");
    EXPECT_LACKS(outcome.output, "cpu_mpi");
    for (const char* name : {"libmpi", "libnccl"}) EXPECT_LACKS(shell("ldd ../lib/libtenon.so ./ranks").output, name);
}

TEST(WithoutALauncher, TasksThatCannotMeetAreAnError) {
    expect_failure("SLURM_STEP_NUM_TASKS=2 ./distributed", "srun --mpi=pmix");
}

}  // namespace
}  // namespace tenon::test
