// Choosing a device and the plugins that compute on it, and seeing what there is to choose from.
#pragma once

#include <tenon/core/device.hpp>
#include <tenon/plugin/dtype.hpp>

#include <algorithm>
#include <vector>

namespace tenon::internal {
class Backend;
}  // namespace tenon::internal

#pragma GCC visibility push(default)
namespace tenon {

/// Selects a backend for this thread while it lives. New tensors go to its device, and ops on that device use its
/// plugins. `selection` is written as TENON_BACKEND is: "cuda:1", "cpu_reference", "mine,cpu_onednn".
class BackendScope {
public:
    [[nodiscard]] explicit BackendScope(std::string_view selection);
    ~BackendScope();
    BackendScope(const BackendScope&) = delete;
    BackendScope& operator=(const BackendScope&) = delete;

private:
    friend class internal::Backend;
    const internal::Backend* backend_;
    const BackendScope* outer_;
};

/// Replaces TENON_BACKEND for the whole process. An empty selection means a GPU if one works, else the CPU.
void set_default_backend(std::string_view selection);

/// Searches one more folder for plugins, as TENON_PLUGIN_PATH does. Scopes that are already open do not change.
void add_plugin_folder(const std::string& folder);

/// A kernel that a plugin offers.
struct KernelInfo {
    std::string plugin;
    std::string op;
    std::string variant;
    std::string device_kind;
    std::vector<DType> dtypes;
    int priority = 0;
    bool deterministic = false;
    /// The minor version of the ABI whose dtypes and opcodes it is shown.
    int knows_minor = 0;

    /// Whether it takes every dtype that it can be shown.
    bool takes_all_dtypes() const {
        return std::ssize(dtypes) ==
               std::ranges::count_if(dtype_traits, [&](const DTypeTraits& each) { return each.since <= knows_minor; });
    }
};

/// A plugin that has loaded.
struct PluginInfo {
    std::string name;
    std::string version;
    std::string path;
    std::vector<KernelInfo> kernels;
    /// In `current_plugins`, whether the selection names it.
    bool is_named = false;
};

/// A device that is present. `plugin` is empty for the CPU.
struct DeviceInfo {
    std::string name;
    std::string description;
    std::string plugin;
};

/// A file or folder on the search path that could not be used.
struct Rejection {
    std::string path;
    std::string reason;
};

/// Everything on the search path.
struct Inventory {
    std::vector<DeviceInfo> devices;
    std::vector<PluginInfo> plugins;
    std::vector<Rejection> rejected;
};

/// Loads every plugin that has not been tried yet, and reports on them all.
Inventory inventory();

/// The plugins of this thread's backend. The last is the device's base plugin.
std::vector<PluginInfo> current_plugins();

}  // namespace tenon
#pragma GCC visibility pop
