// How many threads a process takes when no setting says.
#pragma once

namespace tenon::internal {

/// The ranks that a launcher has started on this host, going by its variables; else 1.
int launched_ranks();

/// The CPUs that this process may run on, within an even share for each of `ranks` of the launcher's and of the quota.
int share_of_cpus(int ranks);

}  // namespace tenon::internal
