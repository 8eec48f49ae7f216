#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <atomic>
#include <charconv>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "cpu_share.hpp"
#include "environment.hpp"
#include "serial_scope.hpp"

namespace tenon {

namespace {

using internal::environment;

constexpr int most_threads = 4096;

thread_local bool is_serial = false;

bool environment_flag(const char* name, bool otherwise) {
    const std::string_view value = environment(name);
    if (value.empty()) return otherwise;
    if (value != "0" && value != "1") fail(name, "=", value, ": use 0 or 1");
    return value == "1";
}

int initial_thread_count() {
    const std::string_view value = environment("TENON_NUM_THREADS");
    if (value.empty()) {
        const int asked = internal::leading_number("OMP_NUM_THREADS");
        return asked > 0 ? std::min(asked, most_threads) : internal::share_of_cpus(internal::launched_ranks());
    }
    int count = 0;
    const char* end = value.data() + value.size();
    if (std::from_chars(value.data(), end, count).ptr != end || count < 1 || count > most_threads) {
        fail("TENON_NUM_THREADS=", value, ": use a whole number from 1 to ", most_threads);
    }
    return count;
}

std::string initial_cache_folder() {
    if (const auto folder = environment("TENON_CACHE_DIR"); !folder.empty()) return std::string(folder);
    if (const auto folder = environment("XDG_CACHE_HOME"); !folder.empty()) return text_of(folder, "/tenon");
    if (const auto folder = environment("HOME"); !folder.empty()) return text_of(folder, "/.cache/tenon");
    return "";
}

struct Settings {
    std::atomic<bool> tf32 = false;
    std::atomic<bool> deterministic = environment_flag("TENON_DETERMINISTIC", false);
    std::atomic<bool> tuning = true;
    std::atomic<bool> memory_pool = environment_flag("TENON_MEMPOOL", true);
    std::atomic<bool> poisoning = environment_flag("TENON_POISON", false);
    std::atomic<int> threads = initial_thread_count();
    std::mutex cache_mutex;
    std::string cache_folder = initial_cache_folder();
};

Settings& settings() {
    static auto* const instance = new Settings;
    return *instance;
}

}  // namespace

bool tf32_allowed() {
    return settings().tf32;
}

void set_tf32_allowed(bool allowed) {
    settings().tf32 = allowed;
}

bool deterministic() {
    return settings().deterministic;
}

void set_deterministic(bool enabled) {
    settings().deterministic = enabled;
}

bool tuning_enabled() {
    return settings().tuning;
}

void set_tuning_enabled(bool enabled) {
    settings().tuning = enabled;
}

internal::SerialScope::SerialScope() : was_serial_(std::exchange(is_serial, true)) {}

internal::SerialScope::~SerialScope() {
    is_serial = was_serial_;
}

int num_threads() {
    return is_serial ? 1 : settings().threads.load();
}

void set_num_threads(int count) {
    if (count < 1 || count > most_threads) fail("set_num_threads: ", count, " is not between 1 and ", most_threads);
    settings().threads = count;
}

bool memory_pool_enabled() {
    return settings().memory_pool;
}

void set_memory_pool_enabled(bool enabled) {
    settings().memory_pool = enabled;
}

bool memory_poisoning_enabled() {
    return settings().poisoning;
}

void set_memory_poisoning_enabled(bool enabled) {
    settings().poisoning = enabled;
}

std::string cache_folder() {
    const std::lock_guard lock(settings().cache_mutex);
    return settings().cache_folder;
}

void set_cache_folder(std::string_view folder) {
    const std::lock_guard lock(settings().cache_mutex);
    settings().cache_folder = folder;
}

}  // namespace tenon
