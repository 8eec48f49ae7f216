// Choosing among kernels by trial. The rivals differ from the built-in kernel a hundredfold, so no load changes a
// result.
#include <unistd.h>
#include <tenon/plugin/disk_cache.hpp>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "testing.hpp"

namespace tenon::test {
namespace {

namespace fs = std::filesystem;

// Inner sizes that each rival accepts.
constexpr int for_quick = 3072;
constexpr int for_slow = 16;
constexpr int for_wrong = 2048;
constexpr int for_wrong_and_sound = 2051;

bool holds(const std::string& text, std::string_view part) {
    return text.find(part) != std::string::npos;
}

class Tuning : public testing::Test {
protected:
    void SetUp() override {
        if (!fs::exists(program_folder() + "/../lib/libtenon_cpu_onednn.so"))
            GTEST_SKIP() << "cpu_onednn was not built";
        add_plugin_folder(program_folder() + "/../lib/rival");
        set_cache_folder(folder_.path() + "/cache");
        set_num_threads(1);
    }

    void TearDown() override {
        set_cache_folder(usual_folder_);
        set_num_threads(usual_threads_);
        set_deterministic(false);
    }

    /// The debug log of a product whose size is new, so that it has no plan, but is in the same bucket as the others.
    static std::string log_of_product(int inner, const char* backend = "cpu", double error = 0) {
        static int rows = 256;
        const BackendScope scope(backend);
        rows = rows < 504 ? rows + 8 : 264;
        const Tensor a = full({1, inner}, 0.5).expand({rows, inner});
        const Tensor b = ones({inner, 1}).expand({inner, 256});
        testing::internal::CaptureStderr();
        set_log_level("debug");
        const Tensor product = matmul(a, b);
        set_log_level("warning");
        const std::string log = testing::internal::GetCapturedStderr();
        EXPECT_CLOSE(product, full(product.shape(), inner * 0.5 + error));
        return log;
    }

    /// Moves the cache, as if another process had written it.
    std::string move_cache() const {
        const std::string moved = cache_folder() + "-moved";
        fs::rename(cache_folder(), moved);
        set_cache_folder(moved);
        return moved;
    }

