#include "job.hpp"

#include <tenon/plugin/host.hpp>

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

namespace tenon::mpi {
namespace {

/// FNV-1a, since ranks on other hosts may have another `std::hash`.
std::int64_t hash_of(const std::string& text) {
    std::uint64_t hash = 0xcbf29ce484222325;
    for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
    return static_cast<std::int64_t>(hash >> 1);
}

}  // namespace

void check(int status, const char* call) {
    if (status == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = {};
    int length = 0;
    MPI_Error_string(status, text, &length);
    throw std::runtime_error(std::string(call) + " failed: " + text);
}

Job& Job::instance() {
    static auto* const job = new Job;
    return *job;
}

Job::Job() : process_(getpid()) {
    int was_started = 0;
    check(MPI_Initialized(&was_started), "MPI_Initialized");
    if (was_started == 0) {
        int provided = 0;
        check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
    }
    check(MPI_Comm_dup(MPI_COMM_WORLD, &ranks), "MPI_Comm_dup");
    check(MPI_Comm_set_errhandler(ranks, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    check(MPI_Comm_rank(ranks, &rank), "MPI_Comm_rank");
    check(MPI_Comm_size(ranks, &size), "MPI_Comm_size");

    MPI_Comm host = MPI_COMM_NULL;
    check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host), "MPI_Comm_split_type");
    check(MPI_Comm_rank(host, &local_rank), "MPI_Comm_rank");
    check(MPI_Comm_size(host, &local_size), "MPI_Comm_size");
    check(MPI_Comm_free(&host), "MPI_Comm_free");
    if (size > 1 && local_size == size) shared_reduction = SharedReduction::create(ranks);

    // A program that starts MPI also ends it.
    if (was_started == 0) on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
}

std::unique_lock<std::mutex> Job::begin(const std::string& call) {
    std::unique_lock lock(mutex_);
    int has_ended = 0;
    check(MPI_Finalized(&has_ended), "MPI_Finalized");
    if (has_ended != 0) throw std::runtime_error("MPI has already been ended");
    std::int64_t extremes[] = {hash_of(call), -hash_of(call)};
    check(MPI_Allreduce(MPI_IN_PLACE, extremes, 2, MPI_INT64_T, MPI_MAX, ranks), "MPI_Allreduce");
    if (extremes[0] != -extremes[1]) throw std::runtime_error(describe_disagreement(call));
    return lock;
}

std::string Job::describe_disagreement(const std::string& call) const {
    using Text = std::array<char, 256>;
    Text own{};
    call.copy(own.data(), own.size() - 1);
    std::vector<Text> all(size);
    check(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, ranks), "MPI_Allgather");
    int other = 1;
    while (other + 1 < size && all[other] == all[0]) ++other;
    return std::string("the ranks are out of step: rank 0 is at ") + all[0].data() + ", but rank " +
           std::to_string(other) + " is at " + all[other].data();
}

/// Finalising waits for the other ranks, which may be waiting for this one. So a rank that fails, or that ends while
/// others go on to a collective, takes the job with it.
void Job::leave(int exit_status) {
    int has_ended = 0;
    if (getpid() != process_ || MPI_Finalized(&has_ended) != MPI_SUCCESS || has_ended != 0) return;
    std::fflush(nullptr);
    if (exit_status == 0) {
        try {
            begin("the end of its program");
            shared_reduction.reset();
            MPI_Finalize();
            return;
        } catch (const std::exception& error) {
            plugin::log(TENON_LOG_ERROR, error.what());
        }
    }
    MPI_Abort(MPI_COMM_WORLD, exit_status != 0 ? exit_status : 1);
}

}  // namespace tenon::mpi
