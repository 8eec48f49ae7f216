/* A plugin in plain C99, for the op "count". Its kernel writes how many plans it has made, how many of them are alive,
 * and how often the entry point has run. It declines inputs of 13 elements, and fails on those of 17 and 19. */
#include <tenon/plugin/abi.h>

static const tenon_host* host;
static int64_t counts[3];
static int doomed;

static tenon_status fail(const char* message) {
    host->report_error(message);
    return TENON_FAILED;
}

static tenon_status prepare(void* context, const tenon_problem* problem, void** plan, size_t* workspace_size) {
    const int64_t size = problem->inputs[0]->shape[0];
    if (size == 13) return TENON_UNSUPPORTED;
    if (size == 17) return fail("cannot plan for 17");
    *plan = size == 19 ? &doomed : context;
    *workspace_size = 0;
    ++counts[0];
    ++counts[1];
    return TENON_OK;
}

static tenon_status run(void* plan, const tenon_launch* launch) {
    int64_t* output = (int64_t*)((char*)launch->buffers[1] + launch->offsets[1]);
    if (plan == &doomed) return fail("cannot run 19");
    for (int at = 0; at < 3; ++at) output[at] = counts[at];
    return TENON_OK;
}

static void destroy(void* plan) {
    (void)plan;
    --counts[1];
}

static const tenon_kernel kernel = {sizeof kernel, "count", "c", "cpu",  1U << TENON_F32, 1000, 0,
                                    NULL,          prepare, run, destroy};
static const tenon_kernel* const kernels[] = {&kernel};
static const tenon_plugin plugin = {sizeof plugin, TENON_ABI_MAJOR, 0, "counter", "1", 0, 1, NULL, kernels};

const tenon_plugin* tenon_plugin_entry(const tenon_host* table) {
    host = table;
    ++counts[2];
    return &plugin;
}
