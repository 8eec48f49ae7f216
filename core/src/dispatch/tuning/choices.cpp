#include "choices.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <unistd.h>

#include <set>

#include "backends/device_state.hpp"
#include "dispatch/abi_problem.hpp"
#include "process/private_cache.hpp"

namespace tenon::internal {
namespace {

/// A plugin that is built again may keep its version, so its file counts too.
std::string identity_of(const Plugin& plugin) {
    std::error_code ignored;
    const auto written = std::filesystem::last_write_time(plugin.path, ignored).time_since_epoch().count();
    return text_of(plugin.name, " ", plugin.version, " ", std::filesystem::file_size(plugin.path, ignored), " ",
                   written);
}

/// The variables that keep a plugin from a part of the hardware. What wins under such a cap may lose without it.
std::set<std::string> hardware_caps() {
    std::set<std::string> caps;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        if (std::string_view(*entry).starts_with("TENON_MAX_")) caps.insert(*entry);
    }
    return caps;
}

}  // namespace

std::string choice_key(const Request& request, const Layouts& outputs, const std::vector<const Kernel*>& candidates,
                       plugin::Sizes sizes) {
    const DeviceState& device = request.dispatch.backend->device().state();
    std::string key = text_of(device.description(), "\nthreads ", device.is_cpu() ? request.dispatch.thread_count : 0,
                              ", ranked ", request.dispatch.backend->ranked_count());
    // Another folder is a fresh start, also if neither can be used.
    if (*private_cache_folder() == 0) key += cache_folder();
    for (const std::string& cap : hardware_caps()) key += "\n" + cap;
    for (const Plugin* plugin : request.dispatch.backend->plugins()) key += "\n" + identity_of(*plugin);
    for (const Kernel* kernel : candidates) key += "\n" + kernel->name();
    return key + "\n" + plugin::key_of(*AbiProblem(*candidates[0], request, outputs).raw(), sizes);
}

plugin::Choices kernel_choices() {
    return {private_cache_folder(), "tuning"};
}

}  // namespace tenon::internal
