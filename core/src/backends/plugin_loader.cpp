#include "plugin_loader.hpp"

#include <boost/dll/runtime_symbol_info.hpp>
#include <boost/dll/shared_library.hpp>
#include <tenon/core/error.hpp>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

#include "elf_file.hpp"
#include "host.hpp"
#include "partition/graph_compiler.hpp"

namespace tenon::internal {
namespace {

/// A copy of a plugin's struct, which may be shorter or longer than ours. A missing tail reads as zeros.
template <class Struct>
Struct widened(const Struct* theirs, std::string_view title) {
    if (theirs == nullptr) fail(title, " is null");
    std::size_t size = 0;
    std::memcpy(&size, static_cast<const void*>(theirs), sizeof size);
    if (size <= sizeof size) fail(title, " has a struct_size of ", size);
    Struct ours{};
    size -= size % alignof(Struct);  // half a pointer would pass for a whole one
    std::memcpy(&ours, static_cast<const void*>(theirs), std::min(size, sizeof ours));
    return ours;
}

bool is_set(const char* text) {
    return text != nullptr && *text != 0;
}

/// A field that must not be null or empty.
struct Required {
    Required(const char* name, const char* text) : name(name), is_there(is_set(text)) {}
    template <class Result, class... Arguments>
    Required(const char* name, Result (*function)(Arguments...)) : name(name), is_there(function != nullptr) {}

