/* The device "frozen", written against ABI 1.0 as it was released. It stands for every plugin that was built then and
 * never again: if a change to Tenon breaks it, mend Tenon. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "jobs.h"

/* A graph is a stream that has captured. */
typedef struct Stream {
    int is_capturing;
    size_t job_count;
    Job* jobs;
} Stream;

static const tenon_host* host;
static int64_t fault[3];
static Buffer error_record = {(char*)fault};
/* Its clock counts kernels. */
static double seconds_so_far;

tenon_status fail(const char* message) {
    host->report_error(message);
    return TENON_FAILED;
}

static void compute(const Job* job) {
    job->compute(job);
    seconds_so_far += 1e-3;
}

tenon_status submit(void* handle, const Job* job) {
    Stream* stream = handle;
    if (!stream->is_capturing) {
        compute(job);
        return TENON_OK;
    }
    Job* jobs = realloc(stream->jobs, (stream->job_count + 1) * sizeof *jobs);
    if (jobs == NULL) return TENON_OUT_OF_MEMORY;
    stream->jobs = jobs;
    jobs[stream->job_count++] = *job;
    return TENON_OK;
}

static const char* describe(void* context, int32_t index) {
    return index == 0 ? context : NULL;
}

static tenon_status open_device(void* context, int32_t index, void** device) {
    *device = &seconds_so_far;
    return TENON_OK;
}

static tenon_status activate(void* device) {
    return device == &seconds_so_far ? TENON_OK : fail("that is not the frozen device");
}

static tenon_status allocate(void* device, size_t bytes, void** handle) {
    Buffer* buffer = malloc(sizeof(Number) + bytes); /* the handle takes the room of one, so the rest is aligned */
    if (buffer == NULL) return TENON_OUT_OF_MEMORY;
    buffer->data = (char*)buffer + sizeof(Number);
    *handle = buffer;
    return TENON_OK;
}

static void release(void* device, void* handle) {
    free(handle);
}

static tenon_status create_stream(void* device, void** stream, void** record) {
    static Stream immediate;
    *stream = &immediate;
    *record = &error_record;
    return TENON_OK;
}

static void destroy_stream(void* device, void* stream) {}

static tenon_status synchronize(void* device, void* stream) {
    if (fault[0] == TENON_FAULT_NONE) return TENON_OK;
    char message[100];
    snprintf(message, sizeof message, "fault %d with %ld and %ld", (int)fault[0], (long)fault[1], (long)fault[2]);
    memset(fault, 0, sizeof fault);
    return fail(message);
}

static tenon_status upload(void* device, void* stream, void* buffer, size_t offset, const void* source, size_t bytes) {
    memcpy(((Buffer*)buffer)->data + offset, source, bytes);
    return TENON_OK;
}

static tenon_status download(void* device, void* stream, void* target, void* buffer, size_t offset, size_t bytes) {
    memcpy(target, ((Buffer*)buffer)->data + offset, bytes);
    return TENON_OK;
}

static tenon_status create_event(void* device, void** event) {
    *event = calloc(1, sizeof(double));
    return *event != NULL ? TENON_OK : TENON_OUT_OF_MEMORY;
}

static tenon_status record_event(void* device, void* stream, void* event) {
    *(double*)event = seconds_so_far;
    return TENON_OK;
}

static tenon_status wait_event(void* device, void* stream, void* event) {
    return TENON_OK;
}

static tenon_status elapsed_seconds(void* device, void* start, void* end, double* seconds) {
    *seconds = *(double*)end - *(double*)start;
    return TENON_OK;
}

static void destroy_graph(void* device, void* graph) {
    free(((Stream*)graph)->jobs);
    free(graph);
}

static tenon_status capture(void* device, int32_t step_count, const int32_t* const* waits,
                            tenon_status (*enqueue)(void* context, int32_t step, void* stream), void* context,
                            void** graph) {
    Stream* stream = calloc(1, sizeof *stream);
    if (stream == NULL) return TENON_OUT_OF_MEMORY;
    stream->is_capturing = 1;
    for (int32_t step = 0; step < step_count; ++step) {
        const tenon_status status =
            waits[step][0] < step ? enqueue(context, step, stream) : fail("a step waits for a later one");
        if (status == TENON_OK) continue;
        destroy_graph(device, stream);
        return status;
    }
    *graph = stream;
    return TENON_OK;
}

static tenon_status launch_graph(void* device, void* graph, void* stream) {
    const Stream* captured = graph;
    host->log(TENON_LOG_INFO, "the frozen device launches a graph");
    for (size_t at = 0; at < captured->job_count; ++at) compute(&captured->jobs[at]);
    return TENON_OK;
}

static const void* extension(void* context, const char* name) {
    static const tenon_capture_extension table = {sizeof table, capture, launch_graph, destroy_graph};
    return strcmp(name, "capture") == 0 ? &table : NULL;
}

static char description[] = "a device of ABI 1.0";

static const tenon_device_kind kind = {
    .struct_size = sizeof kind,
    .name = "frozen",
    .device_count = 1,
    .context = description,
    .describe = describe,
    .open = open_device,
    .activate = activate,
    .allocate = allocate,
    .release = release,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .synchronize = synchronize,
    .upload = upload,
    .download = download,
    .create_event = create_event,
    .destroy_event = release,
    .record_event = record_event,
    .wait_event = wait_event,
    .elapsed_seconds = elapsed_seconds,
    .extension = extension,
};

const tenon_plugin* tenon_plugin_entry(const tenon_host* table) {
    static const tenon_device_kind* const kinds[] = {&kind};
    static const tenon_kernel* kernels[KERNEL_COUNT];
    static const tenon_plugin plugin = {sizeof plugin, TENON_ABI_MAJOR, TENON_ABI_MINOR, "frozen_device", "1.0", 1,
                                        KERNEL_COUNT,  kinds,           kernels};
    for (int at = 0; at < KERNEL_COUNT; ++at) kernels[at] = &frozen_kernels[at];
    host = table;
    return &plugin;
}
