/* What the frozen device and its kernels share. */
#ifndef FROZEN_JOBS_H
#define FROZEN_JOBS_H

#include "abi.h"

/* It holds every i64 and every f64. */
typedef long double Number;

enum { MOST_OPERANDS = 32, KERNEL_COUNT = 5 };

/* What a buffer handle points to, so that arithmetic on a handle goes wrong at once. */
typedef struct Buffer {
    char* data;
} Buffer;

/* One launch, with its handles turned into addresses. */
typedef struct Job {
    void (*compute)(const struct Job* job);
    const struct Plan* plan;
    char* operands[MOST_OPERANDS];
    /* Copies, for which `operands` is null. */
    int64_t immediates[MOST_OPERANDS];
    Number* workspace;
    int64_t* error_record;
} Job;

extern const tenon_kernel frozen_kernels[KERNEL_COUNT];

/* Runs the job, or notes it if the stream is capturing. */
tenon_status submit(void* stream, const Job* job);

tenon_status fail(const char* message);

#endif
