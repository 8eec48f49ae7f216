#include "choices.hpp"

#include <tenon/core/error.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/plugin/disk_cache.hpp>

#include <unistd.h>

#include <bit>
#include <mutex>
#include <set>

#include "backends/device_state.hpp"
#include "process/private_cache.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t most_in_memory = 4096;

/// The sizes by their doubling and by whether vectors divide them, and which axis is innermost.
std::string bucket_of(const Layout* layout) {
    if (layout == nullptr) return " none";
    std::string text = text_of(" ", layout->dtype());
    for (std::int64_t axis = 0; axis < layout->rank(); ++axis) {
        const auto size = static_cast<std::uint64_t>(layout->shape()[axis]);
        const std::int64_t stride = size > 1 ? layout->strides()[axis] : 2;
        text += text_of(",", std::bit_ceil(size), size % 8 == 0 ? "" : "~", stride == 1 ? "i" : stride == 0 ? "b" : "");
    }
    return text;
}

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

/// It spares the disk, and stands in for one that cannot be written.
struct Memory {
    std::mutex mutex;
    std::map<std::string, std::string> winners;
};

Memory& memory() {
    static auto* const instance = new Memory;
    return *instance;
}

plugin::DiskCache disk_cache() {
    const std::string folder = private_cache_folder();
    return plugin::DiskCache(folder.empty() ? folder : folder + "/tuning");
}

}  // namespace

std::string choice_key(const Request& request, const Layouts& outputs, const std::vector<const Kernel*>& candidates) {
    const DeviceState& device = request.dispatch.backend->device().state();
    std::string key = text_of(device.description(), "\nflags ", request.dispatch.flags, ", threads ",
                              device.is_cpu() ? request.dispatch.thread_count : 0, ", ranked ",
                              request.dispatch.backend->ranked_count());
    for (const std::string& cap : hardware_caps()) key += "\n" + cap;
    for (const Plugin* plugin : request.dispatch.backend->plugins()) key += "\n" + identity_of(*plugin);
    for (const Kernel* kernel : candidates) key += "\n" + kernel->name();
    key += text_of("\n", request.op.name);
    for (const ArrayRef input : request.signature.inputs) {
        key += bucket_of(input ? &input->layout() : nullptr);
        if (input) key += text_of("@", alignment_of(*input));
    }
    for (const LayoutPtr& output : outputs) key += bucket_of(output.get());
    for (const Attribute& attribute : request.signature.attributes.all()) {
        // These repeat the operands' exact sizes.
        if (attribute.name.ends_with("shape") || attribute.name.starts_with("layout.")) continue;
        key += text_of("\n", attribute.name, "=", attribute.integers, attribute.text);
    }
    return key;
}

std::optional<std::string> recall_choice(const std::string& key) {
    const std::string folder = cache_folder();
    {
        const std::lock_guard lock(memory().mutex);
        const auto found = memory().winners.find(folder + key);
        if (found != memory().winners.end()) return found->second;
    }
    return disk_cache().find(key);
}

void remember_choice(const std::string& key, const std::string& winner) {
    const std::string folder = cache_folder();
    disk_cache().store(key, winner);
    const std::lock_guard lock(memory().mutex);
    if (memory().winners.size() >= most_in_memory) memory().winners.clear();
    memory().winners[folder + key] = winner;
}

}  // namespace tenon::internal
