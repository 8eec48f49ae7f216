#include <filesystem>

#include "fixtures.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

using Loading = WithTestPlugins;

std::string reason_for(const std::string& path) {
    for (const Rejection& file : inventory().rejected) {
        if (fs::path(file.path) == fs::path(path).lexically_normal()) return file.reason;
    }
    return "not rejected";
}

#define EXPECT_REASON(path, fragment) EXPECT_PRED_FORMAT2(testing::IsSubstring, fragment, reason_for(path))

TEST_F(Loading, ListsEachStrayFileWithItsReason) {
    const TemporaryFolder folder;
    const std::string prefix = folder.path() + "/libtenon_";
    folder.write("libtenon_empty.so", "");
    folder.write("libtenon_text.so", std::string(200, 'x'));
    folder.write("notes.txt", "hello");
    fs::create_directory(prefix + "folder.so");
    fs::create_symlink(prefix + "loop.so", prefix + "loop.so");
    fs::copy(test_plugin_folder() + "/libtenon_counter.so", prefix + "twin.so");
    add_plugin_folder(folder.path());
    add_plugin_folder(folder.path() + "/absent");

    EXPECT_EQ(reason_for(prefix + "empty.so"), "file too short");
    EXPECT_EQ(reason_for(prefix + "text.so"), "invalid ELF header");
    EXPECT_REASON(folder.path() + "/notes.txt", ".so");
    EXPECT_REASON(prefix + "folder.so", "not a regular file");
    EXPECT_REASON(prefix + "loop.so", "symbolic links");
    EXPECT_REASON(prefix + "twin.so", "counter was already loaded");
    EXPECT_REASON(folder.path() + "/absent", "cannot read this folder");
    EXPECT_REASON(test_plugin_folder() + "/libtoy_driver.so", "tenon_plugin_entry");
    EXPECT_REASON(test_plugin_folder() + "/libtenon_from_the_future.so", "ABI 2.0");
    EXPECT_REASON(test_plugin_folder() + "/libtenon_needs_driver.so", "no card is plugged in");

    const BackendScope scope("counter");
    EXPECT_CLOSE(ones(2) + 1, {2, 2});
}

TEST_F(Loading, TakesAFileOnceHoweverItIsReached) {
    const TemporaryFolder folder;
    fs::create_symlink(test_plugin_folder() + "/libtenon_counter.so", folder.path() + "/libtenon_alias.so");
    const Inventory before = inventory();
    add_plugin_folder(folder.path());
    add_plugin_folder(test_plugin_folder());
    EXPECT_EQ(inventory().plugins.size(), before.plugins.size());
    EXPECT_EQ(inventory().rejected.size(), before.rejected.size());

    const BackendScope scope("counter");
    EXPECT_EQ(Tensor(apply(*find_op("count"), {ones(1)})[0]).get<int>(2), 1);
}

TEST_F(Loading, ANameThatCannotBeHadIsAnError) {
    const Device device = current_device();
    EXPECT_ERROR(const BackendScope scope("cpu_onednnn"), "cpu_onednnn", "Available: cpu", "cpu_reference");
    EXPECT_ERROR(const BackendScope scope("needs_driver"), "needs_driver was rejected: no card is plugged in");
    EXPECT_ERROR(const BackendScope scope("toy:2"), "no such device", "toy:1");
    EXPECT_ERROR(const BackendScope scope("toy:x"), "no such device");
    EXPECT_ERROR(const BackendScope scope("counter,toy"), "counter has no kernels for toy:0");
    EXPECT_ERROR(const BackendScope scope(","), "names no device");
    EXPECT_ERROR(set_default_backend("tpu"), "tpu");
    EXPECT_ERROR(zeros(1, {.device = "tpu"}), "tpu", "no such device");
    EXPECT_EQ(current_device(), device);
}

TEST_F(Loading, NamedPluginsComeBeforeTheDevicesOwn) {
    const BackendScope scope("counter");
    ASSERT_EQ(current_plugins().size(), 2);
    EXPECT_EQ(current_plugins()[0].name, "counter");
    EXPECT_EQ(current_plugins()[1].name, "cpu_reference");
    const BackendScope toy("toy_device");
    EXPECT_EQ(current_device(), Device("toy:0"));
}

}  // namespace
}  // namespace tenon::test
