// A new kind of device, with kernels for the five base ops. Tenon decomposes every other op into these, or runs it on
// the host. Those in kernels/ are Tenon's reference code, which reads the device's memory directly: replace them one at
// a time with launches on your hardware, and run `tenon check` after each.
#include <tenon/plugin/plugin.hpp>

#include "device.hpp"
#include "kernels/kernels.hpp"

using namespace tenon::reference;

TENON_PLUGIN("my_plugin", "0.1", plugin) {
    // If the hardware or its driver is missing, throw: `tenon backends` then shows the reason.
    plugin.add(DeviceKind{.name = "my_plugin", .devices = {"simulated in the host's memory"}, .open = open_device});

    const auto offer = [&](const char* op, Prepare prepare) {
        plugin.add(Kernel{.op = op, .device_kind = "my_plugin", .prepare = prepare});
    };
    offer("map", prepare_map);
    offer("reduce", prepare_reduce);
    offer("matmul", prepare_matmul);
    offer("gather", prepare_gather);
    offer("scatter_add", prepare_scatter);
}
