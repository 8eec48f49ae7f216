#include "registry.hpp"

#include <tenon/plugin/on_demand.h>
#include <tenon/core/error.hpp>

#include <algorithm>
#include <filesystem>

#include "device_state.hpp"
#include "elf_section.hpp"
#include "environment.hpp"
#include "log.hpp"
#include "split.hpp"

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
    return kind == "cpu" || kind == "cuda" ? kind : "";
}

bool may_serve(std::string_view stem, std::string_view kind) {
    return promised_kind(stem).empty() || promised_kind(stem) == kind;
}

bool has_kernels_for(const Plugin& plugin, std::string_view kind) {
    return std::any_of(plugin.kernels.begin(), plugin.kernels.end(),
                       [&](const Kernel& kernel) { return kernel.info.device_kind == kind; });
}

}  // namespace

Registry& Registry::instance() {
    static auto* const registry = new Registry;
    return *registry;
}

Registry::Registry() {
    host_table();  // a bad setting is the user's error, and no reason to reject a plugin
    for (const std::string& folder : split(environment("TENON_PLUGIN_PATH"), ':')) scan(folder, "");
    scan(library_folder(), plugin_prefix);
}

void Registry::add_folder(const std::string& folder) {
    const std::lock_guard lock(mutex_);
    scan(folder, "");
}

void Registry::scan(const std::string& folder, std::string_view prefix) {
    std::error_code failure;
    std::vector<fs::path> paths;
    for (fs::directory_iterator entry(folder, failure), end; !failure && entry != end; entry.increment(failure)) {
        if (entry->path().filename().string().starts_with(prefix)) paths.push_back(fs::absolute(entry->path()));
    }
    if (failure) files_.push_back({.path = folder, .rejection = "cannot read this folder: " + failure.message()});

    const bool is_beside_library = fs::equivalent(folder, library_folder(), failure);
    // Links come last, so that a plugin that is reached both ways is listed under its own name.
    const auto rank = [&](const fs::path& path) { return std::pair(fs::is_symlink(path, failure), path); };
    std::sort(paths.begin(), paths.end(), [&](const fs::path& a, const fs::path& b) { return rank(a) < rank(b); });
    for (const fs::path& path : paths) {
        fs::path real = fs::canonical(path, failure);
        if (failure || path.extension() != ".so") real = path;
        if (std::find(real_paths_.begin(), real_paths_.end(), real.string()) != real_paths_.end()) continue;
        real_paths_.push_back(real);
        files_.push_back({.path = path.lexically_normal(),
                          .stem = stem_of(path),
                          .demanded_ops = split(read_section_text(path, TENON_ON_DEMAND_SECTION), ','),
                          .is_built_in = is_beside_library});
    }
}

void Registry::load(File& file) {
    if (file.plugin || !file.rejection.empty()) return;
    try {
        auto plugin = load_plugin(file.path);
        for (const File& other : files_) {
            if (other.plugin && other.plugin->name == plugin->name) {
                fail("a plugin called ", plugin->name, " was already loaded from ", other.path);
            }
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
        if (!file.plugin) continue;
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
    for (const bool load_more : {false, true}) {
        if (load_more) load_for_kind(kind);
        for (const File& file : files_) {
            if (!file.plugin) continue;
            for (const tenon_device_kind& table : file.plugin->device_kinds) {
                if (table.name == kind) return {file.plugin.get(), &table};
            }
        }
    }
    return {};
}

Inventory Registry::inventory() {
    const std::lock_guard lock(mutex_);
    Inventory result;
    result.devices.push_back({"cpu", cpu_device_kind().describe(nullptr, 0), ""});
    for (File& file : files_) {
        load(file);
        if (!file.plugin) {
            result.rejected.push_back({file.path, file.rejection});
            continue;
        }
        result.plugins.push_back(file.plugin->info());
        for (const tenon_device_kind& kind : file.plugin->device_kinds) {
            for (int index = 0; index < kind.device_count; ++index) {
                const char* description = kind.describe(kind.context, index);
                result.devices.push_back(
                    {text_of(kind.name, ":", index), description != nullptr ? description : "", file.plugin->name});
            }
        }
    }
    return result;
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
