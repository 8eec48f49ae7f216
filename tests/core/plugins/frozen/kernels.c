/* The frozen device's five base ops. Every value is a Number, which holds floats and integers alike. They decline
 * 16-bit floats and random numbers, and fail on a dtype, an opcode or a kind of attribute that ABI 1.0 does not have,
 * since Tenon promises never to show them one. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "jobs.h"

enum { MOST_AXES = 8 };

typedef struct Operand {
    tenon_dtype dtype;
    int rank;
    int is_immediate;
    int64_t count;
    int64_t shape[MOST_AXES];
    int64_t strides[MOST_AXES];
} Operand;

typedef struct Plan {
    void (*compute)(const Job* job);
    int input_count;
    int operand_count;
    Operand operands[MOST_OPERANDS];
    int64_t axis;
    int64_t wraps;
    char kind[8];
    int64_t results[MOST_OPERANDS];
    int64_t word_count;
    int64_t words[];
} Plan;

/* One element's index along each axis. */
typedef struct Place {
    int rank;
    int64_t index[MOST_AXES];
} Place;

static Place place_of(const Operand* operand, int64_t position) {
    Place place = {operand->rank, {0}};
    for (int axis = operand->rank - 1; axis >= 0; --axis) {
        place.index[axis] = position % operand->shape[axis];
        position /= operand->shape[axis];
    }
    return place;
}

/* The operand is broadcast to the place's rank. */
static int64_t offset_of(const Operand* operand, const Place* place) {
    int64_t offset = 0;
    for (int axis = 0; axis < operand->rank; ++axis) {
        if (operand->shape[axis] > 1)
            offset += operand->strides[axis] * place->index[place->rank - operand->rank + axis];
    }
    return offset;
}

static Number wrapped(uint64_t bits, int64_t dtype) {
    return dtype == TENON_U8 ? (uint8_t)bits : dtype == TENON_I32 ? (int32_t)bits : (int64_t)bits;
}

static Number converted(Number value, int64_t dtype) {
    if (dtype == TENON_BOOL) return value != 0;
    if (dtype <= TENON_F64) return dtype == TENON_F32 ? (float)value : (double)value;
    return wrapped((uint64_t)(fabsl(value) < 0x1p63 ? (int64_t)value : INT64_MIN), dtype);
}

static Number load(const Job* job, int number, const Place* place) {
    const Operand* operand = &job->plan->operands[number];
    const int64_t at = offset_of(operand, place);
    const void* data = operand->is_immediate ? (const void*)&job->immediates[number] : job->operands[number];
    switch (operand->dtype) {
        case TENON_F32: return ((const float*)data)[at];
        case TENON_F64: return ((const double*)data)[at];
        case TENON_I64: return (Number)((const int64_t*)data)[at];
        case TENON_I32: return ((const int32_t*)data)[at];
        default: return ((const uint8_t*)data)[at];
    }
}

static void store(const Job* job, int number, const Place* place, Number value) {
    const Operand* operand = &job->plan->operands[number];
    const int64_t at = offset_of(operand, place);
    void* data = job->operands[number];
    switch (operand->dtype) {
        case TENON_F32: ((float*)data)[at] = (float)value; break;
        case TENON_F64: ((double*)data)[at] = (double)value; break;
        case TENON_I64: ((int64_t*)data)[at] = (int64_t)converted(value, TENON_I64); break;
        case TENON_I32: ((int32_t*)data)[at] = (int32_t)converted(value, TENON_I32); break;
        default: ((uint8_t*)data)[at] = (uint8_t)converted(value, operand->dtype);
    }
}

static Number unary(int64_t opcode, Number a) {
    static double (*const from_exp[])(double) = {exp,  expm1, log,  log1p, sin, cos,   tan,  asin,     acos,
                                                 atan, sinh,  cosh, tanh,  erf, floor, ceil, nearbyint};
    switch (opcode) {
        case TENON_OP_CAST: return a;
        case TENON_OP_NEG: return -a;
        case TENON_OP_ABS: return fabsl(a);
        case TENON_OP_NOT: return a == 0;
        case TENON_OP_SQRT: return sqrt(a);
        case TENON_OP_RSQRT: return 1 / sqrt(a);
        default: return from_exp[opcode - TENON_OP_EXP](a);
    }
}

