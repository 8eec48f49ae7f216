// The files on the plugin search path, and what became of each.
#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "plugin_loader.hpp"

namespace tenon::internal {

/// The kind of device that is used if it works and nothing has been selected. The build sets it.
inline constexpr std::string_view preferred_kind = TENON_PREFERRED_DEVICE;

/// Finds plugins and loads them when they are first needed. A file called `libtenon_cuda_*` is not opened for work on
/// the CPU, nor the reverse, since GPU libraries are slow to load; a file of any other name might serve any device.
/// One that lists its ops with TENON_ON_DEMAND is opened only for those.
class Registry {
public:
    static Registry& instance();

    void add_folder(const std::string& folder);

    /// The plugin of that name, or null.
    const Plugin* find_plugin(std::string_view name);

    /// The plugins that have kernels for a device kind, in search order, but for those that are loaded on demand.
    std::vector<const Plugin*> plugins_for(std::string_view kind);

    /// The kernels for an op of the plugins that are loaded on demand, in search order.
    std::vector<const Kernel*> on_demand(std::string_view op, std::string_view kind);

    /// Whether a plugin that has loaded is installed with Tenon: it lies beside libtenon.so.
    bool is_built_in(std::string_view plugin);

    /// The plugin that provides a device kind, with the kind's table; both are null if there is none.
    std::pair<const Plugin*, const tenon_device_kind*> find_device_kind(std::string_view kind);

    Inventory inventory();

    /// Warns, once each, of the plugins that might have served a device kind but were rejected, and of a CPU that is
    /// left without tuned kernels. A machine that simply has no such device is no loss.
    void report_losses(std::string_view kind);

    /// Why `name`, a device kind or a plugin, cannot be had, and what can.
    std::string explain_absence(std::string_view name);

private:
    struct File {
        std::string path;
        /// "cuda_custom" for libtenon_cuda_custom.so.
        std::string stem;
        std::unique_ptr<Plugin> plugin;
        std::string rejection;
        /// Empty unless it is loaded on demand.
        std::vector<std::string> demanded_ops;
        bool is_built_in = false;
        bool was_reported = false;
    };

    Registry();
    void scan(const std::string& given_folder, std::string_view prefix);
    void load(File& file);
    void load_for_kind(std::string_view kind);
    std::pair<const Plugin*, const tenon_device_kind*> find_loaded_kind(std::string_view kind) const;

    std::recursive_mutex mutex_;
    std::deque<File> files_;
    bool was_slow_cpu_reported_ = false;
    /// Of all that is in `files_`, so that nothing is listed twice.
    std::set<std::string> real_paths_;
};

}  // namespace tenon::internal
