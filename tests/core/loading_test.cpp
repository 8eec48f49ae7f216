// Files and tables that the loader must survive. tests/core/plugins/misfit.cpp has the odd tables.
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "../tools/shell.hpp"
#include "fixtures.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

/// A file or an oddity, and the start of the reason that it gets.
struct Refusal {
    std::string name;
    std::string reason;
};

class Loading : public WithTestPlugins {
protected:
    static std::string built(const std::string& name) { return test_plugin_folder() + "/libtenon_" + name + ".so"; }

    std::string at(const std::string& name) const { return folder.path() + "/" + name; }

    void add_misfit(const std::string& oddity) const {
        fs::copy(program_folder() + "/../lib/misfit/libtenon_misfit.so", at(oddity + ".so"));
    }

    /// Runs the command in a process of its own, whose plugin path is the folder.
    Outcome tenon(const std::string& arguments, const std::string& backend = "cpu_reference") const {
        return shell("TENON_BACKEND=" + backend + " TENON_PLUGIN_PATH='" + folder.path() + "' ./tenon " + arguments);
    }

    /// Returns the whole report.
    std::string expect_listed(const std::vector<Refusal>& refusals, const std::string& ending = "") const {
        const Outcome outcome = tenon("backends");
        EXPECT_EQ(outcome.status, 0);
        for (const auto& [name, reason] : refusals)
            EXPECT_HOLDS(outcome.output, "\n  " + at(name + ending) + ": " + reason);
        return outcome.output;
    }

    TemporaryFolder folder;
};

std::string reason_for(const std::string& path) {
    std::string reasons;
    for (const Rejection& file : inventory().rejected) {
        if (fs::path(file.path) == fs::path(path).lexically_normal()) reasons += file.reason;
    }
    return reasons.empty() ? "not rejected" : reasons;
}

Tensor square(const Tensor& x) {
    return matmul(x, x);
}

TEST_F(Loading, ListsEachStrayFileBesideAGoodPlugin) {
    fs::copy(built("counter"), at("good.so"));
    folder.write("empty.so", "");
    folder.write("text.so", std::string(200, 'x'));
    folder.write("notes.txt", "hello");
    fs::create_directory(at("folder.so"));
    ASSERT_EQ(mkfifo(at("pipe.so").c_str(), 0600), 0);
    fs::create_symlink("loop.so", at("loop.so"));
    fs::create_symlink("nowhere", at("dangling.so"));
    fs::copy(test_plugin_folder() + "/libtoy_driver.so", at("library.so"));
    fs::copy(built("needs_driver"), at("driverless.so"));
    fs::copy(built("undefined_symbol"), at("undefined.so"));
    fs::copy(at("good.so"), at("twin.so"));
    fs::create_hard_link(at("good.so"), at("hard_link.so"));

    const std::string report = expect_listed({
        {"empty.so", "file too short"},
        {"text.so", "invalid ELF header"},
        {"notes.txt", "its name does not end in .so"},
        {"folder.so", "not a regular file"},
        {"pipe.so", "not a regular file"},
        {"loop.so", "Too many levels of symbolic links"},
        {"dangling.so", "No such file or directory"},
        {"library.so", "it does not export tenon_plugin_entry"},
        {"driverless.so", "libtoy_driver.so not found"},
        {"undefined.so", "undefined symbol: driver_is_ready"},
        {"twin.so", "a plugin called counter was already loaded from " + at("good.so")},
        {"hard_link.so", "it is the same library as " + at("good.so")},
    });
    EXPECT_HOLDS(report, "plugin counter 1 (" + at("good.so") + ")");
    EXPECT_HOLDS(tenon("backends", "counter").output, "selected: cpu, with counter cpu_");

    const Outcome driverless = tenon("check --op relu", "driverless");
    EXPECT_EQ(driverless.status, 1);
    EXPECT_HOLDS(driverless.output, "driverless was rejected: libtoy_driver.so not found");
    EXPECT_LACKS(driverless.output, "passed");
}

TEST_F(Loading, RejectsAPluginThatIsCutOffAnywhere) {
    const std::uintmax_t size = fs::file_size(built("counter"));
    std::vector<Refusal> refusals;
    for (const std::uintmax_t kept : {64UL, 1000UL, 4096UL, size / 2, size - 1}) {
        refusals.push_back({std::to_string(kept) + ".so", "it is truncated"});
        fs::copy(built("counter"), at(refusals.back().name));
        fs::resize_file(at(refusals.back().name), kept);
    }
    expect_listed(refusals);
}