static Number binary(int64_t opcode, Number a, Number b) {
    switch (opcode) {
        case TENON_OP_ADD: return a + b;
        case TENON_OP_SUB: return a - b;
        case TENON_OP_MUL: return a * b;
        case TENON_OP_DIV: return a / b;
        case TENON_OP_REM: return fmodl(a, b);
        case TENON_OP_POW: return pow(a, b);
        case TENON_OP_MIN: return isnan(a) || a < b ? a : b;
        case TENON_OP_MAX: return isnan(a) || a > b ? a : b;
        case TENON_OP_EQ: return a == b;
        case TENON_OP_NE: return a != b;
        case TENON_OP_LT: return a < b;
        case TENON_OP_LE: return a <= b;
        case TENON_OP_AND: return a != 0 && b != 0;
        default: return a != 0 || b != 0;
    }
}

/* Integers wrap, and a quotient is exact. */
static Number whole_binary(int64_t opcode, int64_t dtype, int64_t a, int64_t b) {
    switch (opcode) {
        case TENON_OP_ADD: return wrapped((uint64_t)a + (uint64_t)b, dtype);
        case TENON_OP_SUB: return wrapped((uint64_t)a - (uint64_t)b, dtype);
        case TENON_OP_MUL: return wrapped((uint64_t)a * (uint64_t)b, dtype);
        case TENON_OP_DIV: return b == 0 || b == -1 ? -(Number)a : (Number)(int64_t)(a / b);
        default: return binary(opcode, a, b);
    }
}

static Number evaluate(const Job* job, const int64_t* words, const Place* place, int64_t position) {
    const Number* values = job->workspace;
    double real;
    memcpy(&real, &words[2], sizeof real);
    switch (words[0]) {
        case TENON_OP_INPUT: return load(job, (int)words[2], place);
        case TENON_OP_CONSTANT: return words[1] <= TENON_F64 ? real : (Number)words[2];
        case TENON_OP_INDEX: return (Number)position;
        case TENON_OP_SELECT: return values[words[2]] != 0 ? values[words[3]] : values[words[4]];
        default:
            if (words[0] >= TENON_OP_ADD && (words[1] == TENON_I64 || words[1] == TENON_I32))
                return whole_binary(words[0], words[1], (int64_t)values[words[2]], (int64_t)values[words[3]]);
            return words[0] < TENON_OP_ADD ? unary(words[0], values[words[2]])
                                           : binary(words[0], values[words[2]], values[words[3]]);
    }
}

static void map(const Job* job) {
    const Plan* plan = job->plan;
    const Operand* first_output = &plan->operands[plan->input_count];
    for (int64_t position = 0; position < first_output->count; ++position) {
        const Place place = place_of(first_output, position);
        for (int64_t at = 0; at < plan->word_count / TENON_INSTRUCTION_WORDS; ++at) {
            const int64_t* words = plan->words + at * TENON_INSTRUCTION_WORDS;
            job->workspace[at] = converted(evaluate(job, words, &place, position), words[1]);
        }
        for (int at = plan->input_count; at < plan->operand_count; ++at)
            store(job, at, &place, job->workspace[plan->results[at - plan->input_count]]);
    }
}

static void reduce(const Job* job) {
    const Operand* output = &job->plan->operands[1];
    const char* kind = job->plan->kind;
    const int opcode = !strcmp(kind, "sum")    ? TENON_OP_ADD
                       : !strcmp(kind, "prod") ? TENON_OP_MUL
                       : strstr(kind, "max")   ? TENON_OP_MAX
                                               : TENON_OP_MIN;
    Operand group = job->plan->operands[0];
    group.count /= output->count;
    for (int axis = 0; axis < group.rank; ++axis) group.shape[axis] /= output->shape[axis];

    for (int64_t position = 0; position < output->count; ++position) {
        const Place place = place_of(output, position);
        Number result = load(job, 0, &place);
        int64_t winner = 0;
        for (int64_t at = 1; at < group.count; ++at) {
            Place member = place_of(&group, at);
            for (int axis = 0; axis < group.rank; ++axis) member.index[axis] += place.index[axis];
            const Number combined = binary(opcode, result, load(job, 0, &member));
            if (combined != result && !isnan(result)) winner = at;
            result = combined;
        }
        store(job, 1, &place, strncmp(kind, "arg", 3) == 0 ? (Number)winner : result);
    }
}

