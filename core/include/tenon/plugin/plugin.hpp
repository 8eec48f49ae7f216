// A plugin's entry point, as C++:
//
//     TENON_PLUGIN("my_plugin", "1.0", plugin) {
//         plugin.add(Kernel{.op = "matmul", .prepare = prepare_matmul});
//     }
#pragma once

#include <tenon/plugin/device.hpp>
#include <tenon/plugin/kernel.hpp>

#include <deque>

namespace tenon::plugin {

struct GraphCompiler;

/// Collects a plugin's kernels and devices into the tables of the C ABI.
class Plugin {
public:
    /// Offers a kernel.
    void add(const Kernel& kernel) {
        tenon_kernel& table = kernel_tables_.emplace_back();
        table.struct_size = sizeof table;
        table.op = kernel.op;
        table.variant = kernel.variant;
        table.device_kind = kernel.device_kind;
        table.dtypes = kernel.dtypes;
        table.priority = kernel.priority;
        table.flags = flags_of(kernel);
        table.context = &kernels_.emplace_back(kernel);
        table.prepare = prepare;
        table.run = run;
        table.destroy = destroy;
        table.load = [](void* plan) { return guarded([&] { static_cast<Prepared*>(plan)->plan->load(); }); };
        kernel_list_.push_back(&table);
    }

    /// Offers a kind of device.
    void add(DeviceKind kind) {
        kind_list_.push_back(&kind_tables_.emplace_back(detail::device_table(kinds_.emplace_back(std::move(kind)))));
    }

    /// Offers a compiler of whole graphs, of which a plugin can have one. It needs <tenon/plugin/graph.hpp>.
    inline void add(const GraphCompiler& compiler);

    /// The body of `tenon_plugin_entry`. If `describe` throws, the plugin is rejected with that reason.
    static const tenon_plugin* enter(const tenon_host* host_table, const char* name, const char* version,
                                     void (*describe)(Plugin&)) {
        host = host_table;
        static Plugin* self = nullptr;  // never destroyed: tensors in other globals may outlive this library's
        const tenon_status status = guarded([&] {
            self = new Plugin;
            describe(*self);
        });
        if (status != TENON_OK) return nullptr;
        self->table_ = {.struct_size = sizeof(tenon_plugin),
                        .abi_major = TENON_ABI_MAJOR,
                        .abi_minor = TENON_ABI_MINOR,
                        .name = name,
                        .version = version,
                        .device_kind_count = static_cast<std::int32_t>(self->kind_list_.size()),
                        .kernel_count = static_cast<std::int32_t>(self->kernel_list_.size()),
                        .device_kinds = self->kind_list_.data(),
                        .kernels = self->kernel_list_.data(),
                        .extension = [](const char* wanted) {
                            return std::string_view(wanted) == "graph" ? self->graph_table_ : nullptr;
                        }};
        return &self->table_;
    }

private:
    struct Prepared {
        std::unique_ptr<Plan> plan;
        int input_count;
    };

    template <class Declaration>
    static std::uint32_t flags_of(const Declaration& declared) {
        return (declared.deterministic ? TENON_KERNEL_DETERMINISTIC : 0) |  //
               (declared.blocking ? TENON_KERNEL_BLOCKING : 0) |
               (declared.knows_minor >= 1 ? TENON_KERNEL_KNOWS_1_1 : 0);
    }

    static tenon_status prepare(void* kernel, const tenon_problem* problem, void** plan, std::size_t* workspace_size) {
        return guarded([&]() -> tenon_status {
            std::unique_ptr<Plan> result = static_cast<Kernel*>(kernel)->prepare(Problem(*problem));
            if (!result) return TENON_UNSUPPORTED;
            *workspace_size = result->workspace_size();
            if (problem->opaque_size != nullptr) *problem->opaque_size = result->opaque_size();
            *plan = new Prepared{std::move(result), problem->input_count};
            return TENON_OK;
        });
    }

    static tenon_status run(void* plan, const tenon_launch* launch) {
        const auto& prepared = *static_cast<Prepared*>(plan);
        return guarded([&] { prepared.plan->run(Launch(*launch, prepared.input_count)); });
    }

    static void destroy(void* plan) { delete static_cast<Prepared*>(plan); }

    // Deques, because the tables point into them.
    std::deque<Kernel> kernels_;
    std::deque<tenon_kernel> kernel_tables_;
    std::deque<DeviceKind> kinds_;
    std::deque<tenon_device_kind> kind_tables_;
    std::vector<const tenon_kernel*> kernel_list_;
    std::vector<const tenon_device_kind*> kind_list_;
    const void* graph_table_ = nullptr;
    tenon_plugin table_{};
};

}  // namespace tenon::plugin

/// Defines the entry point. The block that follows receives a `Plugin&` called `variable`.
#define TENON_PLUGIN(name, version, variable)                                              \
    static void tenon_describe_plugin(::tenon::plugin::Plugin&);                           \
    extern "C" const tenon_plugin* tenon_plugin_entry(const tenon_host* host) {            \
        return ::tenon::plugin::Plugin::enter(host, name, version, tenon_describe_plugin); \
    }                                                                                      \
    static void tenon_describe_plugin(::tenon::plugin::Plugin& variable)
