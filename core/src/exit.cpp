#include "exit.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace tenon::internal {
namespace {

/// A kernel that is stuck must not keep the process alive.
constexpr std::chrono::seconds longest_wait{10};

std::atomic<bool> has_begun_to_exit = false;
std::atomic<int> all_delays = 0;
/// A signal handler may exit from inside a kernel.
thread_local int own_delays = 0;

/// The exiting thread's own objects are destroyed before any static one, however late that was made. A handler given to
/// `atexit` would come after those that a library makes on first use.
struct ExitWatch {
    ~ExitWatch() {
        has_begun_to_exit = true;
        const auto deadline = std::chrono::steady_clock::now() + longest_wait;
        while (all_delays > own_delays && std::chrono::steady_clock::now() < deadline)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
};

[[gnu::constructor]] void watch_for_exit() {
    if (gettid() != getpid()) return;  // another thread may end long before the process
    thread_local const ExitWatch main_thread;
    pthread_atfork(nullptr, nullptr, [] { all_delays = own_delays; });  // a child has none of the other threads
}

}  // namespace

bool is_exiting() {
    return has_begun_to_exit;
}

ExitDelay::ExitDelay() {
    ++own_delays;
    ++all_delays;
}

ExitDelay::~ExitDelay() {
    --all_delays;
    --own_delays;
}

}  // namespace tenon::internal
