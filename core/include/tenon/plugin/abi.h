/* The C ABI between Tenon and its plugins. Plain C99; no exception may cross it.
 *
 * Every struct starts with its own size and grows only at its end. A reader treats a missing tail as zeros, and lists
 * of structs are lists of pointers, so a plugin loads in any Tenon of the same major version. A new field starts at or
 * after the struct's earlier size, never in its padding.
 *
 * A kernel is shown no dtype, opcode or attribute type, and no operand or attribute that changes an op's result, from
 * after 1.0, unless its flags ask for that version. So compiling it again changes nothing. Either side may ignore flags
 * that it does not know, and takes an unknown status for a failure. Tenon's own names of ops and extensions never
 * contain a dot, so others' should.
 *
 * docs/kernels.md defines the ops that kernels implement. */
#ifndef TENON_PLUGIN_ABI_H
#define TENON_PLUGIN_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_ABI_MAJOR 1
#define TENON_ABI_MINOR 1

/* The result of a call. Before returning FAILED, pass the reason to `tenon_host.report_error`. */
typedef int32_t tenon_status;
enum { TENON_OK = 0, TENON_UNSUPPORTED = 1, TENON_FAILED = 2, TENON_OUT_OF_MEMORY = 3 };

/* Element types. A BOOL is one byte that holds 0 or 1. A minor version may add to them, up to a count of 32. */
typedef int32_t tenon_dtype;
enum { TENON_F32 = 0, TENON_F64, TENON_BF16, TENON_F16, TENON_I64, TENON_I32, TENON_U8, TENON_BOOL };
enum { TENON_I8 = 8, TENON_I16, TENON_U16, TENON_U32, TENON_U64, TENON_DTYPE_COUNT }; /* since 1.1 */

enum { TENON_LOG_DEBUG = 1, TENON_LOG_INFO = 2, TENON_LOG_WARNING = 3, TENON_LOG_ERROR = 4 };

/* What Tenon offers a plugin. The table lives for ever, and any thread may call it. */
typedef struct tenon_host {
    size_t struct_size;
    int32_t abi_major;
    int32_t abi_minor;
    void (*log)(int32_t level, const char* message);
    /* Records why the call that this thread is in will fail. The text is copied. */
    void (*report_error)(const char* message);
    /* A folder for compiled kernels and tuning results. No other user can write to it. It may be missing, read-only or
     * shared with other processes; an empty string means that there is none. */
    const char* (*cache_folder)(void);
} tenon_host;

/* One operand as `prepare` sees it. It has at least one element. */
typedef struct tenon_tensor {
    size_t struct_size;
    tenon_dtype dtype;
    int32_t rank;
    const int64_t* shape;
    /* In elements, never negative. The stride of an axis of size 1 is arbitrary. */
    const int64_t* strides;
    /* A power of two, at most 16, that divides the address of the first element. */
    int32_t alignment;
    /* For an output, the input that is the very same elements, or -1. Operands overlap in no other way. */
    int32_t alias;
    /* Nonzero for a 0-d input whose buffer is a host pointer on every device, to be read before `run` returns. */
    int32_t is_immediate;
} tenon_tensor;

enum { TENON_INTEGERS = 0, TENON_REALS = 1, TENON_TEXT = 2 };

/* A named, typed value. A single number or flag is a list of one. */
typedef struct tenon_attribute {
    size_t struct_size;
    const char* name;
    int32_t type;
    int32_t count;
    const int64_t* integers;
    const double* reals;
    const char* text;
} tenon_attribute;

/* Bits of `tenon_problem.flags`. */
enum {
    TENON_ALLOW_TF32 = 1,          /* f32 products may round their operands to 10 bits of mantissa */
    TENON_REQUIRE_DETERMINISM = 2, /* equal inputs must give equal bits, in this process and the next */
    TENON_IS_TENTATIVE = 4 /* since 1.1: it may never recur, so time nothing; if it does, it is prepared again */
};

/* One concrete use of an op. Everything it points to is valid during `prepare` only. */
typedef struct tenon_problem {
    size_t struct_size;
    const char* op;
    /* What `tenon_device_kind.open` gave; null on the CPU. */
    void* device;
    int32_t device_index;
    uint32_t flags;
    /* The most CPU threads that the plan may use. */
    int32_t thread_count;
    int32_t input_count;
    int32_t output_count;
    int32_t attribute_count;
    /* An optional operand that is left out is null. */
    const tenon_tensor* const* inputs;
    const tenon_tensor* const* outputs;
    const tenon_attribute* const* attributes;
    /* Null unless the op has an opaque output, which `outputs` shows as left out. To get a buffer there, set this to
     * its size in bytes. The op that reads it shows it only to a kernel of the same plugin and variant. */
    size_t* opaque_size;
} tenon_problem;

