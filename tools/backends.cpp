#include "backends.hpp"

#include <nlohmann/json.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>

#include <cstdio>
#include "printable.hpp"

namespace tenon::tools {
namespace {

using Json = nlohmann::ordered_json;

std::vector<std::string> dtype_names(const KernelInfo& kernel) {
    std::vector<std::string> names;
    for (const DType dtype : kernel.dtypes) names.emplace_back(name_of(dtype));
    return names;
}

std::string joined(const std::vector<std::string>& words) {
    std::string text;
    for (const std::string& word : words) text += (text.empty() ? "" : " ") + word;
    return text;
}

Json describe(const PluginInfo& plugin) {
    Json kernels = Json::array();
    for (const KernelInfo& kernel : plugin.kernels) {
        kernels.push_back({{"op", kernel.op},
                           {"variant", kernel.variant},
                           {"device", kernel.device_kind},
                           {"dtypes", dtype_names(kernel)},
                           {"priority", kernel.priority},
                           {"deterministic", kernel.deterministic}});
    }
    return {{"name", plugin.name}, {"version", plugin.version}, {"path", plugin.path}, {"kernels", kernels}};
}

/// What TENON_BACKEND selects, or why it selects nothing.
struct Selection {
    std::string device;
    std::vector<std::string> plugins;
    int threads = 0;
    std::string error;
};

Selection current_selection() {
    Selection selection;
    try {
        selection.device = to_string(current_device());
        selection.threads = num_threads();
        for (const PluginInfo& plugin : current_plugins()) selection.plugins.push_back(plugin.name);
    } catch (const Error& error) {
        selection.error = error.what();
    }
    return selection;
}

void print_json(const Inventory& found, const Selection& selection) {
    Json report{
        {"devices", Json::array()}, {"plugins", Json::array()}, {"rejected", Json::array()}, {"selected", nullptr}};
    for (const DeviceInfo& device : found.devices) {
        report["devices"].push_back(
            {{"name", device.name}, {"description", device.description}, {"plugin", device.plugin}});
    }
    for (const PluginInfo& plugin : found.plugins) report["plugins"].push_back(describe(plugin));
    for (const Rejection& file : found.rejected)
        report["rejected"].push_back({{"path", file.path}, {"reason", file.reason}});
    if (selection.error.empty())
        report["selected"] = {
            {"device", selection.device}, {"plugins", selection.plugins}, {"threads", selection.threads}};
    // File names need not be UTF-8.
    std::puts(report.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

void print_text(const Inventory& found, const Selection& selection) {
    std::puts("devices");
    for (const DeviceInfo& device : found.devices)
        std::printf("  %-8s %s\n", device.name.c_str(), device.description.c_str());
    for (const PluginInfo& plugin : found.plugins) {
        std::printf("\nplugin %s %s (%s)\n", plugin.name.c_str(), plugin.version.c_str(),
                    printable(plugin.path).c_str());
        for (const KernelInfo& kernel : plugin.kernels) {
            const std::string dtypes = kernel.takes_all_dtypes()
                                           ? (kernel.knows_minor > 0 ? "all dtypes" : "all dtypes of ABI 1.0")
                                           : joined(dtype_names(kernel));
            std::printf("  %-28s %-16s %-5s priority %-4d %s\n", kernel.op.c_str(), kernel.variant.c_str(),
                        kernel.device_kind.c_str(), kernel.priority, dtypes.c_str());
        }
    }
    if (!found.rejected.empty()) std::puts("\nrejected");
    for (const Rejection& file : found.rejected)
        std::printf("  %s\n", printable(file.path + ": " + file.reason).c_str());
    if (selection.error.empty())
        std::printf("\nselected: %s, with %s\nCPU threads: %d\n", selection.device.c_str(),
                    joined(selection.plugins).c_str(), selection.threads);
}

}  // namespace

int list_backends(bool as_json) {
    const Inventory found = inventory();
    const Selection selection = current_selection();
    as_json ? print_json(found, selection) : print_text(found, selection);
    if (selection.error.empty()) return 0;
    std::fflush(stdout);
    std::fprintf(stderr, "tenon: %s\n", selection.error.c_str());
    return 1;
}

}  // namespace tenon::tools
