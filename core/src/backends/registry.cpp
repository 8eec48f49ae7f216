#include "registry.hpp"

#include <tenon/plugin/on_demand.h>
#include <tenon/core/error.hpp>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "device_state.hpp"
#include "elf_file.hpp"
#include "process/environment.hpp"
#include "process/log.hpp"
#include "process/split.hpp"

namespace tenon::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view plugin_prefix = "libtenon_";

std::string stem_of(const fs::path& path) {
    const std::string stem = path.stem();
    return stem.starts_with(plugin_prefix) ? stem.substr(plugin_prefix.size()) : stem;
}

/// The device kind that a file's name promises, or nothing.
std::string_view promised_kind(std::string_view stem) {
    const std::string_view kind = stem.substr(0, stem.find('_'));
    return kind == "cpu" || kind == preferred_kind ? kind : "";
}

bool may_serve(std::string_view stem, std::string_view kind) {
    return promised_kind(stem).empty() || promised_kind(stem) == kind;
}

bool has_kernels_for(const Plugin& plugin, std::string_view kind) {
    return std::any_of(plugin.kernels.begin(), plugin.kernels.end(),
                       [&](const Kernel& kernel) { return kernel.info.device_kind == kind; });
}

/// Kernels name only a device kind, so those of a second provider would be handed the first one's buffers.
void check_no_clash(const Plugin& plugin, const Plugin& earlier) {
    if (plugin.name == earlier.name) fail("a plugin called ", plugin.name, " was already loaded from ", earlier.path);
    for (const tenon_device_kind& kind : plugin.device_kinds) {
        if (earlier.find_device_kind(kind.name) != nullptr) {
            fail("the device kind ", kind.name, " is already provided by ", earlier.name, ", from ", earlier.path);
        }
    }
}

/// An absolute path, in the user's spelling unless `..` follows a link, where tidying it would lead elsewhere.
fs::path absolute_folder(const std::string& folder) {
    std::error_code failure;
    const fs::path tidy = fs::absolute(folder, failure).lexically_normal();
    if (failure) return folder;
    if (fs::equivalent(folder, tidy, failure)) return tidy;
    const fs::path real = fs::canonical(folder, failure);
    return failure ? tidy : real;
}

}  // namespace

Registry& Registry::instance() {
    static auto* const registry = new Registry;
    return *registry;
}

Registry::Registry() {
    host_table();  // a bad setting is the user's error, and no reason to reject a plugin
    report_unknown_variables();
    for (const std::string& folder : split(environment("TENON_PLUGIN_PATH"), ':')) scan(folder, "");
    scan(library_folder(), plugin_prefix);
}

void Registry::add_folder(const std::string& folder) {
    const std::lock_guard lock(mutex_);
    scan(folder, "");
}

void Registry::scan(const std::string& given_folder, std::string_view prefix) {
    const fs::path folder = absolute_folder(given_folder);
    std::error_code failure;
    std::vector<fs::path> paths;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end; entry.increment(failure)) {
        if (entry->path().filename().string().starts_with(prefix)) paths.push_back(entry->path());
    }
    if (failure && real_paths_.insert(folder).second) {
        files_.push_back({.path = folder, .rejection = "cannot read this folder: " + failure.message()});
    }

    const bool is_beside_library = fs::equivalent(folder, library_folder(), failure);
    // Links come last, so that a plugin that is reached both ways is listed under its own name.
    const auto rank = [&](const fs::path& path) { return std::pair(fs::is_symlink(path, failure), path); };
    std::sort(paths.begin(), paths.end(), [&](const fs::path& a, const fs::path& b) { return rank(a) < rank(b); });
    for (const fs::path& path : paths) {
        fs::path real = fs::canonical(path, failure);
        if (failure || path.extension() != ".so") real = path;
        if (!real_paths_.insert(real).second) continue;
        files_.push_back({.path = path,
                          .stem = stem_of(path),
                          .demanded_ops = split(read_section_text(path, TENON_ON_DEMAND_SECTION), ','),
                          .is_built_in = is_beside_library || real.parent_path() == library_folder()});
    }
}

void Registry::load(File& file) {
    if (file.plugin || !file.rejection.empty()) return;
    try {
        auto plugin = load_plugin(file.path);
        for (const File& other : files_) {
            if (other.plugin) check_no_clash(*plugin, *other.plugin);
        }
        file.plugin = std::move(plugin);
        log(TENON_LOG_INFO, text_of("loaded ", file.plugin->name, " from ", file.path));
    } catch (const Error& error) {
        file.rejection = error.what();
        log(TENON_LOG_INFO, text_of("rejected ", file.path, ": ", file.rejection));
    }
}

void Registry::load_for_kind(std::string_view kind) {
    for (File& file : files_) {
        if (may_serve(file.stem, kind) && file.demanded_ops.empty()) load(file);
    }
}