TEST_F(Loading, ListsEachBadTableWithItsReason) {
    const std::vector<Refusal> refusals = {
        {"newer_major", "it was built for ABI 2.0, but this is 1."},
        {"older_major", "it was built for ABI 0.0, but this is 1."},
        {"unsized_plugin", "its tenon_plugin has a struct_size of 0"},
        {"unsized_kernel", "kernel 2 has a struct_size of 0"},
        {"unsized_kind", "device kind 0 has a struct_size of 0"},
        {"unsized_capture", "the capture extension of unsized_capture has a struct_size of 0"},
        {"too_short_plugin", "it counts 5 kernels, but their list is null"},
        {"too_short_kernel", "kernel 2 lacks `run`"},
        {"too_short_kind", "device kind 0 lacks `download`"},
        {"too_short_capture", "the capture extension of too_short_capture lacks `destroy`"},
        {"negative_kernels", "it counts -1 kernels"},
        {"negative_kinds", "it counts -2 device kinds"},
        {"negative_devices", "device kind 0 counts -3 devices"},
        {"null_kinds", "it counts 1 device kinds, but their list is null"},
        {"null_kernel", "kernel 2 is null"},
        {"null_kind", "device kind 0 is null"},
        {"no_name", "it lacks `name`"},
        {"empty_name", "it lacks `name`"},
        {"comma_in_name", "TENON_BACKEND could not select 'a,b'"},
        {"no_op", "kernel 2 lacks `op`"},
        {"no_device_kind", "kernel 2 lacks `device_kind`"},
        {"no_prepare", "kernel 2 lacks `prepare`"},
        {"no_kind_name", "device kind 0 lacks `name`"},
        {"colon_in_kind", "TENON_BACKEND could not select 'a:0'"},
        {"no_describe", "device kind 0 lacks `describe`"},
        {"no_open", "device kind 0 lacks `open`"},
        {"no_allocate", "device kind 0 lacks `allocate`"},
        {"no_release", "device kind 0 lacks `release`"},
        {"no_create_stream", "device kind 0 lacks `create_stream`"},
        {"no_synchronize", "device kind 0 lacks `synchronize`"},
        {"no_upload", "device kind 0 lacks `upload`"},
        {"no_capture", "the capture extension of no_capture lacks `capture`"},
        {"no_launch", "the capture extension of no_launch lacks `launch`"},
        {"same_name_2", "a plugin called same_name was already loaded from " + at("same_name_1.so")},
        {"same_kind_2", "the device kind same_kind is already provided by same_kind_1"},
        {"kind_twice", "it offers the device kind kind_twice twice"},
        {"second_cpu", "the device kind cpu is Tenon's own"},
        {"entry_fails", "no licence"},
        {"entry_throws", "its entry point threw: no firmware"},
        {"entry_throws_a_number", "its entry point threw something that is no std::exception"},
    };
    for (const Refusal& refusal : refusals) add_misfit(refusal.name);
    add_misfit("same_name_1");
    add_misfit("same_kind_1");
    const std::string report = expect_listed(refusals, ".so");
    EXPECT_HOLDS(report, "same_name_1:0");
    EXPECT_LACKS(report, "same_name_2:0");
    expect_failure("TENON_BACKEND=same_kind_2 TENON_PLUGIN_PATH='" + folder.path() + "' ./tenon check",
                   "same_kind_2 was rejected: the device kind same_kind is already provided");
}

TEST_F(Loading, BlamesNoPluginForTheComplaintOfAnother) {
    add_misfit("entry_complains");
    add_misfit("entry_fails_silently");
    expect_listed({{"entry_fails_silently.so", "it failed without giving a reason"}});
}

