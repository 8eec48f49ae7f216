// An idle OpenMP thread spins for milliseconds, which is the fastest on cores of its own. On shared cores it burns the
// time of the very thread that it waits for. The spin's length is fixed when the runtime loads, but with more threads
// than CPUs the runtime gives up almost at once. So while the cores are crowded, a second pool is kept asleep.
#include "neighbours.hpp"

#include <omp.h>
#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace tenon::onednn {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto check_interval = 40ms;
/// A thread that shares its core is preempted at least this often, and one that does not, hardly ever.
constexpr auto preemption_interval = 10ms;
constexpr auto calm_time = 500ms;

std::atomic<Clock::time_point> crowded_until;
std::atomic<bool> has_sleepers = false;

void keep_sleepers() {
#pragma omp parallel num_threads(omp_get_num_procs() + 1)
    has_sleepers = true;
    while (Clock::now() < crowded_until.load()) std::this_thread::sleep_until(crowded_until.load());
    has_sleepers = false;
}

}  // namespace

void yield_if_crowded() {
    thread_local Clock::time_point checked = Clock::now();
    thread_local long preemptions = -1;
    const Clock::time_point now = Clock::now();
    if (now - checked < check_interval) return;

    rusage usage = {};
    getrusage(RUSAGE_THREAD, &usage);
    const long before = std::exchange(preemptions, usage.ru_nivcsw);
    const auto elapsed = now - std::exchange(checked, now);
    if (before < 0 || (preemptions - before) * preemption_interval < elapsed) return;
    crowded_until = now + calm_time;
    try {
        if (!has_sleepers.exchange(true)) std::thread(keep_sleepers).detach();
    } catch (const std::system_error&) {
        has_sleepers = false;  // without a thread to spare, the others go on spinning
    }
}

bool is_crowded() {
    return Clock::now() < crowded_until.load();
}

void prepare_for_forks() {
    // Only the thread that forks lives on in the child, so only its pool has to be ended. It starts again when needed.
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, [] { has_sleepers = false; });
}

}  // namespace tenon::onednn