    TemporaryFolder folder_;

private:
    std::string usual_folder_ = cache_folder();
    int usual_threads_ = num_threads();
};

TEST_F(Tuning, AFasterKernelWins) {
    EXPECT_PRED2(holds, log_of_product(for_quick), "]: rival/quick\n");
}

TEST_F(Tuning, ASlowerKernelLoses) {
    const std::string log = log_of_product(for_slow);
    EXPECT_PRED2(holds, log, " rival/slow ");
    EXPECT_PRED2(holds, log, "]: cpu_onednn/");
}

TEST_F(Tuning, AWrongKernelIsDroppedWithAWarning) {
    const std::string log = log_of_product(for_wrong);
    EXPECT_PRED2(holds, log, "warning");
    EXPECT_PRED2(holds, log, "kernel rival/wrong is not used for matmul(");
    EXPECT_PRED2(holds, log_of_product(for_wrong), "]: cpu_onednn/");
}

TEST_F(Tuning, ADefaultThatIsWrongLosesToTheTruth) {
    const std::string log = log_of_product(for_wrong_and_sound, "rival");
    EXPECT_PRED2(holds, log, "kernel rival/wrong is not used for matmul(");
    EXPECT_PRED2(holds, log, "]: rival/sound\n");
}

TEST_F(Tuning, NamedPluginsKeepTheirOrder) {
    EXPECT_PRED2(holds, log_of_product(for_wrong, "rival,cpu_onednn", 1), "]: rival/wrong\n");
    EXPECT_PRED2(holds, log_of_product(for_quick, "cpu_onednn,rival"), "]: cpu_onednn/");
}

TEST_F(Tuning, DeterminismGoesByPriority) {
    set_deterministic(true);
    const std::string log = log_of_product(for_quick);
    EXPECT_PRED2(holds, log, "]: cpu_onednn/");
    EXPECT_FALSE(holds(log, "timed")) << log;
    EXPECT_FALSE(fs::exists(cache_folder()));
}

TEST_F(Tuning, TheWinnerIsKeptOnDisk) {
    EXPECT_PRED2(holds, log_of_product(for_quick), "timed matmul(");
    move_cache();
    const std::string log = log_of_product(for_quick);
    EXPECT_FALSE(holds(log, "timed")) << log;
    EXPECT_PRED2(holds, log, "]: rival/quick\n");
}

TEST_F(Tuning, AWinnerUnderACapOnTheHardwareIsKeptApart) {
    setenv("TENON_MAX_RIVAL_CORES", "1", 1);
    EXPECT_PRED2(holds, log_of_product(for_quick), "timed matmul(");
    EXPECT_FALSE(holds(log_of_product(for_quick), "timed"));
    unsetenv("TENON_MAX_RIVAL_CORES");
    EXPECT_PRED2(holds, log_of_product(for_quick), "timed matmul(");
}

TEST_F(Tuning, ADamagedCacheCostsOnlyAnotherTrial) {
    log_of_product(for_quick);
    for (const bool truncates : {false, true}) {
        for (const auto& file : fs::directory_iterator(move_cache() + "/tuning")) {
            if (truncates) fs::resize_file(file, file.file_size() - 1);
            if (!truncates) std::fstream(file.path()).seekp(-5, std::ios::end) << "wrong";
        }
        const std::string log = log_of_product(for_quick);
        EXPECT_PRED2(holds, log, "timed matmul(");
        EXPECT_PRED2(holds, log, "]: rival/quick\n");
    }
}

TEST_F(Tuning, ACacheThatCannotBeWrittenCostsOneTrialForEachProcess) {
    set_cache_folder(folder_.write("file", "") + "/cache");
    EXPECT_PRED2(holds, log_of_product(for_quick), "timed matmul(");
    const std::string log = log_of_product(for_quick);
    EXPECT_FALSE(holds(log, "timed")) << log;
    EXPECT_PRED2(holds, log, "]: rival/quick\n");
}

TEST_F(Tuning, TheCacheIsPrivate) {
    log_of_product(for_quick);
    const fs::path tuning = cache_folder() + "/tuning";
    for (const fs::path& path : {tuning.parent_path(), tuning, fs::directory_iterator(tuning)->path()})
        EXPECT_EQ(fs::status(path).permissions() & ~fs::perms::owner_all, fs::perms::none) << path;
}

TEST_F(Tuning, ACacheThatOthersCouldHaveWrittenIsNotRead) {
    log_of_product(for_quick);
    fs::permissions(move_cache(), fs::perms::all);
    const std::string log = log_of_product(for_quick);
    EXPECT_PRED2(holds, log, "others may write to");
    EXPECT_PRED2(holds, log, "timed matmul(");

    fs::permissions(move_cache(), fs::perms::owner_all);
    for (const auto& file : fs::directory_iterator(cache_folder() + "/tuning")) fs::permissions(file, fs::perms::all);
    EXPECT_PRED2(holds, log_of_product(for_quick), "timed matmul(");

    // Only root can give a folder away.
    if (chown(move_cache().c_str(), geteuid() + 1, getegid()) != 0) return;
    EXPECT_PRED2(holds, log_of_product(for_quick), "belongs to another user");
}

TEST(DiskCache, DropsWhatWasUsedLeastRecentlyBeyondItsLimit) {
    const TemporaryFolder folder;
    const std::string foreign = folder.write("notes", std::string(200'000, 'x'));
    const plugin::DiskCache cache(folder.path(), 100'000);
    for (int at = 0; at < 30; ++at) {
        cache.store(std::to_string(at), std::string(10'000, 'x'));
        const timespec long_ago[] = {{at, 0}, {at, 0}};
        utimensat(AT_FDCWD, (folder.path() + "/" + plugin::digest(std::to_string(at))).c_str(), long_ago, 0);
        EXPECT_TRUE(cache.find("0")) << at;
    }
    EXPECT_TRUE(cache.find("29"));
    EXPECT_FALSE(cache.find("20"));
    EXPECT_TRUE(fs::exists(foreign));
}

}  // namespace
}  // namespace tenon::test
