// This process's part in an MPI job, from its start to the process's exit.
#pragma once

#include <mpi.h>

#include <mutex>
#include <string>

#include "shared_reduction.hpp"

namespace tenon::mpi {

/// Throws unless `status` is success.
void check(int status, const char* call);

class Job {
public:
    /// Starts MPI on first use, unless the program has done so. The result lives for ever.
    static Job& instance();

    /// Waits until all ranks have come to a collective, and throws on all of them unless they describe it alike. MPI
    /// itself would hang, or mix up their data. The collective runs while the result is held.
    std::unique_lock<std::mutex> begin(const std::string& call);

    MPI_Comm ranks = MPI_COMM_NULL;
    int rank = 0;
    int size = 1;
    int local_rank = 0;
    int local_size = 1;
    /// Null unless there are several ranks, all on this host.
    std::unique_ptr<SharedReduction> shared_reduction;

private:
    Job();

    std::string describe_disagreement(const std::string& call) const;
    void leave(int exit_status);

    std::mutex mutex_;
    int process_;
};

}  // namespace tenon::mpi
