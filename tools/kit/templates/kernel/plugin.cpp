// The plugin's name and its kernels. `tenon ops` lists the ops that a kernel can be written for.
#include <tenon/plugin/plugin.hpp>

#include "kernels.hpp"

using namespace tenon::plugin;

TENON_PLUGIN("my_plugin", "0.1", plugin) {
    constexpr auto f32 = dtype_mask({tenon::DType::f32});
    // The highest priority is asked first. What all of these decline goes to Tenon's own kernels.
    plugin.add(Kernel{.op = "matmul", .variant = "plain", .dtypes = f32, .priority = 1000, .prepare = prepare_plain});
}
