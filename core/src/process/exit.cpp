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
std::atomic<int> delays = 0;
pthread_t watched_thread;

/// It need not wait for itself, and must not: a signal handler may exit from inside a kernel.
bool is_watched_thread() {
    return pthread_equal(pthread_self(), watched_thread) != 0;
}

/// The exiting thread's own objects are destroyed before any static one, however late that was made. A handler given to
/// `atexit` would come after those that a library makes on first use.
struct ExitWatch {
    ~ExitWatch() {
        has_begun_to_exit = true;
        const auto deadline = std::chrono::steady_clock::now() + longest_wait;
        while (delays > 0 && std::chrono::steady_clock::now() < deadline)
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
};

[[gnu::constructor]] void watch_for_exit() {
    if (gettid() != getpid()) return;  // another thread may end long before the process
    thread_local const ExitWatch main_thread;
    watched_thread = pthread_self();
    pthread_atfork(nullptr, nullptr, [] { delays = 0; });  // a child has none of the other threads
}

}  // namespace

bool is_exiting() {
    return has_begun_to_exit;
}

ExitDelay::ExitDelay() {
    if (!is_watched_thread()) ++delays;
}

ExitDelay::~ExitDelay() {
    if (!is_watched_thread()) --delays;
}

}  // namespace tenon::internal
