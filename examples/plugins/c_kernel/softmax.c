/* A whole plugin in C99: one kernel, which takes over softmax and log_softmax in f32 on the CPU.
 * docs/kernels.md defines the op, and docs/plugins.md explains the calls. */
#include <tenon/plugin/abi.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 8 };

/* A copy of what `run` needs, since the problem is gone when `prepare` returns. A row runs along `axis`. */
typedef struct Plan {
    int rank;
    int axis;
    int is_log;
    int64_t row_count;
    int64_t shape[MOST_AXES];
    int64_t input_strides[MOST_AXES];
    int64_t output_strides[MOST_AXES];
} Plan;

static const tenon_host* host;

static tenon_status prepare(void* context, const tenon_problem* problem, void** result, size_t* workspace_size) {
    const tenon_tensor* input = problem->inputs[0];
    (void)context;
    if (input->rank > MOST_AXES) return TENON_UNSUPPORTED; /* the next kernel is asked */

    Plan* plan = calloc(1, sizeof *plan);
    if (plan == NULL) {
        host->report_error("no memory for a plan");
        return TENON_OUT_OF_MEMORY;
    }
    for (int at = 0; at < problem->attribute_count; ++at) {
        const tenon_attribute* attribute = problem->attributes[at];
        if (strcmp(attribute->name, "axis") == 0) plan->axis = (int)attribute->integers[0];
        if (strcmp(attribute->name, "log") == 0) plan->is_log = attribute->integers[0] != 0;
    }
    plan->rank = input->rank;
    plan->row_count = 1;
    for (int axis = 0; axis < input->rank; ++axis) {
        plan->shape[axis] = input->shape[axis];
        plan->input_strides[axis] = input->strides[axis];
        plan->output_strides[axis] = problem->outputs[0]->strides[axis];
        if (axis != plan->axis) plan->row_count *= input->shape[axis];
    }
    *result = plan;
    *workspace_size = 0;
    return TENON_OK;
}

/* In elements. Operands may be any views, so the strides say where a row starts. */
static int64_t row_start(const Plan* plan, const int64_t* strides, int64_t row) {
    int64_t offset = 0;
    for (int axis = plan->rank - 1; axis >= 0; --axis) {
        if (axis == plan->axis) continue;
        offset += row % plan->shape[axis] * strides[axis];
        row /= plan->shape[axis];
    }
    return offset;
}

static void softmax_row(const Plan* plan, const float* input, float* output) {
    const int64_t length = plan->shape[plan->axis];
    const int64_t input_step = plan->input_strides[plan->axis];
    const int64_t output_step = plan->output_strides[plan->axis];

    /* Subtracting the largest value keeps exp from overflowing. A NaN reaches every result through the total. */
    double largest = -INFINITY;
    for (int64_t at = 0; at < length; ++at) largest = fmax(largest, input[at * input_step]);
    double total = 0;
    for (int64_t at = 0; at < length; ++at) total += exp(input[at * input_step] - largest);
    for (int64_t at = 0; at < length; ++at) {
        const double shifted = input[at * input_step] - largest;
        output[at * output_step] = (float)(plan->is_log ? shifted - log(total) : exp(shifted) / total);
    }
}

/* Several threads may run one plan at once, so this does not change it. */
static tenon_status run(void* handle, const tenon_launch* launch) {
    const Plan* plan = handle;
    const float* input = (const float*)((const char*)launch->buffers[0] + launch->offsets[0]);
    float* output = (float*)((char*)launch->buffers[1] + launch->offsets[1]);
    for (int64_t row = 0; row < plan->row_count; ++row) {
        softmax_row(plan, input + row_start(plan, plan->input_strides, row),
                    output + row_start(plan, plan->output_strides, row));
    }
    return TENON_OK;
}

static const tenon_kernel kernel = {
    .struct_size = sizeof(tenon_kernel),
    .op = "softmax",
    .variant = "plain",
    .device_kind = "cpu",
    .dtypes = 1U << TENON_F32,
    .priority = 1000, /* above every built-in kernel */
    .flags = TENON_KERNEL_DETERMINISTIC,
    .prepare = prepare,
    .run = run,
    .destroy = free,
};

static const tenon_kernel* const kernels[] = {&kernel};

static const tenon_plugin plugin = {
    .struct_size = sizeof(tenon_plugin),
    .abi_major = TENON_ABI_MAJOR,
    .abi_minor = TENON_ABI_MINOR,
    .name = "c_softmax",
    .version = "1.0",
    .kernel_count = 1,
    .kernels = kernels,
};

const tenon_plugin* tenon_plugin_entry(const tenon_host* table) {
    host = table;
    return &plugin;
}
