// The frozen device's tables with one oddity, which the name of the file chooses: a test copies this plugin to
// `null_kernel.so` to get that one. The plugin and its device kind take that name too.
#include <dlfcn.h>
#include <tenon/plugin/abi.h>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>

extern "C" const tenon_plugin* frozen_plugin_entry(const tenon_host* host);

namespace {

/// A struct, followed by bytes that crash whoever takes them for a pointer.
template <class Struct>
struct Padded : Struct {
    unsigned char tail[4096];

    void copy(const Struct* original) {
        std::memcpy(static_cast<Struct*>(this), original, original->struct_size);
        std::memset(tail, 0xAB, sizeof tail);
    }

    void lengthen() { this->struct_size = sizeof *this; }

    /// Ends the struct `extra` bytes into a field. What lay beyond becomes such bytes too.
    template <class Field>
    void end_at(Field& field, std::size_t extra = 0) {
        auto* start = reinterpret_cast<unsigned char*>(&field);
        std::memset(start, 0xAB, tail - start);
        this->struct_size = start + extra - reinterpret_cast<unsigned char*>(this);
    }
};

const tenon_host* host;
char name[256];
Padded<tenon_plugin> plugin;
Padded<tenon_device_kind> kind;
Padded<tenon_capture_extension> capture;
/// The third, which is matmul.
Padded<tenon_kernel> kernel;
tenon_kernel all_kernels[5];
const tenon_kernel* kernels[5];
const tenon_device_kind* kinds[] = {&kind, &kind};
const tenon_plugin* answer = &plugin;

tenon_status report(const char* message, tenon_status status = TENON_FAILED) {
    host->report_error(message);
    return status;
}

tenon_status fail_once(void*) {
    static int calls = 0;
    return ++calls == 1 ? report("no compiler") : TENON_OK;
}

/// Its report is no reason for the failure that comes later.
tenon_status prepare_with_complaint(void* context, const tenon_problem* problem, void** plan, std::size_t* workspace) {
    return report("a stale complaint", all_kernels[2].prepare(context, problem, plan, workspace));
}

struct Oddity {
    std::string_view name;
    void (*apply)();
};

// clang-format off
constexpr Oddity oddities[] = {
    {"newer_major", [] { plugin.abi_major = 2, plugin.end_at(plugin.name); }},
    {"older_major", [] { plugin.abi_major = 0; }},
    {"newer_minor", [] { plugin.abi_minor = 99, kernel.flags |= 1U << 30, kernel.dtypes = ~0U; }},

    {"longer_plugin", [] { plugin.lengthen(); }},
    {"longer_kernel", [] { kernel.lengthen(); }},
    {"longer_kind", [] { kind.lengthen(); }},
    {"longer_capture", [] { capture.lengthen(); }},
    {"shorter_plugin", [] { plugin.kernel_count = 0, plugin.end_at(plugin.kernels); }},
    {"shorter_kernel", [] { kernel.end_at(kernel.load); }},
    {"shorter_kind", [] { kind.end_at(kind.create_event); }},
    {"half_a_pointer", [] { kernel.end_at(kernel.load, 4); }},
    {"unsized_plugin", [] { plugin.struct_size = 0; }},
    {"unsized_kernel", [] { kernel.struct_size = 0; }},
    {"unsized_kind", [] { kind.struct_size = 0; }},
    {"unsized_capture", [] { capture.struct_size = 0; }},
    {"too_short_plugin", [] { plugin.end_at(plugin.kernels); }},
    {"too_short_kernel", [] { kernel.end_at(kernel.run); }},
    {"too_short_kind", [] { kind.end_at(kind.download); }},
    {"too_short_capture", [] { capture.end_at(capture.destroy); }},

    {"negative_kernels", [] { plugin.kernel_count = -1; }},
    {"negative_kinds", [] { plugin.device_kind_count = -2; }},
    {"negative_devices", [] { kind.device_count = -3; }},
    {"null_kinds", [] { plugin.device_kinds = nullptr; }},
    {"null_kernel", [] { kernels[2] = nullptr; }},
    {"null_kind", [] { kinds[0] = nullptr; }},
    {"no_name", [] { plugin.name = nullptr; }},
    {"empty_name", [] { plugin.name = ""; }},
    {"comma_in_name", [] { plugin.name = "a,b"; }},
    {"no_op", [] { kernel.op = nullptr; }},
    {"no_device_kind", [] { kernel.device_kind = nullptr; }},
    {"no_prepare", [] { kernel.prepare = nullptr; }},
    {"no_kind_name", [] { kind.name = nullptr; }},
    {"colon_in_kind", [] { kind.name = "a:0"; }},
    {"no_describe", [] { kind.describe = nullptr; }},
    {"no_open", [] { kind.open = nullptr; }},
    {"no_allocate", [] { kind.allocate = nullptr; }},
    {"no_release", [] { kind.release = nullptr; }},
    {"no_create_stream", [] { kind.create_stream = nullptr; }},
    {"no_synchronize", [] { kind.synchronize = nullptr; }},
    {"no_upload", [] { kind.upload = nullptr; }},
    {"no_capture", [] { capture.capture = nullptr; }},
    {"no_launch", [] { capture.launch = nullptr; }},
    {"nothing_optional", [] {
        plugin.version = kernel.variant = nullptr;
        kind.activate = nullptr, kind.destroy_stream = nullptr, kind.extension = nullptr;
        kind.describe = [](void*, std::int32_t) -> const char* { return nullptr; };
    }},

    {"same_name_1", [] { plugin.name = "same_name"; }},
    {"same_name_2", [] { plugin.name = "same_name"; }},
    {"same_kind_1", [] { kind.name = "same_kind"; }},
    {"same_kind_2", [] { kind.name = "same_kind"; }},
    {"kind_twice", [] { plugin.device_kind_count = 2; }},
    {"second_cpu", [] { kind.name = "cpu"; }},

    {"entry_fails", [] { report("no licence"), answer = nullptr; }},
    {"entry_complains", [] { report("a stale complaint"); }},
    {"entry_fails_silently", [] { answer = nullptr; }},
    {"entry_throws", [] { throw std::runtime_error("no firmware"); }},
    {"entry_throws_a_number", [] { throw 7; }},

    {"open_fails", [] { kind.open = [](auto...) { return report("the card is busy"); }; }},
    {"prepare_fails", [] { kernel.prepare = [](auto...) { return report("no plan"); }; }},
    {"prepare_runs_out", [] { kernel.prepare = [](auto...) { return report("no room", TENON_OUT_OF_MEMORY); }; }},
    {"load_fails_once", [] { kernel.load = fail_once; }},
    {"run_fails", [] { kernel.run = [](auto...) { return report("no power"); }; }},
    {"run_gives_a_new_status", [] { kernel.run = [](auto...) { return report("too hot", 99); }; }},
    {"run_fails_silently", [] {
        kernel.prepare = prepare_with_complaint;
        kernel.run = [](auto...) -> tenon_status { return TENON_FAILED; };
    }},
};
// clang-format on

void read_own_name() {
    Dl_info library;
    dladdr(name, &library);
    std::string_view file = library.dli_fname;
    file.remove_prefix(file.rfind('/') + 1);
    file.copy(name, file.rfind('.'));
}

void copy_tables(const tenon_plugin* frozen) {
    plugin.copy(frozen);
    kind.copy(frozen->device_kinds[0]);
    capture.copy(static_cast<const tenon_capture_extension*>(kind.extension(kind.context, "capture")));
    for (int at = 0; at < frozen->kernel_count; ++at) {
        std::memcpy(&all_kernels[at], frozen->kernels[at], frozen->kernels[at]->struct_size);
        all_kernels[at].device_kind = name;
        kernels[at] = &all_kernels[at];
    }
    kernel.copy(&all_kernels[2]);
    kernels[2] = &kernel;
    plugin.name = kind.name = name;
    plugin.kernels = kernels;
    plugin.device_kinds = kinds;
    kind.extension = [](void*, const char* wanted) -> const void* {
        return wanted == std::string_view("capture") ? &capture : nullptr;
    };
}

}  // namespace

const tenon_plugin* tenon_plugin_entry(const tenon_host* table) {
    host = table;
    read_own_name();
    copy_tables(frozen_plugin_entry(host));
    for (const Oddity& oddity : oddities) {
        if (oddity.name == name) oddity.apply();
    }
    return answer;
}
