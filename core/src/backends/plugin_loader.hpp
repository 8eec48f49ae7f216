// Opening one plugin file.
#pragma once

#include <tenon/plugin/graph.h>
#include <tenon/core/backend.hpp>

#include <memory>
#include <optional>

namespace tenon::internal {

/// A plugin's kernel, with its table widened to this version's size.
struct Kernel {
    tenon_kernel table;
    KernelInfo info;

    /// "cpu_onednn/simd".
    std::string name() const { return info.plugin + "/" + info.variant; }
};

/// A plugin that has loaded. It is never unloaded.
struct Plugin {
    std::string name;
    std::string version;
    std::string path;
    std::vector<Kernel> kernels;
    std::vector<tenon_device_kind> device_kinds;

    /// If it has this extension, the last of its kernels is the one that runs what it has compiled.
    std::optional<tenon_graph_extension> graph_compiler;

    PluginInfo info() const;

    /// Null if it does not provide that kind.
    const tenon_device_kind* find_device_kind(std::string_view kind) const;
};

/// Loads and validates the file at `path`. Throws an Error whose message is the reason for rejecting it.
/// One thread at a time may call it.
std::unique_ptr<Plugin> load_plugin(const std::string& path);

/// The kind's "capture" extension, widened, if it has one. Throws if that lacks a function.
std::optional<tenon_capture_extension> read_capture_extension(const tenon_device_kind& kind);

/// The kind's description of a device, which a plugin may leave null.
std::string describe_device(const tenon_device_kind& kind, int index);

/// The folder that holds libtenon.so.
std::string library_folder();

}  // namespace tenon::internal
