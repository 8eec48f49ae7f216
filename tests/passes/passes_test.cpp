// Each pass on small graphs: this in, that out.
#include "passes/passes.hpp"

#include <gtest/gtest.h>
#include <tenon/core/backend.hpp>
#include <tenon/core/error.hpp>

#include "expect_pass.hpp"
#include "passes/constant_work.hpp"

namespace tenon::internal {
namespace {

class Passes : public testing::Test {
    BackendScope scope_{"cpu_reference"};
};

TEST_F(Passes, TextIsReadAsItIsPrinted) {
    const std::string text =
        "inputs %0 %1\noutputs %3 %4\nsizes %1:256\n"
        "%2 f32[4, 4] = matmul(%0 f32[4, 4], %1 f32[4, 4]/[1, 4]+64)\n"
        "%3 bool[4, 4] = map(%2 f32[4, 4], f64 0.1, i64 -3) program=\"f32 input 0; constant 0.25; bool lt 0 1\" "
        "results=[2]\n"
        "%4 f32[4, 4], none = reduce(%2 f32[4, 4], none) axes=[] eps=1e-05 kind=\"sum\"\n";
    EXPECT_EQ(to_string(parse_graph(text)), text);
}

TEST_F(Passes, DecomposeLeavesWhatAKernelTakes) {
    expect_pass(decompose, R"(
        inputs %0 %1
        outputs %2 %3
        %2 f32[4], %3 f32[4] = map_each(%0 f32[4], %1 f32[4]) count=[2] program="f32 input 0; exp 0" results=[1])",
                R"(
        inputs %0 %1
        outputs %2 %3
        %2 f32[4] = map(%0 f32[4]) count=[2] program="f32 input 0; exp 0" results=[1]
        %3 f32[4] = map(%1 f32[4]) count=[2] program="f32 input 0; exp 0" results=[1])");
}

TEST_F(Passes, DeadWorkGoesButWritesToInputsStay) {
    expect_pass(remove_dead_work, R"(
        inputs %0 %1
        %2 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %3 f32[2, 2] = matmul(%2 f32[2, 2], %2 f32[2, 2])
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2]))",
                R"(
        inputs %0 %1
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2]))");
}

TEST_F(Passes, RepeatedWorkIsSharedUnlessAWriteComesBetween) {
    expect_pass(remove_repeated_work, R"(
        inputs %0
        outputs %3
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %2 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %3 f32[2, 2] = matmul(%1 f32[2, 2], %2 f32[2, 2]))",
                R"(
        inputs %0
        outputs %3
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %3 f32[2, 2] = matmul(%1 f32[2, 2], %1 f32[2, 2]))");
    expect_no_change(remove_repeated_work, R"(
        inputs %0
        outputs %3
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %0 f32[2] = map(f64 1) program="f32 input 0" results=[0]
        %2 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %3 f32[2, 2] = matmul(%1 f32[2, 2], %2 f32[2, 2]))");
}

TEST_F(Passes, RepeatedWorkIsNotSharedAcrossThePeak) {
    expect_no_change(remove_repeated_work, R"(
        inputs %0
        outputs %6
        %1 f32[8, 8] = matmul(%0 f32[8, 1], %0 f32[1, 8])
        %2 f32[8, 1] = matmul(%1 f32[8, 8], %0 f32[8, 1])
        %3 f32[8, 64] = matmul(%2 f32[8, 1], %0 f32[1, 64])
        %4 f32[8, 1] = matmul(%3 f32[8, 64], %0 f32[64, 1])
        %5 f32[8, 8] = matmul(%0 f32[8, 1], %0 f32[1, 8])
        %6 f32[8, 1] = matmul(%5 f32[8, 8], %4 f32[8, 1]))");
}

TEST_F(Passes, AKernelWritesToThePlaceOfItsCopy) {
    expect_pass(remove_copies, R"(
        inputs %0
        outputs %2
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %2 f32[2, 2]/[4, 1]+8 = map(%1 f32[2, 2]) program="f32 input 0" results=[0])",
                R"(
        inputs %0
        outputs %2
        %2 f32[2, 2]/[4, 1]+8 = matmul(%0 f32[2, 2], %0 f32[2, 2]))");
}

TEST_F(Passes, MapsFuseAndKeepWhatIsReadLater) {
    expect_pass(fuse_maps, R"(
        inputs %0
        outputs %2 %3
        %1 f32[4] = map(%0 f32[4]) program="f32 input 0; exp 0" results=[1]
        %2 f32[4] = map(%1 f32[4]) program="f32 input 0; neg 0" results=[1]
        %3 f32[4] = map(%2 f32[4], f64 2) program="f32 input 0; input 1; mul 0 1" results=[2])",
                R"(
        inputs %0
        outputs %2 %3
        %3 f32[4], %2 f32[4] = map(%0 f32[4], f64 2) program="f32 input 0; exp 0; neg 1; input 1; mul 2 3" results=[4, 2])");
}

