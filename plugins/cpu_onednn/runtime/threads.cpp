#include "threads.hpp"

#include <omp.h>

#include <exception>
#include <mutex>

#include "neighbours.hpp"

namespace tenon::onednn {

void run_in_parallel(int parts, void (*call)(const void* body, int part), const void* body) {
    std::mutex mutex;
    std::exception_ptr failure;
    int failed_part = parts;
    yield_if_crowded();
#pragma omp parallel num_threads(parts)
    for (int part = omp_get_thread_num(); part < parts; part += omp_get_num_threads()) {
        try {
            call(body, part);
        } catch (...) {
            const std::lock_guard lock(mutex);
            if (part < failed_part) failure = std::current_exception();
            failed_part = std::min(part, failed_part);
        }
    }
    if (failure) std::rethrow_exception(failure);
}

bool can_start_team(int count) {
    return omp_in_parallel() == 0 && omp_get_max_active_levels() > 0 && count <= omp_get_thread_limit();
}

LibraryThreads::LibraryThreads(int count) : previous_count_(omp_get_max_threads()), was_dynamic_(omp_get_dynamic()) {
    if (count > 1) yield_if_crowded();
    omp_set_num_threads(count);
    omp_set_dynamic(0);
}

LibraryThreads::~LibraryThreads() {
    omp_set_num_threads(previous_count_);
    omp_set_dynamic(was_dynamic_);
}

}  // namespace tenon::onednn
