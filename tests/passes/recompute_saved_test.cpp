// The pass that lets readers compute a value which was stored for them: this in, that out.
#include <tenon/core/backend.hpp>

#include "expect_pass.hpp"
#include "layers.hpp"

namespace tenon::internal {
namespace {

class RecomputeSaved : public testing::Test {
    BackendScope scope_{"cpu_onednn"};
};

void at_any_size(Graph& graph) {
    recompute_saved(graph, 0);
}

TEST_F(RecomputeSaved, AMapAndAReductionBothStartFromANarrowerResult) {
    expect_pass(at_any_size, R"(
        inputs %0 %1
        outputs %2 %4 %5
        %2 bf16[4, 8], %3 f32[4, 8] = map(%0 f32[4, 8], %1 f32[4, 8]) program="f32 input 0; input 1; add 0 1; bf16 cast 2" results=[2, 3]
        %4 f32[4, 8] = map(%3 f32[4, 8]) program="f32 input 0; exp 0" results=[1]
        %5 f32[1, 8] = reduce(%3 f32[4, 8]) axes=[0] kind="sum")",
                R"(
        inputs %0 %1
        outputs %2 %4 %5
        %2 bf16[4, 8] = map(%0 f32[4, 8], %1 f32[4, 8]) program="f32 input 0; input 1; add 0 1" results=[2]
        %4 f32[4, 8] = map(%2 bf16[4, 8]) program="f32 input 0; exp 0" results=[1]
        %5 f32[1, 8] = map_reduce(%2 bf16[4, 8]) axes=[0] program="f32 input 0; reduce_sum 0" reduced=[1] results=[1] shape=[4, 8])");
}

TEST_F(RecomputeSaved, AValueThatHasMoreDigitsIsNotTakenFromItsRoundedCopy) {
    expect_no_change(at_any_size, R"(
        inputs %0 %1
        outputs %2 %4 %5
        %2 bf16[4, 8], %3 f32[4, 8] = map(%0 f32[4, 8], %1 f32[4, 8]) program="f32 input 0; input 1; add 0 1" results=[2, 2]
        %4 f32[4, 8] = map(%3 f32[4, 8]) program="f32 input 0; exp 0" results=[1]
        %5 f32[1, 8] = reduce(%3 f32[4, 8]) axes=[0] kind="sum")");
}

TEST_F(RecomputeSaved, AReductionStoresItsTotalsInPlaceOfWhatItMakesOfThem) {
    expect_pass(at_any_size, R"(
        inputs %0
        outputs %2
        %1 f32[4, 64] = map_reduce(%0 bf16[4, 64]) axes=[1] program="f32 input 0; reduce_sum 0; div 0 1" reduced=[0] results=[2] shape=[4, 64]
        %2 f32[4, 64] = map(%1 f32[4, 64]) program="f32 input 0; exp 0" results=[1])",
                R"(
        inputs %0
        outputs %2
        %1 f32[4, 1] = map_reduce(%0 bf16[4, 64]) axes=[1] program="f32 input 0; reduce_sum 0" reduced=[1] results=[1] shape=[4, 64]
        %2 f32[4, 64] = map(%0 bf16[4, 64], %1 f32[4, 1]) program="f32 input 0; input 1; div 0 1; exp 2" results=[3])");
}

TEST_F(RecomputeSaved, AWidenedValueIsStoredInSixteenBitsIfItsSourceChanges) {
    expect_pass(at_any_size, R"(
        inputs %0
        outputs %2
        %1 f32[4, 8] = map(%0 bf16[4, 8]/[1, 4]) program="f32 input 0" results=[0]
        %0 bf16[32] = map(%0 bf16[32]) program="f32 input 0; neg 0" results=[1]
        %2 f32[4, 8] = map(%1 f32[4, 8]) program="f32 input 0; exp 0" results=[1])",
                R"(
        inputs %0
        outputs %2
        %1 bf16[4, 8] = map(%0 bf16[4, 8]/[1, 4]) program="f32 input 0" results=[0]
        %0 bf16[32] = map(%0 bf16[32]) program="f32 input 0; neg 0" results=[1]
        %2 f32[4, 8] = map(%1 bf16[4, 8]) program="f32 input 0; exp 0" results=[1])");
}

TEST_F(RecomputeSaved, AValueStaysForAllIfOneReaderNeedsItInMemory) {
    expect_no_change(at_any_size, R"(
        inputs %0
        outputs %2 %3
        %1 f32[4, 4] = map(%0 bf16[4, 4]) program="f32 input 0" results=[0]
        %2 f32[4, 4] = map(%1 f32[4, 4]) program="f32 input 0; exp 0" results=[1]
        %3 f32[4, 4] = matmul(%1 f32[4, 4], %1 f32[4, 4]))");
}

}  // namespace
}  // namespace tenon::internal