TEST_F(Loading, ComputesWithTablesOfOtherSizesAndANewerMinorVersion) {
    const std::pair<std::string, bool> oddities_and_captures[] = {
        {"newer_minor", true},    {"longer_plugin", true},  {"longer_kernel", true},
        {"longer_kind", true},    {"longer_capture", true}, {"shorter_kernel", true},
        {"half_a_pointer", true}, {"shorter_kind", false},  {"nothing_optional", false},
    };
    for (const auto& [oddity, captures] : oddities_and_captures) {
        SCOPED_TRACE(oddity);
        add_misfit(oddity);
        add_plugin_folder(folder.path());
        const BackendScope scope(oddity);
        EXPECT_EQ(current_device().kind(), oddity);
        auto compiled = compile([](const Tensor& x) { return square(x) + 1; });
        const Tensor x = floats({{1, 2}, {3, 4}});  // a graph is made for an address that recurs
        const std::string log = log_of([&] {
            for (int call = 0; call < 3; ++call) EXPECT_CLOSE(compiled(x), {{8, 11}, {16, 23}});
        });
        EXPECT_EQ(log.find("launches a graph") != std::string::npos, captures) << log;
    }
    EXPECT_HOLDS(tenon("backends").output, "plugin nothing_optional  (");
}

TEST_F(Loading, APluginWhoseTableEndsBeforeItsKernelsStillOffersMemory) {
    add_misfit("shorter_plugin");
    add_plugin_folder(folder.path());
    const BackendScope scope("shorter_plugin");
    EXPECT_TRUE(current_plugins()[0].kernels.empty());
    EXPECT_EQ(floats({1, 2}).to_vector<float>(), std::vector<float>({1, 2}));
}

TEST_F(Loading, AFailingKernelIsAnErrorAndTheDeviceGoesOn) {
    const Refusal failures[] = {
        {"prepare_fails", "no plan"},          {"prepare_runs_out", "no room"},
        {"load_fails_once", "no compiler"},    {"run_fails", "no power"},
        {"run_gives_a_new_status", "too hot"}, {"run_fails_silently", "it failed without giving a reason"},
    };
    for (const Refusal& failure : failures) {
        add_misfit(failure.name);
        add_plugin_folder(folder.path());
        const BackendScope scope(failure.name);
        const Tensor x = floats({{1, 2}, {3, 4}});
        EXPECT_ERROR(square(x), "matmul: " + failure.reason + " (" + failure.name + ")");
        EXPECT_CLOSE(x + x, {{2, 4}, {6, 8}});
    }
    EXPECT_THROW(square(ones({2, 2}, {.device = "prepare_runs_out"})), OutOfMemory);
    EXPECT_CLOSE(square(ones({2, 2}, {.device = "load_fails_once"})), {{2, 2}, {2, 2}});
}

TEST_F(Loading, ADeviceThatDoesNotOpenIsAnError) {
    add_misfit("open_fails");
    const Outcome outcome = tenon("backends", "open_fails");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_HOLDS(outcome.output, "the card is busy (open_fails:0)");
}

TEST_F(Loading, CopesWithOddFileNames) {
    struct Name {
        std::string on_disk;
        std::string as_text;
        std::string as_json;
    };
    const Name names[] = {
        {" two  words ", " two  words ", " two  words "},
        {"new\nline", "new\\x0aline", "new\\nline"},
        {"latin\xE9", "latin\xE9", "latin\uFFFD"},
        {"\"%s\\): {}", "\"%s\\): {}", "\\\"%s\\\\): {}"},
        {std::string(240, 'n'), std::string(240, 'n'), std::string(240, 'n')},
    };
    for (const Name& name : names) {
        fs::copy(built("counter"), at(name.on_disk + ".so"));
        folder.write(name.on_disk + "_stray.so", "");
        const std::string text = expect_listed({{name.as_text + "_stray.so", "file too short\n"}});
        EXPECT_HOLDS(text, "plugin counter 1 (" + at(name.as_text) + ".so)\n");
        const Outcome json = tenon("backends --json");
        EXPECT_EQ(json.status, 0);
        EXPECT_HOLDS(json.output, "\"" + at(name.as_json) + ".so\",\n      \"kernels\"");
        EXPECT_HOLDS(json.output, "\"" + at(name.as_json) + "_stray.so\",\n      \"reason\": \"file too short\"");
        fs::remove(at(name.on_disk + ".so"));
    }
}

TEST_F(Loading, FindsALinkedPluginsDriverBesideItsFile) {
    fs::create_symlink(built("needs_driver"), at("linked.so"));
    expect_listed({{"linked.so", "no card is plugged in"}});
}

TEST_F(Loading, FollowsALinkInAFoldersPathBeforeGoingUp) {
    fs::create_directory_symlink(test_plugin_folder(), at("link"));
    const Outcome outcome = shell("TENON_PLUGIN_PATH='" + at("link/../core_tests") + "' ./tenon backends");
    EXPECT_HOLDS(outcome.output, "plugin counter 1 (");
}