static void matmul(const Job* job) {
    const Operand* output = &job->plan->operands[2];
    const int last = output->rank - 1;
    for (int64_t position = 0; position < output->count; ++position) {
        const Place place = place_of(output, position);
        Place left = place;
        Place right = place;
        Number total = 0;
        for (int64_t at = 0; at < job->plan->operands[0].shape[last]; ++at) {
            left.index[last] = right.index[last - 1] = at;
            total += load(job, 0, &left) * load(job, 1, &right);
        }
        store(job, 2, &place, total);
    }
}

/* Moves a place of the index to the element of operand 0 that it names. Returns 0 after a fault. */
static int follow_index(const Job* job, Place* place) {
    const Plan* plan = job->plan;
    const int64_t size = plan->operands[0].shape[plan->axis];
    const int64_t index = (int64_t)load(job, 1, place);
    if (index >= size || index < (plan->wraps ? -size : 0)) {
        const int64_t fault[3] = {TENON_FAULT_INDEX, index, size};
        memcpy(job->error_record, fault, sizeof fault);
        return 0;
    }
    place->index[plan->axis] = index < 0 ? index + size : index;
    return 1;
}

static void gather(const Job* job) {
    for (int64_t position = 0; position < job->plan->operands[1].count; ++position) {
        const Place place = place_of(&job->plan->operands[1], position);
        Place source = place;
        if (follow_index(job, &source)) store(job, 2, &place, load(job, 0, &source));
    }
}

static void scatter_add(const Job* job) {
    for (int64_t position = 0; position < job->plan->operands[3].count; ++position) {
        const Place place = place_of(&job->plan->operands[3], position);
        store(job, 3, &place, load(job, 0, &place));
    }
    for (int64_t position = 0; position < job->plan->operands[1].count; ++position) {
        const Place place = place_of(&job->plan->operands[1], position);
        Place target = place;
        if (follow_index(job, &target)) store(job, 3, &target, load(job, 3, &target) + load(job, 2, &place));
    }
}

static tenon_status check_dtype(int64_t dtype) {
    if (dtype < 0 || dtype >= TENON_DTYPE_COUNT) return fail("ABI 1.0 has no such dtype");
    return dtype == TENON_F16 || dtype == TENON_BF16 ? TENON_UNSUPPORTED : TENON_OK;
}

static tenon_status check_instruction(const int64_t* words) {
    const int64_t opcode = words[0];
    const int is_known = (opcode >= TENON_OP_INPUT && opcode <= TENON_OP_CAST) ||
                         (opcode >= TENON_OP_NEG && opcode <= TENON_OP_ROUND) ||
                         (opcode >= TENON_OP_ADD && opcode <= TENON_OP_OR) || opcode == TENON_OP_SELECT;
    if (!is_known) return fail("ABI 1.0 has no such opcode");
    return opcode == TENON_OP_RANDOM ? TENON_UNSUPPORTED : check_dtype(words[1]);
}

static tenon_status read_operand(const tenon_tensor* tensor, Operand* operand) {
    if (tensor->rank > MOST_AXES) return TENON_UNSUPPORTED;
    *operand =
        (Operand){.dtype = tensor->dtype, .rank = tensor->rank, .is_immediate = tensor->is_immediate, .count = 1};
    for (int axis = 0; axis < tensor->rank; ++axis) {
        operand->count *= operand->shape[axis] = tensor->shape[axis];
        operand->strides[axis] = tensor->strides[axis];
    }
    return check_dtype(tensor->dtype);
}