/* The memory for one run of a plan. On `cpu`, and with "addresses", data is at buffer + offset. */
typedef struct tenon_launch {
    size_t struct_size;
    /* Buffer handles and byte offsets: the inputs, then the outputs. */
    void* const* buffers;
    const size_t* offsets;
    /* As many bytes as `prepare` asked for, aligned to 64 on `cpu` and 256 on `cuda`, with arbitrary content. */
    void* workspace;
    size_t workspace_offset;
    /* Null on `cpu`, where `run` finishes its work; a CUstream on `cuda`. */
    void* stream;
    /* The stream's error record: a buffer of three int64_t, the first a TENON_FAULT code. Null on `cpu`. */
    void* error_record;
} tenon_launch;

/* Faults that a kernel finds in its data after `run` has returned. The next synchronisation reports them. */
enum {
    TENON_FAULT_NONE = 0,
    TENON_FAULT_INDEX = 1, /* the record goes on with the index and the size of the axis */
    TENON_FAULT_DIVISION_BY_ZERO = 2
};

/* Bits of `tenon_kernel.flags`. */
enum {
    TENON_KERNEL_DETERMINISTIC = 1, /* it honours TENON_REQUIRE_DETERMINISM, if need be by declining */
    TENON_KERNEL_BLOCKING = 2,      /* `run` waits for the device or for another process */
    TENON_KERNEL_KNOWS_1_1 = 4      /* it may be shown the dtypes and opcodes of 1.1 */
};

/* One implementation of one op on one kind of device. */
typedef struct tenon_kernel {
    size_t struct_size;
    const char* op;
    /* May be null. Tells apart a plugin's kernels for one op. */
    const char* variant;
    const char* device_kind;
    /* Bit `1 << dtype` for each dtype that the first operand may have. */
    uint32_t dtypes;
    /* Higher is asked first. The reference kernels have 0 and the other built-in ones stay below 1000. */
    int32_t priority;
    uint32_t flags;
    void* context;
    /* Answers UNSUPPORTED, FAILED, or OK with a plan. This, or `load`, is the place to compile. */
    tenon_status (*prepare)(void* context, const tenon_problem* problem, void** plan, size_t* workspace_size);
    /* Queues the work. It never allocates, compiles or waits, and several threads may run one plan at once. */
    tenon_status (*run)(void* plan, const tenon_launch* launch);
    /* May be null. Work that the plan queued may still be running. */
    void (*destroy)(void* plan);
    /* May be null. Finishes what `prepare` put off, such as compiling. It is called before a plan's first run, not for
     * a plan that never runs, and for several plans at once. After a failure it may be called again. */
    tenon_status (*load)(void* plan);
} tenon_kernel;

/* A family of devices, such as `cuda`: memory, streams and events. Devices are opened once and never closed. */
typedef struct tenon_device_kind {
    size_t struct_size;
    const char* name;
    int32_t device_count;
    void* context;
    /* A description for people, valid for ever. It needs no open device. */
    const char* (*describe)(void* context, int32_t index);
    tenon_status (*open)(void* context, int32_t index, void** device);
    /* May be null. Makes the device current on this thread; called before `prepare`, `load` and `run`. */
    tenon_status (*activate)(void* device);

    /* Buffers are aligned to 256 bytes. `release` must let queued work on the buffer finish. */
    tenon_status (*allocate)(void* device, size_t bytes, void** buffer);
    void (*release)(void* device, void* buffer);

    /* `error_record` may be set to null if this kind's kernels report faults in a way of their own. */
    tenon_status (*create_stream)(void* device, void** stream, void** error_record);
    /* May be null. */
    void (*destroy_stream)(void* device, void* stream);
    /* Waits for the stream. Fails if its error record is set, and clears the record. */
    tenon_status (*synchronize)(void* device, void* stream);

    /* Queues a copy. The host memory may be reused as soon as this returns. */
    tenon_status (*upload)(void* device, void* stream, void* buffer, size_t offset, const void* host, size_t bytes);
    /* Queues a copy, which is complete after the next `synchronize`. */
    tenon_status (*download)(void* device, void* stream, void* host, void* buffer, size_t offset, size_t bytes);

    /* Events may all be null on a kind that has one queue and no clock. */
    tenon_status (*create_event)(void* device, void** event);
    void (*destroy_event)(void* device, void* event);
    tenon_status (*record_event)(void* device, void* stream, void* event);
    /* Makes later work on the stream wait for the event. */
    tenon_status (*wait_event)(void* device, void* stream, void* event);
    /* Waits for `end`. */
    tenon_status (*elapsed_seconds)(void* device, void* start, void* end, double* seconds);

    /* May be null. Looks up the function table of an optional ability, or returns null. */
    const void* (*extension)(void* context, const char* name);

    /* Since 1.1. Bit `1 << dtype` for each of F64, I64, BF16 and F16 that the hardware lacks. No kernel is then shown
     * it in a buffer or a program, and indices are I32 in place of I64. docs/kernels.md has the rules. */
    uint32_t lacked_dtypes;
} tenon_device_kind;

