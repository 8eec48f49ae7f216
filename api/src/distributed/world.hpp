// The processes of a job, and what their hosts tell each other.
#pragma once

#include <tenon/core/op.hpp>

#include <string>
#include <vector>

namespace tenon::internal {

struct World {
    /// Without a launcher no collective runs. With one they all do, even in a world of one.
    bool is_launched = false;
    int rank = 0;
    int size = 1;
    int local_rank = 0;
    int local_size = 1;
};

/// Joins on first use.
const World& world();

/// 0 unless the program has joined. It does not join, since a launcher may also start unrelated runs.
int rank_if_joined();

// These need a launcher, and run at once, even while a function is recorded. `call` says in an error what this rank
// was doing, and must be the same on all ranks.

/// Waits for all ranks.
void meet(const std::string& call);

/// The elementwise "sum", "min" or "max" of all ranks' numbers.
std::vector<std::int64_t> combine(std::vector<std::int64_t> numbers, const char* reduction, const std::string& call);

/// Rank 0's numbers.
std::vector<std::int64_t> from_first_rank(std::vector<std::int64_t> numbers, const std::string& call);

/// The text of rank `root`.
std::string text_from(int root, std::string text, const std::string& call);

/// Sets up collectives on a device, the first time that it is asked to.
void connect(Device device);

}  // namespace tenon::internal