    const char* name;
    bool is_there;
};

void require(std::string_view title, std::initializer_list<Required> fields) {
    for (const Required& field : fields) {
        if (!field.is_there) fail(title, " lacks `", field.name, "`");
    }
}

void check_list(const char* name, const void* list, std::int32_t count) {
    if (count < 0) fail("it counts ", count, " ", name);
    if (count > 0 && list == nullptr) fail("it counts ", count, " ", name, ", but their list is null");
}

void check_selectable(std::string_view name) {
    if (name.find_first_of(",: ") != std::string_view::npos) {
        fail("TENON_BACKEND could not select '", name, "', which has a comma, a colon or a space");
    }
}

/// The system's reason, without what Boost.DLL puts around it.
std::string load_failure(std::string message, const std::string& path) {
    const std::string_view opening = "message: ";
    const std::size_t start = message.find(opening);
    const std::size_t stop = message.rfind("):");
    if (start != std::string::npos && stop != std::string::npos && stop > start) {
        message = message.substr(start + opening.size(), stop - start - opening.size());
    }
    if (message.starts_with(path + ": ")) message.erase(0, path.size() + 2);
    const std::size_t missing = message.find(": cannot open shared object file: No such file");
    return missing != std::string::npos ? message.substr(0, missing) + " not found" : message;
}

using EntryPoint = decltype(&tenon_plugin_entry);

EntryPoint open_library(const std::string& path) {
    // The plugin's own $ORIGIN must be the folder of its file, and not that of a link to it.
    std::error_code failure;
    const std::string file = std::filesystem::canonical(path, failure);
    if (failure) fail(failure.message());
    if (!std::filesystem::is_regular_file(file, failure)) fail("not a regular file");
    if (!path.ends_with(".so")) fail("its name does not end in .so");
    // The system would map the missing part, and end the process with SIGBUS on reading it.
    if (is_truncated_elf(file)) fail("it is truncated");

    boost::dll::shared_library library;
    try {
        // Binding now turns a missing symbol into a rejection, instead of an abort in the middle of a run.
        const auto stays_loaded = static_cast<boost::dll::load_mode::type>(RTLD_NODELETE);
        library.load(file, boost::dll::load_mode::rtld_now | boost::dll::load_mode::rtld_local | stays_loaded);
    } catch (const std::exception& error) {
        fail(load_failure(error.what(), file));
    }
    if (!library.has("tenon_plugin_entry")) fail("it does not export tenon_plugin_entry");
    return &library.get<decltype(tenon_plugin_entry)>("tenon_plugin_entry");
}

const tenon_plugin* enter(const std::string& path) {
    // A hard link opens a library that is already there, and an entry point may be called only once.
    static auto* const entered = new std::map<EntryPoint, std::string>;
    const EntryPoint entry_point = open_library(path);
    const auto [first, is_new] = entered->emplace(entry_point, path);
    if (!is_new) fail("it is the same library as ", first->second);

    const tenon_host& host = host_table();
    forget_reported_error();
    const tenon_plugin* table = nullptr;
    try {
        table = entry_point(&host);
    } catch (const std::exception& error) {
        fail("its entry point threw: ", error.what());
    } catch (...) {
        fail("its entry point threw something that is no std::exception");
    }
    if (table == nullptr) fail(take_reported_error());
    return table;
}

Kernel read_kernel(const tenon_kernel* theirs, int position, const tenon_plugin& plugin) {
    const std::string title = text_of("kernel ", position);
    const tenon_kernel table = widened(theirs, title);
    require(title,
            {{"op", table.op}, {"device_kind", table.device_kind}, {"prepare", table.prepare}, {"run", table.run}});
    KernelInfo info{.plugin = plugin.name,
                    .op = table.op,
                    .variant = is_set(table.variant) ? table.variant : "default",
                    .device_kind = table.device_kind,
                    .priority = table.priority,
                    .deterministic = (table.flags & TENON_KERNEL_DETERMINISTIC) != 0,
                    .knows_minor = plugin.abi_minor >= 1 && (table.flags & TENON_KERNEL_KNOWS_1_1) != 0 ? 1 : 0};
    for (int dtype = 0; dtype < TENON_DTYPE_COUNT; ++dtype) {
        if ((table.dtypes >> dtype & 1) != 0 && dtype_traits[dtype].since <= info.knows_minor)
            info.dtypes.push_back(static_cast<DType>(dtype));
    }
    return {table, std::move(info)};
}

tenon_device_kind read_device_kind(const tenon_device_kind* theirs, int position) {
    const std::string title = text_of("device kind ", position);
    const tenon_device_kind table = widened(theirs, title);
    require(title, {{"name", table.name},
                    {"describe", table.describe},
                    {"open", table.open},
                    {"allocate", table.allocate},
                    {"release", table.release},
                    {"create_stream", table.create_stream},
                    {"synchronize", table.synchronize},
                    {"upload", table.upload},
                    {"download", table.download}});
    check_selectable(table.name);
    if (table.name == std::string_view("cpu")) fail("the device kind cpu is Tenon's own");
    if (table.device_count < 0) fail(title, " counts ", table.device_count, " devices");
    constexpr std::uint32_t optional_dtypes = 1 << TENON_F64 | 1 << TENON_I64 | 1 << TENON_BF16 | 1 << TENON_F16;
    if ((table.lacked_dtypes & ~optional_dtypes) != 0) fail(title, " may lack only f64, i64, bf16 and f16");
    read_capture_extension(table);  // a broken one is a reason to reject the plugin now
    return table;
}

void read_graph_extension(const tenon_plugin& table, Plugin& plugin) {
    const void* theirs = table.extension != nullptr ? table.extension("graph") : nullptr;
    if (theirs == nullptr) return;
    constexpr std::string_view title = "its graph extension";
    const auto ours = widened(static_cast<const tenon_graph_extension*>(theirs), title);
    require(title,
            {{"device_kind", ours.device_kind}, {"claim", ours.claim}, {"compile", ours.compile}, {"run", ours.run}});
    plugin.graph_compiler = ours;
    const tenon_kernel kernel = kernel_for_parts(ours, plugin);
    plugin.kernels.push_back(read_kernel(&kernel, table.kernel_count, table));
}

}  // namespace

PluginInfo Plugin::info() const {
    PluginInfo result{.name = name, .version = version, .path = path};
    for (const Kernel& kernel : kernels) result.kernels.push_back(kernel.info);
    return result;
}

const tenon_device_kind* Plugin::find_device_kind(std::string_view kind) const {
    const auto found = std::ranges::find(device_kinds, kind, &tenon_device_kind::name);
    return found != device_kinds.end() ? &*found : nullptr;
}

std::optional<tenon_capture_extension> read_capture_extension(const tenon_device_kind& kind) {
    const void* theirs = kind.extension != nullptr ? kind.extension(kind.context, "capture") : nullptr;
    if (theirs == nullptr) return std::nullopt;
    const std::string title = text_of("the capture extension of ", kind.name);
    const auto table = widened(static_cast<const tenon_capture_extension*>(theirs), title);
    require(title, {{"capture", table.capture}, {"launch", table.launch}, {"destroy", table.destroy}});
    return table;
}

std::string describe_device(const tenon_device_kind& kind, int index) {
    const char* description = kind.describe(kind.context, index);
    return description != nullptr ? description : "";
}

std::unique_ptr<Plugin> load_plugin(const std::string& path) {
    const tenon_plugin table = widened(enter(path), "its tenon_plugin");
    if (table.abi_major != TENON_ABI_MAJOR) {
        fail("it was built for ABI ", table.abi_major, ".", table.abi_minor, ", but this is ", TENON_ABI_MAJOR, ".",
             TENON_ABI_MINOR);
    }
    require("it", {{"name", table.name}});
    check_selectable(table.name);
    check_list("kernels", table.kernels, table.kernel_count);
    check_list("device kinds", table.device_kinds, table.device_kind_count);

    auto plugin = std::make_unique<Plugin>();
    plugin->name = table.name;
    plugin->version = table.version != nullptr ? table.version : "";
    plugin->path = path;
    for (int at = 0; at < table.kernel_count; ++at)
        plugin->kernels.push_back(read_kernel(table.kernels[at], at, table));
    read_graph_extension(table, *plugin);
    for (int at = 0; at < table.device_kind_count; ++at) {
        const tenon_device_kind kind = read_device_kind(table.device_kinds[at], at);
        if (plugin->find_device_kind(kind.name) != nullptr) fail("it offers the device kind ", kind.name, " twice");
        plugin->device_kinds.push_back(kind);
    }
    return plugin;
}

std::string library_folder() {
    // Found while the library loads: its path may be relative to a working directory that the program later leaves.
    static const auto* const folder =
        new std::string(std::filesystem::weakly_canonical(boost::dll::this_line_location()).parent_path());
    return *folder;
}

[[maybe_unused]] const bool library_was_located = !library_folder().empty();

}  // namespace tenon::internal
