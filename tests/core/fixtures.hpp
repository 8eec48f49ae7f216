#pragma once

#include "testing.hpp"

namespace tenon::test {

/// Where the plugins of tests/core/plugins are built.
inline std::string test_plugin_folder() {
    return program_folder() + "/../lib/core_tests";
}

/// Tests that have those plugins on the search path.
class WithTestPlugins : public testing::Test {
protected:
    static void SetUpTestSuite() { add_plugin_folder(test_plugin_folder()); }
};

/// What is logged at the level `info` while `body` runs.
inline std::string log_of(const std::function<void()>& body) {
    testing::internal::CaptureStderr();
    set_log_level("info");
    EXPECT_NO_THROW(body());
    set_log_level("warning");
    return testing::internal::GetCapturedStderr();
}

}  // namespace tenon::test
