#include "cpu_share.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include "cpu_quota.hpp"
#include "environment.hpp"

namespace tenon::internal {
namespace {

int cpus_of(pid_t process) {
    cpu_set_t allowed;
    return sched_getaffinity(process, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

/// Under OMP_PROC_BIND, an OpenMP that the program links has bound this thread before `main`, but knows what there was.
int own_cpus() {
    const auto count = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_procs"));
    return std::max(cpus_of(0), count != nullptr ? count() : 1);
}

}  // namespace

int launched_ranks() {
    for (const char* name :
         {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_WORLD_SIZE", "SLURM_STEP_TASKS_PER_NODE"}) {
        if (const int ranks = leading_number(name); ranks > 0) return ranks;
    }
    return 1;
}

int share_of_cpus(int ranks) {
    const int own = own_cpus();
    return std::clamp(std::min(std::max(own, cpus_of(getppid())), cpu_quota()) / ranks, 1, own);
}

}  // namespace tenon::internal
