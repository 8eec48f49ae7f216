// cuda_custom's kernels compile for GPUs that are not here, and fit them.
//
//     gpu_limits_tests [--all]
//
// Every launch is checked as far as it can be without compiling, and a selection is compiled. `--all` compiles them
// all, which takes hours.
#include <cuda_occupancy.h>
#include <gtest/gtest.h>
#include <tenon/core/backend.hpp>

#include <atomic>
#include <thread>

#include "compiler/compiler.hpp"
#include "cubin.hpp"
#include "planning/limits.hpp"
#include "problems.hpp"
#include "selection.hpp"

namespace tenon::gpu_limits {
namespace {

using cuda_custom::Compiler;
using cuda_custom::Step;

bool compiles_all = false;

/// The blocks that a multiprocessor holds at once, by the toolkit's own calculator.
int resident_blocks(const Card& card, const KernelNeeds& needs, const Step& step) {
    cudaOccDeviceProp device;
    device.computeMajor = card.architecture / 10;
    device.computeMinor = card.architecture % 10;
    device.maxThreadsPerBlock = 1024;
    device.maxThreadsPerMultiprocessor = card.threads_per_multiprocessor;
    device.regsPerBlock = device.regsPerMultiprocessor = 64 << 10;
    device.warpSize = 32;
    device.sharedMemPerBlock = 48 << 10;
    device.sharedMemPerMultiprocessor = card.shared_bytes + card.reserved_bytes;
    device.numSms = card.multiprocessors;
    device.sharedMemPerBlockOptin = card.shared_bytes;
    device.reservedSharedMemPerBlock = card.reserved_bytes;

    cudaOccFuncAttributes kernel;
    kernel.maxThreadsPerBlock = needs.most_threads;
    kernel.numRegs = needs.registers;
    kernel.sharedSizeBytes = needs.static_shared_bytes;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = card.shared_bytes - needs.static_shared_bytes;

    const cudaOccDeviceState state;
    cudaOccResult result{};
    const cudaOccError status = cudaOccMaxActiveBlocksPerMultiprocessor(
        &result, &device, &kernel, &state, static_cast<int>(step.threads), step.shared_bytes);
    if (status != CUDA_OCC_SUCCESS) throw std::runtime_error("the occupancy calculator fails");
    return result.activeBlocksPerMultiprocessor;
}

/// Why the card could not make the launch, or nothing.
std::string obstacle_to(const Step& step, const std::string& cubin, const Card& card) {
    const KernelNeeds needs = needs_of(cubin, step.entry, card);
    if (needs.static_shared_bytes + step.shared_bytes > card.shared_bytes) return "too much shared memory";
    if (step.shared_bytes > 0 && needs.static_shared_bytes > step.static_shared_bytes)
        return std::to_string(needs.static_shared_bytes) + " bytes of static shared memory, which is more than planned";
    if (step.threads > needs.most_threads) return "more threads than it was compiled for";
    const int resident = resident_blocks(card, needs, step);
    if (resident == 0) return "no block is resident";
    if (step.is_cooperative && step.blocks > resident * card.multiprocessors) return "not all blocks are resident";
    if (step.cluster_size > card.largest_cluster || step.blocks % step.cluster_size != 0) return "unfit clusters";
    return "";
}

/// The problems are planned once for all tests.
const std::vector<PlannedLaunch>& all_launches() {
    static const std::vector<PlannedLaunch> launches = [] {
        add_plugin_folder(PLUGIN_FOLDER);
        for (std::size_t index = 0; index < std::size(cards); ++index)
            EXPECT_EQ(run_problems("planned:" + std::to_string(index)), std::vector<std::string>())
                << cards[index].name;
        return planned_launches();
    }();
    return launches;
}

TEST(GpuLimits, NoPlannerAsksForMoreThanACardHas) {
    for (const auto& [card, step] : all_launches()) {
        if (const std::optional<std::string> limit = cuda_custom::exceeded_limit(step, gpu_of(*card)))
            ADD_FAILURE() << card->name << ": " << *limit << ", in\n" << step.source;
    }
}

TEST(GpuLimits, TheProblemsReachEveryKernelFile) {
    std::set<std::string> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(KERNEL_FOLDER)) {
        if (entry.path().extension() == ".cu") files.insert(entry.path().filename());
    }
    ASSERT_FALSE(files.empty());
    for (const PlannedLaunch& launch : all_launches()) files.erase(file_of(launch.step.source));
    // CUDA 12.0 cannot compile these, so they must not be planned there.
    const std::set<std::string> recurrences{"recurrence.cu", "recurrence_backward.cu"};
    EXPECT_EQ(files, cuda_custom::compiler_version() < 12010 ? recurrences : std::set<std::string>());
}

void expect_fits(const Compilation& compilation, const std::vector<const Step*>& steps) try {
    const auto& [card, source] = compilation;
    const std::string image = Compiler(card->architecture, plugin::DiskCache(KERNEL_CACHE)).image(source);
    if (!image.starts_with("\177ELF")) return;  // PTX, for a card that is newer than the toolkit
    for (const Step* step : steps)
        EXPECT_EQ(obstacle_to(*step, image, *card), "") << card->name << ", " << step->entry << " of\n" << source;
} catch (const std::exception& error) {
    ADD_FAILURE() << compilation.first->name << ": " << error.what();
}

TEST(GpuLimits, KernelsCompileForEachCardAndFitIt) {
    std::map<Compilation, std::vector<const Step*>> steps;
    for (const auto& [card, step] : all_launches()) steps[{card, step.source}].push_back(&step);
    const std::set<Compilation> selected = select_compilations(all_launches());
    std::vector<Compilation> chosen(selected.begin(), selected.end());
    for (const auto& entry : steps) {
        if (compiles_all && !selected.contains(entry.first)) chosen.push_back(entry.first);
    }
    ASSERT_FALSE(chosen.empty());
    std::cout << "compiling " << chosen.size() << " of " << steps.size() << " kernels" << std::endl;

    std::atomic<std::size_t> next = 0;
    std::vector<std::jthread> threads;
    while (threads.size() < std::clamp(std::thread::hardware_concurrency(), 1U, 16U)) {
        threads.emplace_back([&] {
            for (std::size_t at = next++; at < chosen.size(); at = next++)
                expect_fits(chosen[at], steps.at(chosen[at]));
        });
    }
}

TEST(GpuLimits, LaunchesThatDoNotFitAreFound) {
    const std::string source = R"(#include "elements.cuh"
KERNEL shift(f32* values) {
    __shared__ f32 fixed[1000];
    extern __shared__ f32 rest[];
    fixed[threadIdx.x] = rest[threadIdx.x] = values[threadIdx.x];
    __syncthreads();
    values[threadIdx.x] = fixed[threadIdx.x + 1] + rest[threadIdx.x + 2];
})";
    for (const Card& card : cards) {
        SCOPED_TRACE(card.name);
        const std::string cubin = Compiler(card.architecture, plugin::DiskCache("")).image(source);
        if (!cubin.starts_with("\177ELF")) continue;
        const Step largest{.entry = "shift",
                           .blocks = card.multiprocessors,
                           .shared_bytes = card.shared_bytes - 4000,
                           .static_shared_bytes = 4000,
                           .is_cooperative = true};
        EXPECT_EQ(obstacle_to(largest, cubin, card), "");
        EXPECT_TRUE(cuda_custom::if_within_limits(cuda_custom::Recipe{{largest}}, gpu_of(card)));

        const std::pair<void (*)(Step&), const char*> excesses[] = {
            {[](Step& step) { step.shared_bytes += 1; }, "too much shared memory"},
            {[](Step& step) { step.threads = 2048; }, "more threads than it was compiled for"},
            {[](Step& step) { step.blocks += 1; }, "not all blocks are resident"},
            {[](Step& step) { step.blocks = step.cluster_size = 32; }, "unfit clusters"}};
        for (const auto& [exceed, obstacle] : excesses) {
            Step step = largest;
            exceed(step);
            EXPECT_EQ(obstacle_to(step, cubin, card), obstacle);
            EXPECT_FALSE(cuda_custom::if_within_limits(cuda_custom::Recipe{{largest, step}}, gpu_of(card))) << obstacle;
        }
    }
}

}  // namespace
}  // namespace tenon::gpu_limits

int main(int count, char** words) {
    testing::InitGoogleTest(&count, words);
    tenon::gpu_limits::compiles_all = count == 2 && words[1] == std::string_view("--all");
    if (count > 1 && !tenon::gpu_limits::compiles_all) {
        std::cerr << "usage: gpu_limits_tests [--all]\n";
        return 2;
    }
    return RUN_ALL_TESTS();
}
