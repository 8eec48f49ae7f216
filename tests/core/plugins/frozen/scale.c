/* A CPU plugin of ABI 1.0 that is opened on demand. Its op, "frozen.scale", multiplies a contiguous f32 vector by the
 * attribute `factor`, which its `load` takes over from `prepare`. */
#include <stdlib.h>

#include "abi.h"
#include "on_demand.h"

TENON_ON_DEMAND("frozen.scale");

typedef struct Plan {
    int64_t count;
    double prepared_factor;
    float factor;
} Plan;

static tenon_status prepare(void* context, const tenon_problem* problem, void** result, size_t* workspace_size) {
    Plan* plan = malloc(sizeof *plan);
    if (plan == NULL) return TENON_OUT_OF_MEMORY;
    *plan = (Plan){.count = problem->inputs[0]->shape[0], .prepared_factor = problem->attributes[0]->reals[0]};
    *result = plan;
    return TENON_OK;
}

static tenon_status load(void* handle) {
    Plan* plan = handle;
    plan->factor = (float)plan->prepared_factor;
    return TENON_OK;
}

static tenon_status run(void* handle, const tenon_launch* launch) {
    const Plan* plan = handle;
    const float* input = (const float*)((char*)launch->buffers[0] + launch->offsets[0]);
    float* output = (float*)((char*)launch->buffers[1] + launch->offsets[1]);
    for (int64_t at = 0; at < plan->count; ++at) output[at] = input[at] * plan->factor;
    return TENON_OK;
}

const tenon_plugin* tenon_plugin_entry(const tenon_host* host) {
    static const tenon_kernel kernel = {
        sizeof kernel, "frozen.scale", NULL, "cpu", 1U << TENON_F32, 1000, 0, NULL, prepare, run, free, load};
    static const tenon_kernel* const kernels[] = {&kernel};
    static const tenon_plugin plugin = {sizeof plugin, TENON_ABI_MAJOR, TENON_ABI_MINOR, "frozen_scale", NULL, 0, 1,
                                        NULL,          kernels};
    host->log(TENON_LOG_INFO, host->cache_folder());
    return &plugin;
}