static tenon_status read_attribute(const tenon_attribute* attribute, Plan* plan) {
    const size_t bytes = attribute->count * sizeof(int64_t);
    if (attribute->type > TENON_TEXT) return fail("ABI 1.0 has no such kind of attribute");
    if (!strcmp(attribute->name, "axis")) plan->axis = attribute->integers[0];
    if (!strcmp(attribute->name, "wrap")) plan->wraps = attribute->integers[0];
    if (!strcmp(attribute->name, "kind")) strncpy(plan->kind, attribute->text, sizeof plan->kind - 1);
    if (!strcmp(attribute->name, "results")) memcpy(plan->results, attribute->integers, bytes);
    if (!strcmp(attribute->name, "program")) memcpy(plan->words, attribute->integers, bytes);
    return TENON_OK;
}

static tenon_status read_problem(const tenon_problem* problem, Plan* plan) {
    tenon_status status = TENON_OK;
    plan->input_count = problem->input_count;
    plan->operand_count = problem->input_count + problem->output_count;
    if (plan->operand_count > MOST_OPERANDS) return TENON_UNSUPPORTED;
    for (int at = 0; status == TENON_OK && at < plan->operand_count; ++at) {
        const int output = at - plan->input_count;
        status = read_operand(output < 0 ? problem->inputs[at] : problem->outputs[output], &plan->operands[at]);
    }
    for (int at = 0; status == TENON_OK && at < problem->attribute_count; ++at)
        status = read_attribute(problem->attributes[at], plan);
    for (int64_t at = 0; status == TENON_OK && at < plan->word_count; at += TENON_INSTRUCTION_WORDS)
        status = check_instruction(plan->words + at);
    return status;
}

static void (*computations[KERNEL_COUNT])(const Job*) = {map, reduce, matmul, gather, scatter_add};

static tenon_status prepare(void* context, const tenon_problem* problem, void** result, size_t* workspace_size) {
    int64_t word_count = 0;
    for (int at = 0; at < problem->attribute_count; ++at) {
        if (!strcmp(problem->attributes[at]->name, "program")) word_count = problem->attributes[at]->count;
    }
    Plan* plan = calloc(1, sizeof *plan + word_count * sizeof(int64_t));
    if (plan == NULL) return TENON_OUT_OF_MEMORY;
    plan->compute = *(void (**)(const Job*))context;
    plan->word_count = word_count;
    const tenon_status status = read_problem(problem, plan);
    if (status != TENON_OK) {
        free(plan);
        return status;
    }
    *result = plan;
    *workspace_size = word_count / TENON_INSTRUCTION_WORDS * sizeof(Number);
    return TENON_OK;
}

static void* address(void* buffer, size_t offset) {
    return buffer != NULL ? ((Buffer*)buffer)->data + offset : NULL;
}

static tenon_status run(void* handle, const tenon_launch* launch) {
    const Plan* plan = handle;
    Job job = {.compute = plan->compute,
               .plan = plan,
               .workspace = address(launch->workspace, launch->workspace_offset),
               .error_record = address(launch->error_record, 0)};
    for (int at = 0; at < plan->operand_count; ++at) {
        if (plan->operands[at].is_immediate) {
            memcpy(&job.immediates[at], (char*)launch->buffers[at] + launch->offsets[at], sizeof job.immediates[at]);
        } else {
            job.operands[at] = address(launch->buffers[at], launch->offsets[at]);
        }
    }
    return submit(launch->stream, &job);
}

#define KERNEL(name, number)                  \
    {.struct_size = sizeof(tenon_kernel),     \
     .op = (name),                            \
     .variant = "plain",                      \
     .device_kind = "frozen",                 \
     .dtypes = (1U << TENON_DTYPE_COUNT) - 1, \
     .priority = 1,                           \
     .flags = TENON_KERNEL_DETERMINISTIC,     \
     .context = &computations[number],        \
     .prepare = prepare,                      \
     .run = run,                              \
     .destroy = free}

const tenon_kernel frozen_kernels[KERNEL_COUNT] = {KERNEL("map", 0), KERNEL("reduce", 1), KERNEL("matmul", 2),
                                                   KERNEL("gather", 3), KERNEL("scatter_add", 4)};
