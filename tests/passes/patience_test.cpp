// When eager problems on an accelerator are worth autotuning.
#include "dispatch/tuning/patience.hpp"

#include <gtest/gtest.h>

namespace tenon::internal {
namespace {

/// A call of a model with four problems in each layer. Returns whether any use found them settled.
bool call_model(int layers, bool has_new_size) {
    bool has_settled = false;
    for (int use = 0; use < 4 * layers; ++use) {
        if (has_new_size && use < 4) note_new_problem();
        has_settled |= have_problems_settled();
    }
    return has_settled;
}

int calls_until_settled(int layers) {
    int calls = 1;
    while (!call_model(layers, false)) ++calls;
    return calls;
}

TEST(Patience, LastsTwiceAsLongAsNewSizesKeptComing) {
    calls_until_settled(24);
    for (int length = 0; length < 50; ++length) EXPECT_FALSE(call_model(24, true)) << length;
    EXPECT_EQ(calls_until_settled(24), 98);

    // Another model starts afresh.
    EXPECT_FALSE(call_model(24, true));
    EXPECT_EQ(calls_until_settled(24), 2);
}

}  // namespace
}  // namespace tenon::internal