const Plugin* Registry::find_plugin(std::string_view name) {
    const std::lock_guard lock(mutex_);
    for (const bool try_all : {false, true}) {
        for (File& file : files_) {
            const bool may_be_it = promised_kind(file.stem).empty() && file.demanded_ops.empty();
            if (try_all || file.stem == name || may_be_it) load(file);
            if (file.plugin && file.plugin->name == name) return file.plugin.get();
        }
        // Selecting a device by its kind must not open the plugins of all others, nor those that wait for demand.
        if (find_loaded_kind(name).first != nullptr) break;
    }
    return nullptr;
}

std::vector<const Plugin*> Registry::plugins_for(std::string_view kind) {
    const std::lock_guard lock(mutex_);
    load_for_kind(kind);
    std::vector<const Plugin*> plugins;
    for (const File& file : files_) {
        if (file.plugin && file.demanded_ops.empty() && has_kernels_for(*file.plugin, kind))
            plugins.push_back(file.plugin.get());
    }
    return plugins;
}

std::vector<const Kernel*> Registry::on_demand(std::string_view op, std::string_view kind) {
    const std::lock_guard lock(mutex_);
    std::vector<const Kernel*> kernels;
    for (File& file : files_) {
        if (std::ranges::count(file.demanded_ops, op) == 0 || !may_serve(file.stem, kind)) continue;
        load(file);
        if (!file.plugin || op == "graph") continue;  // a graph compiler serves only the backends that hold it
        for (const Kernel& kernel : file.plugin->kernels) {
            if (kernel.info.op == op && kernel.info.device_kind == kind) kernels.push_back(&kernel);
        }
    }
    return kernels;
}

bool Registry::is_built_in(std::string_view plugin) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(
        files_, [&](const File& file) { return file.is_built_in && file.plugin && file.plugin->name == plugin; });
}

std::pair<const Plugin*, const tenon_device_kind*> Registry::find_device_kind(std::string_view kind) {
    const std::lock_guard lock(mutex_);
    if (find_loaded_kind(kind).first == nullptr) load_for_kind(kind);
    return find_loaded_kind(kind);
}

std::pair<const Plugin*, const tenon_device_kind*> Registry::find_loaded_kind(std::string_view kind) const {
    for (const File& file : files_) {
        const tenon_device_kind* table = file.plugin ? file.plugin->find_device_kind(kind) : nullptr;
        if (table != nullptr) return {file.plugin.get(), table};
    }
    return {};
}

Inventory Registry::inventory() {
    const std::lock_guard lock(mutex_);
    Inventory result;
    result.devices.push_back({"cpu", describe_device(cpu_device_kind(), 0), ""});
    for (File& file : files_) {
        load(file);
        if (!file.plugin) {
            result.rejected.push_back({file.path, file.rejection});
            continue;
        }
        result.plugins.push_back(file.plugin->info());
        for (const tenon_device_kind& kind : file.plugin->device_kinds) {
            for (int index = 0; index < kind.device_count; ++index) {
                result.devices.push_back(
                    {text_of(kind.name, ":", index), describe_device(kind, index), file.plugin->name});
            }
        }
    }
    return result;
}

void Registry::report_losses(std::string_view kind) {
    const std::lock_guard lock(mutex_);
    const auto finds_no_device = [&](const File& file) {
        return promised_kind(file.stem) == kind &&
               (file.rejection == text_of("lib", kind, ".so.1 not found") || file.rejection.ends_with("finds no GPU"));
    };
    if (kind != "cpu" && std::ranges::any_of(files_, finds_no_device)) return;
    for (File& file : files_) {
        const bool is_lost = !file.rejection.empty() && file.path.ends_with(".so") && may_serve(file.stem, kind);
        if (is_lost && !std::exchange(file.was_reported, true))
            log(TENON_LOG_WARNING, text_of("going on without ", file.path, ": ", file.rejection));
    }
    if (kind == "cpu" && plugins_for(kind).size() == 1 && !std::exchange(was_slow_cpu_reported_, true))
        log(TENON_LOG_WARNING, "the CPU has no kernels but those of cpu_reference, which are many times slower");
}

std::string Registry::explain_absence(std::string_view name) {
    const std::lock_guard lock(mutex_);
    const Inventory found = inventory();
    const auto reasons = [&](std::string_view prefix) {
        std::string text;
        for (const File& file : files_) {
            if (file.plugin || !file.stem.starts_with(prefix)) continue;
            text += text_of(file.stem.empty() ? file.path : file.stem, " was rejected: ", file.rejection, ". ");
        }
        return text;
    };
    std::string text = reasons(name);
    if (text.empty()) text = reasons("");
    text += "Available:";
    for (const DeviceInfo& device : found.devices) text += text_of(" ", device.name, ",");
    for (const PluginInfo& plugin : found.plugins) text += text_of(" ", plugin.name, ",");
    text.pop_back();
    return text;
}

}  // namespace tenon::internal
