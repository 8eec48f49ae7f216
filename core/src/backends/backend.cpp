#include "backend.hpp"

#include <tenon/core/error.hpp>

#include <atomic>
#include <charconv>
#include <optional>

#include "device_state.hpp"
#include "process/environment.hpp"
#include "process/log.hpp"
#include "process/split.hpp"
#include "registry.hpp"

namespace tenon {
namespace internal {
namespace {

thread_local const BackendScope* innermost_scope = nullptr;
std::atomic<const Backend*> default_backend = nullptr;
std::atomic<int> default_device_index = 0;

struct Selections {
    std::recursive_mutex mutex;
    std::deque<Backend> backends;
    std::map<std::string, const Backend*, std::less<>> by_name;
    std::string default_name{environment("TENON_BACKEND")};
};

Selections& selections() {
    static auto* const instance = new Selections;
    return *instance;
}

/// Opens "kind" or "kind:index". Gives nothing if no plugin provides that kind.
std::optional<Device> open_device(std::string_view name) {
    const std::string_view kind = name.substr(0, name.find(':'));
    const tenon_device_kind* table =
        kind == "cpu" ? &cpu_device_kind() : Registry::instance().find_device_kind(kind).second;
    if (table == nullptr) return std::nullopt;
    int index = default_device_index % std::max(table->device_count, 1);
    if (kind != name) {
        const char* end = name.data() + name.size();
        const auto [stop, failure] = std::from_chars(name.data() + kind.size() + 1, end, index);
        if (stop != end || failure != std::errc()) index = -1;
    }
    if (index < 0 || index >= table->device_count) fail("no such device. ", Registry::instance().explain_absence(kind));
    return Device(DeviceState::open(*table, index));
}

/// The device that a plugin is for, where none is named.
Device home_of(const Plugin& plugin) {
    if (!plugin.device_kinds.empty()) return {plugin.device_kinds[0].name};
    if (plugin.kernels.empty()) fail(plugin.name, " has neither a device nor a kernel");
    return {plugin.kernels[0].info.device_kind};
}

const Plugin& base_plugin(Device device) {
    Registry& registry = Registry::instance();
    const Plugin* plugin =
        device.is_cpu() ? registry.find_plugin("cpu_reference") : registry.find_device_kind(device.kind()).first;
    if (plugin == nullptr) {
        fail("libtenon_cpu_reference.so is needed beside libtenon.so. ", registry.explain_absence("cpu_reference"));
    }
    return *plugin;
}

Backend parse_selection(std::string_view selection) {
    Registry& registry = Registry::instance();
    std::optional<Device> device;
    std::vector<const Plugin*> plugins;
    for (const std::string& name : split(selection, ',')) {
        const std::string kind = name.substr(0, name.find(':'));
        const bool is_device = kind != name || kind == "cpu" || kind == preferred_kind;
        if (const Plugin* plugin = is_device ? nullptr : registry.find_plugin(name)) {
            plugins.push_back(plugin);
            continue;
        }
        if (device) fail("no such plugin as '", name, "'. ", registry.explain_absence(name));
        device = open_device(name);
        if (!device) {
            fail(is_device ? "no such device. " : "no such device or plugin as '" + name + "'. ",
                 registry.explain_absence(kind));
        }
    }
    if (!device && plugins.empty()) fail("it names no device or plugin. ", registry.explain_absence(""));
    if (!device) device = home_of(*plugins[0]);

    // Kernels of the user's own come on top of the device's usual ones. Other names choose among those.
    const bool adds_kernels = std::ranges::all_of(plugins, [&](const Plugin* plugin) {
        return plugin->device_kinds.empty() && !registry.is_built_in(plugin->name);
    });
    const std::size_t named = plugins.size();
    const Plugin* base = &base_plugin(*device);
    if (adds_kernels) {
        for (const Plugin* plugin : registry.plugins_for(device->kind())) {
            if (plugin != base && (named == 0 || registry.is_built_in(plugin->name))) plugins.push_back(plugin);
        }
        registry.report_losses(device->kind());
    }
    if (std::ranges::count(plugins, base) == 0) plugins.push_back(base);
    return {*device, std::move(plugins), named};
}

const Backend& select_automatically() {
    if (Registry::instance().find_device_kind(preferred_kind).second != nullptr) {
        try {
            return Backend::select(preferred_kind);
        } catch (const Error& error) {
            log(TENON_LOG_WARNING, text_of("using the CPU, because the GPU does not work: ", error.what()));
        }
    } else {
        Registry::instance().report_losses(preferred_kind);
    }
    return Backend::select("cpu");
}

/// `source` says in an error where the selection came from.
const Backend& select_from(std::string_view source, std::string_view selection) {
    try {
        return selection.empty() ? select_automatically() : Backend::select(selection);
    } catch (const Error& error) {
        fail(source, selection, ": ", error.what());
    }
}

const Backend& process_default() {
    if (const Backend* known = default_backend.load(std::memory_order_acquire)) return *known;
    const std::lock_guard lock(selections().mutex);
    const Backend& backend = select_from("TENON_BACKEND=", selections().default_name);
    default_backend.store(&backend, std::memory_order_release);
    return backend;
}

/// Makes each name be resolved again when it is next used. Scopes that are open keep their backends.
void forget_selections() {
    const std::lock_guard lock(selections().mutex);
    selections().by_name.clear();
    default_backend = nullptr;
}

}  // namespace

void set_default_device_index(int index) {
    if (default_device_index.exchange(index) != index) forget_selections();
}

Backend::Backend(Device device, std::vector<const Plugin*> plugins, std::size_t ranked)
    : device_(device), plugins_(std::move(plugins)), ranked_(ranked) {
    for (const Plugin* plugin : plugins_) {
        std::vector<const Kernel*> kernels;
        for (const Kernel& kernel : plugin->kernels) {
            if (kernel.info.device_kind == device.kind()) kernels.push_back(&kernel);
        }
        if (kernels.empty() && plugin->device_kinds.empty()) fail(plugin->name, " has no kernels for ", device);
        for (const Kernel* kernel : kernels) candidates_[kernel->info.op].push_back(kernel);
    }
    const auto order = [&](const Kernel* each) {
        return std::pair(rank_of(*each), -std::int64_t{each->info.priority});
    };
    for (auto& [op, kernels] : candidates_) std::ranges::stable_sort(kernels, {}, order);
}

std::size_t Backend::rank_of(const Kernel& kernel) const {
    return std::min<std::size_t>(std::ranges::find(plugins_, kernel.info.plugin, &Plugin::name) - plugins_.begin(),
                                 ranked_);
}

List<const Kernel*> Backend::candidates(std::string_view op) const {
    const auto found = candidates_.find(op);
    return found != candidates_.end() ? List<const Kernel*>(found->second) : List<const Kernel*>();
}

const Backend& Backend::select(std::string_view selection) {
    Selections& all = selections();
    const std::lock_guard lock(all.mutex);
    if (const auto found = all.by_name.find(selection); found != all.by_name.end()) return *found->second;
    Backend& backend = all.backends.emplace_back(parse_selection(selection));
    backend.selection_ = selection;
    all.by_name.emplace(selection, &backend);
    return backend;
}

const Backend& Backend::current() {
    return innermost_scope != nullptr ? *innermost_scope->backend_ : process_default();
}

const Backend& Backend::on(Device device) {
    for (const BackendScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
        if (scope->backend_->device() == device) return *scope->backend_;
    }
    const Backend& standard = process_default();
    return standard.device() == device ? standard : select(device.state().name());
}

}  // namespace internal

using internal::Backend;

BackendScope::BackendScope(std::string_view selection)
    : backend_(&internal::select_from("backend ", selection)), outer_(std::exchange(internal::innermost_scope, this)) {}

BackendScope::~BackendScope() {
    internal::innermost_scope = outer_;
}

Device::Device(std::string_view name) {
    state_ = &named(text_of("device ", name), [&] {
                  const std::optional<Device> device = internal::open_device(name);
                  const std::string_view kind = name.substr(0, name.find(':'));
                  if (!device) fail("no such device. ", internal::Registry::instance().explain_absence(kind));
                  return *device;
              }).state();
}

Device current_device() {
    return Backend::current().device();
}

void set_default_backend(std::string_view selection) {
    const std::lock_guard lock(internal::selections().mutex);
    internal::default_backend = &internal::select_from("backend ", selection);
    internal::selections().default_name = selection;
}

void add_plugin_folder(const std::string& folder) {
    const std::lock_guard lock(internal::selections().mutex);
    internal::Registry::instance().add_folder(folder);
    internal::forget_selections();
}

Inventory inventory() {
    return internal::Registry::instance().inventory();
}

std::vector<PluginInfo> current_plugins() {
    std::vector<PluginInfo> plugins;
    for (const internal::Plugin* plugin : Backend::current().plugins()) {
        const bool is_named = plugins.size() < Backend::current().ranked_count();
        plugins.emplace_back(plugin->info()).is_named = is_named;
    }
    return plugins;
}

}  // namespace tenon
