// Process-wide switches. Those with an environment variable start from its value.
#pragma once

#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace tenon {

/// Whether f32 matmul and convolution may use TF32 tensor cores, which keep 10 bits of mantissa. Off by default.
bool tf32_allowed();
void set_tf32_allowed(bool allowed);

/// Whether only kernels that give bit-identical results on every run are used (TENON_DETERMINISTIC).
bool deterministic();
void set_deterministic(bool enabled);

/// Whether, among kernels that accept a heavy op, the fastest is found by timing. If not, and whenever determinism is
/// required, the one with the highest priority runs. On by default.
bool tuning_enabled();
void set_tuning_enabled(bool enabled);

/// The most threads that a CPU kernel uses (TENON_NUM_THREADS, else OMP_NUM_THREADS). By default, the CPUs that the
/// process may run on, within its cgroup's quota, and divided among the ranks that a launcher has started on the host.
int num_threads();
void set_num_threads(int count);

/// Whether freed memory is kept for reuse (TENON_MEMPOOL). Turn it off for sanitizers to see each allocation.
bool memory_pool_enabled();
void set_memory_pool_enabled(bool enabled);

/// Whether new memory, and all that a replay takes for its intermediates, is filled with NaN (TENON_POISON). A kernel
/// that reads what nothing has written then shows.
bool memory_poisoning_enabled();
void set_memory_poisoning_enabled(bool enabled);

/// Where compiled kernels and tuning results are kept (TENON_CACHE_DIR). By default `tenon` in the user's cache folder.
/// One that another user owns or may write to is not used.
std::string cache_folder();
void set_cache_folder(std::string_view folder);

/// Writes every kernel's time from now on to a Perfetto trace (TENON_PROFILE). An empty path finishes the trace, as
/// exit does.
void set_profile_file(const std::string& path);

/// What is logged to stderr (TENON_LOG): trace, debug, info, warning (the default), error or off.
void set_log_level(std::string_view level);

}  // namespace tenon
#pragma GCC visibility pop