/// Root may read anything, so `body` runs on a thread that has given up its capabilities.
void without_privileges(const std::function<void()>& body) {
    std::thread([&] {
        __user_cap_header_struct this_thread{.version = _LINUX_CAPABILITY_VERSION_3, .pid = 0};
        __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
        ASSERT_EQ(syscall(SYS_capset, &this_thread, none), 0);
        body();
    }).join();
}

TEST_F(Loading, ListsEachUnreadableFolderOnce) {
    for (const std::string name : {"locked", "only_listable", "open"}) {
        fs::create_directory(at(name));
        fs::copy(built("counter"), at(name + "/plugin.so"));
    }
    fs::permissions(at("locked"), fs::perms::none);
    fs::permissions(at("only_listable"), fs::perms::owner_read);
    fs::permissions(at("open/plugin.so"), fs::perms::none);
    fs::create_symlink("loop", at("loop"));
    folder.write("file", "");
    inventory();  // the other plugins may lie where only root can read

    without_privileges([&] {
        for (const char* name : {"locked", "only_listable", "open", "loop", "file", "absent", "locked"})
            add_plugin_folder(at(name));
        inventory();
    });
    EXPECT_EQ(reason_for(at("locked")), "cannot read this folder: Permission denied");
    EXPECT_EQ(reason_for(at("only_listable/plugin.so")), "Permission denied");
    EXPECT_HOLDS(reason_for(at("open/plugin.so")), "Permission denied");
    EXPECT_EQ(reason_for(at("loop")), "cannot read this folder: Too many levels of symbolic links");
    EXPECT_EQ(reason_for(at("file")), "cannot read this folder: Not a directory");
    EXPECT_EQ(reason_for(at("absent")), "cannot read this folder: No such file or directory");
    for (const char* name : {"locked", "only_listable"}) fs::permissions(at(name), fs::perms::owner_all);
}

TEST_F(Loading, TakesAFileOnceHoweverItIsReached) {
    fs::create_symlink(built("counter"), at("libtenon_alias.so"));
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
    const auto plugins_of = [](const char* selection) {
        const BackendScope scope(selection);
        std::string names;
        for (const PluginInfo& plugin : current_plugins()) names += plugin.name + " ";
        return names;
    };
    const bool has_tuned = fs::exists(program_folder() + "/../lib/libtenon_cpu_onednn.so");
    EXPECT_EQ(plugins_of("counter"), has_tuned ? "counter cpu_onednn cpu_reference " : "counter cpu_reference ");
    EXPECT_EQ(plugins_of("counter,cpu_reference"), "counter cpu_reference ");
    EXPECT_EQ(plugins_of("cpu_reference"), "cpu_reference ");
    const BackendScope toy("toy_device");
    EXPECT_EQ(current_device(), Device("toy:0"));
}

TEST_F(Loading, CheckTestsOnlyTheNamedPlugin) {
    fs::copy(built("counter"), folder.path());
    EXPECT_HOLDS(tenon("check --op matmul --samples 1", "counter").output, "Checking counter,cpu_reference on cpu");
}

TEST_F(Loading, ALostPluginIsSaidOnceWithItsReason) {
    fs::copy(program_folder() + "/../lib/libtenon.so.2", at("libtenon.so.2"));
    fs::copy(program_folder() + "/../lib/libtenon_cpu_reference.so", folder.path());
    const std::string run = "TENON_BACKEND= LD_PRELOAD='" + at("libtenon.so.2") + "' ./global_tensor";
    if (std::getenv("ASAN_OPTIONS") != nullptr) GTEST_SKIP() << "its runtime has to be loaded first";
    const std::string slow =
        "[tenon warning] the CPU has no kernels but those of cpu_reference, which are many times slower\n";
    EXPECT_EQ(shell(run).output, slow);

    fs::copy(built("needs_driver"), at("libtenon_cpu_onednn.so"));
    const std::string lost_gpu = folder.write("libtenon_cuda_custom.so", "no plugin");
    const std::string output = shell(run).output;
    EXPECT_HOLDS(output, "going on without " + lost_gpu);
    EXPECT_HOLDS(output, "libtenon_cpu_onednn.so: libtoy_driver.so not found\n" + slow);
    EXPECT_EQ(std::ranges::count(output, '\n'), 3) << output;
}

}  // namespace
}  // namespace tenon::test
