// cuda_custom: the `cuda` device, and kernels of our own that NVRTC compiles on first use.
//
// Each family's folder turns a problem into a recipe of launches of its kernels. compiler/ compiles and caches them.
// Only runtime/, which loads and launches them, and libraries/, for cuSOLVER and cuFFT, call the driver.
#include <tenon/plugin/plugin.hpp>

#include "libraries/library.hpp"
#include "linalg/matrices.hpp"
#include "planning/limits.hpp"
#include "planning/planners.hpp"
#include "runtime/loaded_recipe.hpp"

namespace tenon::cuda_custom {
namespace {

template <PlanFunction* Function>
std::unique_ptr<Plan> prepare(const Problem& problem) {
    auto& device = static_cast<CudaDevice&>(*static_cast<plugin::Device*>(problem.raw().device));
    device.activate();
    std::optional<Recipe> recipe = if_within_limits(Function(problem, device.gpu()), device.gpu());
    return recipe ? std::make_unique<LoadedRecipe>(std::move(*recipe), device) : nullptr;
}

}  // namespace
}  // namespace tenon::cuda_custom

TENON_PLUGIN("cuda_custom", TENON_VERSION, plugin) {
    using namespace tenon::cuda_custom;
    plugin.add(find_devices());
    for (const Planner& planner : planners) {
        Kernel kernel{.op = planner.op,
                      .device_kind = "cuda",
                      .dtypes = planner.dtypes,
                      .priority = 100,
                      .prepare = prepare<plan>,
                      .knows_minor = planner.knows_minor};
        if (planner.plan == plan_matmul) {
            Kernel special = kernel;
            special.variant = "thin_or_tensor_cores";
            special.prepare = prepare<plan_product>;
            plugin.add(special);
            // Decoding is not timed, and this one lets the kernels around it overlap, which no library's does.
            special.variant = "few_rows";
            special.dtypes = half_dtypes;
            special.priority = 300;
            special.prepare = prepare<plan_few_rows>;
            plugin.add(special);
            // The general kernel beats no library, so it is not compiled just to be timed against one.
            kernel.priority = 0;
        }
        plugin.add(kernel);
    }
#ifdef TENON_CUDA_LIBRARIES
    // Blocking, since the libraries may wait or allocate, and have scratch memory that a graph's branches would share.
    const auto add_routine = [&](const char* op, const char* variant, Prepare prepare) {
        plugin.add({.op = op,
                    .variant = variant,
                    .device_kind = "cuda",
                    .dtypes = real_dtypes,
                    .priority = 100,
                    .blocking = true,
                    .prepare = prepare});
    };
    for (const char* op : matrix_ops) add_routine(op, "cusolver", prepare<plan_with_cusolver>);
    add_routine("fft", "cufft", prepare<plan_fft>);
#endif
}
