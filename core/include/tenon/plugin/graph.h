/* The plugin's extension "graph", for hardware and libraries that compile whole graphs. Since 1.1; plain C99.
 *
 * When `compile()` or `trace()` has recorded a function, the plugin is shown its graph and claims nodes. It then gets
 * each connected part of those to compile, and the rest runs on kernels. docs/kernels.md defines the ops. */
#ifndef TENON_PLUGIN_GRAPH_H
#define TENON_PLUGIN_GRAPH_H

#include <tenon/plugin/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor that is an input of the graph, or that exactly one node makes. */
typedef struct tenon_graph_value {
    size_t struct_size;
    /* Row-major without gaps, and never an immediate. */
    const tenon_tensor* tensor;
    /* Nonzero for an input, such as a weight, that is the same in every run. If it does change, Tenon compiles anew. */
    int32_t is_constant;
    /* In `compile`, a constant's elements in host memory, and else null. */
    const void* data;
} tenon_graph_value;

typedef struct tenon_graph_node {
    size_t struct_size;
    /* The op, its attributes and its operands' dtypes and shapes. */
    const tenon_problem* problem;
    /* The number of each operand's value. It is -1 for one that is left out, and for an output that nothing reads. */
    const int32_t* inputs;
    const int32_t* outputs;
} tenon_graph_node;

/* Everything it points to is valid during one call only. */
typedef struct tenon_graph {
    size_t struct_size;
    /* These four are as in `tenon_problem`. */
    void* device;
    int32_t device_index;
    uint32_t flags;
    int32_t thread_count;
    int32_t value_count;
    int32_t node_count;
    int32_t input_count;
    int32_t output_count;
    const tenon_graph_value* const* values;
    /* In an order in which they could run. */
    const tenon_graph_node* const* nodes;
    /* Numbers of values. In `claim`, what passes to and from ops that are not shown is among them. */
    const int32_t* inputs;
    const int32_t* outputs;
} tenon_graph;

typedef struct tenon_graph_extension {
    size_t struct_size;
    /* Whose buffers it works on. A library that manages its accelerator's memory itself says "cpu". */
    const char* device_kind;
    void* context;
    /* Sets `claimed[node]`, which starts as 0, to 1 for each node that it wants. It may be called several times. */
    tenon_status (*claim)(void* context, const tenon_graph* graph, uint8_t* claimed);
    /* Answers OK with a plan for a part that holds only claimed nodes, FAILED, or UNSUPPORTED to leave it to kernels.
     */
    tenon_status (*compile)(void* context, const tenon_graph* part, void** plan, size_t* workspace_size);
    /* As a kernel's. The buffers are the part's inputs, constants included, and then its outputs, which overlap
     * nothing. Each is aligned to its element's size. */
    tenon_status (*run)(void* plan, const tenon_launch* launch);
    /* May be null. */
    void (*destroy)(void* plan);
    /* As `tenon_kernel.flags`. */
    uint32_t flags;
} tenon_graph_extension;

#ifdef __cplusplus
}
#endif

#endif