TEST_F(Passes, AMapStaysBeforeAWriteToItsInputAndApartFromATransposedReader) {
    expect_no_change(fuse_maps, R"(
        inputs %0 %1
        outputs %3
        %2 f32[2, 2] = map(%0 f32[2, 2]) program="f32 input 0; exp 0" results=[1]
        %0 f32[2, 2] = matmul(%1 f32[2, 2], %1 f32[2, 2])
        %3 f32[2, 2] = map(%2 f32[2, 2]) program="f32 input 0; neg 0" results=[1])");
    expect_no_change(fuse_maps, R"(
        inputs %0
        outputs %2
        %1 f32[2, 2] = map(%0 f32[2, 2]) program="f32 input 0; exp 0" results=[1]
        %2 f32[2, 2] = map(%1 f32[2, 2]/[1, 2]) program="f32 input 0; neg 0" results=[1])");
}

TEST_F(Passes, AReductionTakesInItsMapWhereTheBackendCan) {
    const std::string before = R"(
        inputs %0
        outputs %2
        %1 f32[4, 8] = map(%0 f32[4, 8]) program="f32 input 0; exp 0" results=[1]
        %2 f32[4, 1] = reduce(%1 f32[4, 8]) axes=[1] kind="sum")";
    expect_no_change(fuse_groups, before);
    const BackendScope tuned("cpu_onednn");
    expect_pass(fuse_groups, before, R"(
        inputs %0
        outputs %2
        %2 f32[4, 1] = map_reduce(%0 f32[4, 8]) axes=[1] program="f32 input 0; exp 0; reduce_sum 1" reduced=[1] results=[2] shape=[4, 8])");
}

TEST_F(Passes, AReductionTakesTheShapeOfAMapThatSplitsItsAxes) {
    const BackendScope tuned("cpu_onednn");
    expect_pass(fuse_groups, R"(
        inputs %0 %1
        outputs %3
        %2 f32[2, 3, 8] = map(%0 f32[2, 3, 8], %1 f32[2, 1, 8]) program="f32 input 0; input 1; mul 0 1" results=[2]
        %3 f32[6, 1] = reduce(%2 f32[6, 8]) axes=[1] kind="sum")",
                R"(
        inputs %0 %1
        outputs %3
        %3 f32[2, 3, 1] = map_reduce(%0 f32[2, 3, 8], %1 f32[2, 1, 8]) axes=[2] program="f32 input 0; input 1; mul 0 1; reduce_sum 2" reduced=[1] results=[3] shape=[2, 3, 8])");
}

TEST_F(Passes, AReductionStaysApartFromALargeTransposingCopy) {
    const BackendScope tuned("cpu_onednn");
    expect_no_change(fuse_groups, R"(
        inputs %0
        outputs %1 %2
        %1 f32[8, 512, 196] = map(%0 f32[8, 512, 196]/[100352, 1, 512]) program="f32 input 0" results=[0]
        %2 f32[1, 196] = reduce(%1 f32[4096, 196]) axes=[0] kind="sum")");
}

TEST_F(Passes, OnlyAMapOverAWholeTemporaryGetsANewOne) {
    expect_pass(separate_overwrites, R"(
        inputs %0
        %1 f32[4] = map(%0 f32[4]) program="f32 input 0; exp 0" results=[1]
        %1 f32[4] = map(%1 f32[4]) program="f32 input 0; neg 0" results=[1]
        %1 f32[2] = map(%1 f32[2]) program="f32 input 0; neg 0" results=[1]
        %0 f32[4] = map(%1 f32[4]) program="f32 input 0; exp 0" results=[1])",
                R"(
        inputs %0
        %1 f32[4] = map(%0 f32[4]) program="f32 input 0; exp 0" results=[1]
        %2 f32[4] = map(%1 f32[4]) program="f32 input 0; neg 0" results=[1]
        %2 f32[2] = map(%2 f32[2]) program="f32 input 0; neg 0" results=[1]
        %0 f32[4] = map(%2 f32[4]) program="f32 input 0; exp 0" results=[1])");
}