/* The extension "addresses" has no table, and any pointer but null says that the kind has it: its buffers are addresses
 * in one space. Tenon may then hand out parts of a buffer, and can tell whether two borrowed ones overlap. */

/* The extension "capture": replaying many launches for the price of one. */
typedef struct tenon_capture_extension {
    size_t struct_size;
    /* Calls `enqueue` for each step in turn, with a stream of its own on which kernels are noted instead of run, and
     * gives the graph of them. `waits[step]` lists, up to a -1, the earlier steps that must finish before that one
     * starts; others may run beside it. Other threads may be using the device meanwhile. */
    tenon_status (*capture)(void* device, int32_t step_count, const int32_t* const* waits,
                            tenon_status (*enqueue)(void* context, int32_t step, void* stream), void* context,
                            void** graph);
    tenon_status (*launch)(void* device, void* graph, void* stream);
    /* Launches of the graph may still be running. */
    void (*destroy)(void* device, void* graph);
} tenon_capture_extension;

/* What a plugin offers. It, and all it points to, lives for ever: plugins are never unloaded.
 * The first three fields, and the entry point's signature, are the same in every major version. */
typedef struct tenon_plugin {
    size_t struct_size;
    int32_t abi_major;
    int32_t abi_minor;
    const char* name;
    /* May be null. */
    const char* version;
    int32_t device_kind_count;
    int32_t kernel_count;
    const tenon_device_kind* const* device_kinds;
    const tenon_kernel* const* kernels;
    /* Since 1.1, and may be null. Looks up the table of an optional ability that belongs to no device kind, such as
     * "graph" in graph.h, or returns null. */
    const void* (*extension)(const char* name);
} tenon_plugin;

/* The one symbol that a plugin exports. It is called once. To refuse to load, report an error and return null. */
__attribute__((visibility("default"))) const tenon_plugin* tenon_plugin_entry(const tenon_host* host);

/* An instruction of a `map` program is five integers: opcode, dtype of the result, and the arguments a, b and c, which
 * unless noted are the positions of earlier instructions. docs/kernels.md has the typing rules. */
enum { TENON_INSTRUCTION_WORDS = 5 };

enum {
    TENON_OP_INPUT = 0, /* input number a, converted to dtype */
    TENON_OP_CONSTANT,  /* a is the value: the bits of a double if dtype is floating */
    TENON_OP_INDEX,     /* the element's row-major position in the output's shape */
    TENON_OP_RANDOM,    /* Philox draw for seed a, counter b and the element's row-major position */
    TENON_OP_CAST,

    TENON_OP_NEG = 16,
    TENON_OP_ABS,
    TENON_OP_NOT,
    TENON_OP_SQRT,
    TENON_OP_RSQRT,
    TENON_OP_EXP,
    TENON_OP_EXPM1,
    TENON_OP_LOG,
    TENON_OP_LOG1P,
    TENON_OP_SIN,
    TENON_OP_COS,
    TENON_OP_TAN,
    TENON_OP_ASIN,
    TENON_OP_ACOS,
    TENON_OP_ATAN,
    TENON_OP_SINH,
    TENON_OP_COSH,
    TENON_OP_TANH,
    TENON_OP_ERF,
    TENON_OP_FLOOR,
    TENON_OP_CEIL,
    TENON_OP_ROUND, /* ties go to even */

    /* In `map_reduce` only: a, combined over the reduced axes. */
    TENON_OP_REDUCE_SUM = 48,
    TENON_OP_REDUCE_MAX, /* NaN wins */
    TENON_OP_REDUCE_MIN, /* NaN wins */

    TENON_OP_ADD = 64,
    TENON_OP_SUB,
    TENON_OP_MUL,
    TENON_OP_DIV, /* truncates on integers */
    TENON_OP_REM, /* has the sign of a, as C's % and fmod */
    TENON_OP_POW,
    TENON_OP_MIN, /* NaN wins */
    TENON_OP_MAX, /* NaN wins */
    TENON_OP_EQ,
    TENON_OP_NE,
    TENON_OP_LT,
    TENON_OP_LE,
    TENON_OP_AND,
    TENON_OP_OR,

    /* Since 1.1, on integers. A shift by a negative count, or by all the bits or more, shifts everything out. */
    TENON_OP_BIT_AND = 96,
    TENON_OP_BIT_OR,
    TENON_OP_BIT_XOR,
    TENON_OP_SHIFT_LEFT,
    TENON_OP_SHIFT_RIGHT, /* keeps the sign */

    TENON_OP_SELECT = 128 /* a ? b : c */
};

#ifdef __cplusplus
}
#endif

#endif
