// What the plugin offers: one kind of device, and a kernel for each base op.
#include <tenon/plugin/plugin.hpp>

#include "device.hpp"
#include "discovery.hpp"
#include "ops.hpp"

using namespace opencl;

// An exception here rejects the plugin, and `tenon backends` shows its text.
TENON_PLUGIN("opencl", "1.0", plugin) {
    DeviceKind kind;
    kind.name = "opencl";
    kind.lacked_dtypes = dtype_mask({tenon::DType::f64});  // which OpenCL does not promise
    for (cl_device_id id : find_devices()) kind.devices.push_back(text_of(clGetDeviceInfo, id, CL_DEVICE_NAME));
    kind.open = [](int index) -> std::unique_ptr<Device> {
        return std::make_unique<OpenClDevice>(find_devices().at(index));
    };
    plugin.add(kind);

    plugin.add(Kernel{.op = "map", .device_kind = kind.name, .prepare = prepare_map});
    plugin.add(Kernel{.op = "reduce", .device_kind = kind.name, .prepare = prepare_reduce});
    plugin.add(Kernel{.op = "matmul", .device_kind = kind.name, .prepare = prepare_matmul});
    plugin.add(Kernel{.op = "gather", .device_kind = kind.name, .prepare = prepare_gather});
    plugin.add(Kernel{.op = "scatter_add", .device_kind = kind.name, .prepare = prepare_scatter_add});
}