TEST_F(Passes, EightSmallMapsBecomeOne) {
    const BackendScope tuned("cpu_onednn");
    const std::string program = R"( program="f32 input 0; exp 0" results=[1])";
    std::string maps, inputs, outputs;
    for (int at = 1; at <= 8; ++at) {
        const std::string header = text_of("inputs %0\noutputs %1 %2 %3 %4 %5 %6 %7", at == 8 ? " %8\n" : "\n");
        const std::string input = text_of("%0 f32[4]+", 16 * at), output = text_of("%", at, " f32[4]");
        maps += text_of(output, " = map(", input, ")", program, "\n");
        inputs += text_of(at > 1 ? ", " : "", input);
        outputs += text_of(at > 1 ? ", " : "", output);
        if (at == 7) expect_no_change(gather_maps, header + maps);
        if (at == 8)
            expect_pass(gather_maps, header + maps,
                        text_of(header, outputs, " = map_each(", inputs, ") count=[8]", program));
    }
}

const std::string outer_product = "%1 f32[64, 64] = matmul(%0 f32[64, 1], %0 f32[1, 64])\n";
const std::string peak = R"(
    %2 f32[64, 128] = matmul(%0 f32[64, 1], %0 f32[1, 128])
    %3 f32[64, 1] = matmul(%2 f32[64, 128], %0 f32[128, 1])
)";
const std::string overwriting = "%0 f32[1] = map(f64 1) program=\"f32 input 0\" results=[0]\n";

TEST_F(Passes, ALargeResultWaitsUntilThePeakIsOverUnlessItsInputChanges) {
    const std::string header = "inputs %0\noutputs %4\n", use = "%4 f32[64, 1] = matmul(%1 f32[64, 64], %3 f32[64, 1])";
    expect_pass(postpone_large_results, header + outer_product + peak + use, header + peak + outer_product + use);
    expect_no_change(postpone_large_results, header + outer_product + overwriting + peak + use);
}

TEST_F(Passes, ACheapResultIsComputedAgainAfterThePeakUnlessItsInputChanges) {
    const auto within = [](std::size_t limit) { return [=](Graph& graph) { recompute_beyond(graph, limit); }; };
    const std::string start =
        "inputs %0\noutputs %4 %5\n" + outer_product + "%5 f32[64, 1] = matmul(%1 f32[64, 64], %0 f32[64, 1])" + peak;
    const std::string use = "%4 f32[64, 1] = matmul(%1 f32[64, 64], %3 f32[64, 1])";
    expect_pass(within(34'000), start + use, start + R"(
        %6 f32[64, 64] = matmul(%0 f32[64, 1], %0 f32[1, 64])
        %4 f32[64, 1] = matmul(%6 f32[64, 64], %3 f32[64, 1]))");
    expect_no_change(within(50'000), start + use);
    expect_no_change(within(34'000), start + overwriting + use);
}

TEST_F(Passes, AMapOverwritesATemporaryThatIsDead) {
    expect_pass(reuse_inputs, R"(
        inputs %0
        outputs %4
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %2 f32[2, 2] = map(%1 f32[2, 2]) program="f32 input 0; exp 0" results=[1]
        %3 f32[2, 2] = map(%2 f32[2, 2]) program="f32 input 0; neg 0" results=[1]
        %4 f32[2, 2] = matmul(%2 f32[2, 2], %3 f32[2, 2]))",
                R"(
        inputs %0
        outputs %4
        %1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])
        %1 f32[2, 2] = map(%1 f32[2, 2]) program="f32 input 0; exp 0" results=[1]
        %3 f32[2, 2] = map(%1 f32[2, 2]) program="f32 input 0; neg 0" results=[1]
        %4 f32[2, 2] = matmul(%1 f32[2, 2], %3 f32[2, 2]))");
}

TEST_F(Passes, WorkOnWeightsAloneIsSplitOffInParts) {
    Graph graph = parse_graph(R"(
        inputs %0 %1 %2
        outputs %6
        %3 f32[2, 2] = matmul(%1 f32[2, 2], %1 f32[2, 2])
        %4 f32[2, 2] = matmul(%0 f32[2, 2], %3 f32[2, 2])
        %5 f32[2, 2] = matmul(%1 f32[2, 2], %2 f32[2, 2])
        %6 f32[2, 2] = matmul(%4 f32[2, 2], %5 f32[2, 2]))");
    const std::vector<ConstantPart> parts = split_off_constant_work(graph, {false, true, true});
    EXPECT_EQ(to_string(graph),
              "inputs %0 %1 %3\noutputs %4\n%2 f32[2, 2] = matmul(%0 f32[2, 2], %1 f32[2, 2])\n%4 f32[2, 2] = "
              "matmul(%2 f32[2, 2], %3 f32[2, 2])\n");
    ASSERT_EQ(parts.size(), 2);
    EXPECT_EQ(to_string(parts[0].graph), "inputs %0\noutputs %1\n%1 f32[2, 2] = matmul(%0 f32[2, 2], %0 f32[2, 2])\n");
    EXPECT_EQ(parts[1].numbers, (std::vector<std::size_t>{1, 2, 5}));
}

}  // namespace
}  // namespace tenon::internal
