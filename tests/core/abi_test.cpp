// ABI 1.0 is frozen. A later minor version may add fields and values, and raise the sizes and counts here to match;
// nothing else may change. docs/plugins.md has the rules.
#include <dlfcn.h>
#include <tenon/plugin/graph.h>
#include <tenon/plugin/on_demand.h>

#include <fstream>

#include "../tools/shell.hpp"
#include "fixtures.hpp"

namespace tenon::test {
namespace {

#define FIELD(Struct, field, offset, ...) \
    static_assert(offsetof(Struct, field) == (offset) && std::is_same_v<decltype(Struct::field), __VA_ARGS__>)

static_assert(TENON_ABI_MAJOR == 1 && TENON_ABI_MINOR == 1);

static_assert(sizeof(tenon_host) == 40);
FIELD(tenon_host, struct_size, 0, size_t);
FIELD(tenon_host, abi_major, 8, int32_t);
FIELD(tenon_host, abi_minor, 12, int32_t);
FIELD(tenon_host, log, 16, void (*)(int32_t, const char*));
FIELD(tenon_host, report_error, 24, void (*)(const char*));
FIELD(tenon_host, cache_folder, 32, const char* (*)());

static_assert(sizeof(tenon_tensor) == 48);
FIELD(tenon_tensor, struct_size, 0, size_t);
FIELD(tenon_tensor, dtype, 8, tenon_dtype);
FIELD(tenon_tensor, rank, 12, int32_t);
FIELD(tenon_tensor, shape, 16, const int64_t*);
FIELD(tenon_tensor, strides, 24, const int64_t*);
FIELD(tenon_tensor, alignment, 32, int32_t);
FIELD(tenon_tensor, alias, 36, int32_t);
FIELD(tenon_tensor, is_immediate, 40, int32_t);

static_assert(sizeof(tenon_attribute) == 48);
FIELD(tenon_attribute, struct_size, 0, size_t);
FIELD(tenon_attribute, name, 8, const char*);
FIELD(tenon_attribute, type, 16, int32_t);
FIELD(tenon_attribute, count, 20, int32_t);
FIELD(tenon_attribute, integers, 24, const int64_t*);
FIELD(tenon_attribute, reals, 32, const double*);
FIELD(tenon_attribute, text, 40, const char*);

static_assert(sizeof(tenon_problem) == 80);
FIELD(tenon_problem, struct_size, 0, size_t);
FIELD(tenon_problem, op, 8, const char*);
FIELD(tenon_problem, device, 16, void*);
FIELD(tenon_problem, device_index, 24, int32_t);
FIELD(tenon_problem, flags, 28, uint32_t);
FIELD(tenon_problem, thread_count, 32, int32_t);
FIELD(tenon_problem, input_count, 36, int32_t);
FIELD(tenon_problem, output_count, 40, int32_t);
FIELD(tenon_problem, attribute_count, 44, int32_t);
FIELD(tenon_problem, inputs, 48, const tenon_tensor* const*);
FIELD(tenon_problem, outputs, 56, const tenon_tensor* const*);
FIELD(tenon_problem, attributes, 64, const tenon_attribute* const*);
FIELD(tenon_problem, opaque_size, 72, size_t*);

static_assert(sizeof(tenon_launch) == 56);
FIELD(tenon_launch, struct_size, 0, size_t);
FIELD(tenon_launch, buffers, 8, void* const*);
FIELD(tenon_launch, offsets, 16, const size_t*);
FIELD(tenon_launch, workspace, 24, void*);
FIELD(tenon_launch, workspace_offset, 32, size_t);
FIELD(tenon_launch, stream, 40, void*);
FIELD(tenon_launch, error_record, 48, void*);

static_assert(sizeof(tenon_kernel) == 88);
FIELD(tenon_kernel, struct_size, 0, size_t);
FIELD(tenon_kernel, op, 8, const char*);
FIELD(tenon_kernel, variant, 16, const char*);
FIELD(tenon_kernel, device_kind, 24, const char*);
FIELD(tenon_kernel, dtypes, 32, uint32_t);
FIELD(tenon_kernel, priority, 36, int32_t);
FIELD(tenon_kernel, flags, 40, uint32_t);
FIELD(tenon_kernel, context, 48, void*);
FIELD(tenon_kernel, prepare, 56, tenon_status (*)(void*, const tenon_problem*, void**, size_t*));
FIELD(tenon_kernel, run, 64, tenon_status (*)(void*, const tenon_launch*));
FIELD(tenon_kernel, destroy, 72, void (*)(void*));
FIELD(tenon_kernel, load, 80, tenon_status (*)(void*));

static_assert(sizeof(tenon_device_kind) == 168);
FIELD(tenon_device_kind, struct_size, 0, size_t);
FIELD(tenon_device_kind, name, 8, const char*);
FIELD(tenon_device_kind, device_count, 16, int32_t);
FIELD(tenon_device_kind, context, 24, void*);
FIELD(tenon_device_kind, describe, 32, const char* (*)(void*, int32_t));
FIELD(tenon_device_kind, open, 40, tenon_status (*)(void*, int32_t, void**));
FIELD(tenon_device_kind, activate, 48, tenon_status (*)(void*));
FIELD(tenon_device_kind, allocate, 56, tenon_status (*)(void*, size_t, void**));
FIELD(tenon_device_kind, release, 64, void (*)(void*, void*));
FIELD(tenon_device_kind, create_stream, 72, tenon_status (*)(void*, void**, void**));
FIELD(tenon_device_kind, destroy_stream, 80, void (*)(void*, void*));
FIELD(tenon_device_kind, synchronize, 88, tenon_status (*)(void*, void*));
FIELD(tenon_device_kind, upload, 96, tenon_status (*)(void*, void*, void*, size_t, const void*, size_t));
FIELD(tenon_device_kind, download, 104, tenon_status (*)(void*, void*, void*, void*, size_t, size_t));
FIELD(tenon_device_kind, create_event, 112, tenon_status (*)(void*, void**));
FIELD(tenon_device_kind, destroy_event, 120, void (*)(void*, void*));
FIELD(tenon_device_kind, record_event, 128, tenon_status (*)(void*, void*, void*));
FIELD(tenon_device_kind, wait_event, 136, tenon_status (*)(void*, void*, void*));
FIELD(tenon_device_kind, elapsed_seconds, 144, tenon_status (*)(void*, void*, void*, double*));
FIELD(tenon_device_kind, extension, 152, const void* (*)(void*, const char*));
FIELD(tenon_device_kind, lacked_dtypes, 160, uint32_t);

static_assert(sizeof(tenon_capture_extension) == 32);
FIELD(tenon_capture_extension, struct_size, 0, size_t);
FIELD(tenon_capture_extension, capture, 8,
      tenon_status (*)(void*, int32_t, const int32_t* const*, tenon_status (*)(void*, int32_t, void*), void*, void**));
FIELD(tenon_capture_extension, launch, 16, tenon_status (*)(void*, void*, void*));
FIELD(tenon_capture_extension, destroy, 24, void (*)(void*, void*));

static_assert(sizeof(tenon_plugin) == 64);
FIELD(tenon_plugin, struct_size, 0, size_t);
FIELD(tenon_plugin, abi_major, 8, int32_t);
FIELD(tenon_plugin, abi_minor, 12, int32_t);
FIELD(tenon_plugin, name, 16, const char*);
FIELD(tenon_plugin, version, 24, const char*);
FIELD(tenon_plugin, device_kind_count, 32, int32_t);
FIELD(tenon_plugin, kernel_count, 36, int32_t);
FIELD(tenon_plugin, device_kinds, 40, const tenon_device_kind* const*);
FIELD(tenon_plugin, kernels, 48, const tenon_kernel* const*);
FIELD(tenon_plugin, extension, 56, const void* (*)(const char*));

static_assert(sizeof(tenon_graph_value) == 32);
FIELD(tenon_graph_value, tensor, 8, const tenon_tensor*);
FIELD(tenon_graph_value, is_constant, 16, int32_t);
FIELD(tenon_graph_value, data, 24, const void*);

static_assert(sizeof(tenon_graph_node) == 32);
FIELD(tenon_graph_node, problem, 8, const tenon_problem*);
FIELD(tenon_graph_node, inputs, 16, const int32_t*);
FIELD(tenon_graph_node, outputs, 24, const int32_t*);

static_assert(sizeof(tenon_graph) == 80);
FIELD(tenon_graph, device, 8, void*);
FIELD(tenon_graph, device_index, 16, int32_t);
FIELD(tenon_graph, flags, 20, uint32_t);
FIELD(tenon_graph, thread_count, 24, int32_t);
FIELD(tenon_graph, value_count, 28, int32_t);
FIELD(tenon_graph, node_count, 32, int32_t);
FIELD(tenon_graph, input_count, 36, int32_t);
FIELD(tenon_graph, output_count, 40, int32_t);
FIELD(tenon_graph, values, 48, const tenon_graph_value* const*);
FIELD(tenon_graph, nodes, 56, const tenon_graph_node* const*);
FIELD(tenon_graph, inputs, 64, const int32_t*);
FIELD(tenon_graph, outputs, 72, const int32_t*);

static_assert(sizeof(tenon_graph_extension) == 64);
FIELD(tenon_graph_extension, device_kind, 8, const char*);
FIELD(tenon_graph_extension, context, 16, void*);
FIELD(tenon_graph_extension, claim, 24, tenon_status (*)(void*, const tenon_graph*, uint8_t*));
FIELD(tenon_graph_extension, compile, 32, tenon_status (*)(void*, const tenon_graph*, void**, size_t*));
FIELD(tenon_graph_extension, run, 40, tenon_status (*)(void*, const tenon_launch*));
FIELD(tenon_graph_extension, destroy, 48, void (*)(void*));
FIELD(tenon_graph_extension, flags, 56, uint32_t);

static_assert(std::is_same_v<decltype(tenon_plugin_entry), const tenon_plugin*(const tenon_host*)>);
static_assert(std::is_same_v<tenon_status, int32_t>);
static_assert(std::is_same_v<tenon_dtype, int32_t>);
static_assert(std::string_view(TENON_ON_DEMAND_SECTION) == ".tenon_on_demand");

static_assert(TENON_OK == 0);
static_assert(TENON_UNSUPPORTED == 1);
static_assert(TENON_FAILED == 2);
static_assert(TENON_OUT_OF_MEMORY == 3);

static_assert(TENON_F32 == 0);
static_assert(TENON_F64 == 1);
static_assert(TENON_BF16 == 2);
static_assert(TENON_F16 == 3);
static_assert(TENON_I64 == 4);
static_assert(TENON_I32 == 5);
static_assert(TENON_U8 == 6);
static_assert(TENON_BOOL == 7);
static_assert(TENON_I8 == 8);
static_assert(TENON_I16 == 9);
static_assert(TENON_U16 == 10);
static_assert(TENON_U32 == 11);
static_assert(TENON_U64 == 12);
static_assert(TENON_DTYPE_COUNT == 13);

static_assert(TENON_LOG_DEBUG == 1);
static_assert(TENON_LOG_INFO == 2);
static_assert(TENON_LOG_WARNING == 3);
static_assert(TENON_LOG_ERROR == 4);

static_assert(TENON_INTEGERS == 0);
static_assert(TENON_REALS == 1);
static_assert(TENON_TEXT == 2);

static_assert(TENON_ALLOW_TF32 == 1);
static_assert(TENON_REQUIRE_DETERMINISM == 2);

static_assert(TENON_FAULT_NONE == 0);
static_assert(TENON_FAULT_INDEX == 1);
static_assert(TENON_FAULT_DIVISION_BY_ZERO == 2);

static_assert(TENON_KERNEL_DETERMINISTIC == 1);
static_assert(TENON_KERNEL_BLOCKING == 2);
static_assert(TENON_KERNEL_KNOWS_1_1 == 4);

static_assert(TENON_INSTRUCTION_WORDS == 5);

static_assert(TENON_OP_INPUT == 0);
static_assert(TENON_OP_CONSTANT == 1);
static_assert(TENON_OP_INDEX == 2);
static_assert(TENON_OP_RANDOM == 3);
static_assert(TENON_OP_CAST == 4);
static_assert(TENON_OP_NEG == 16);
static_assert(TENON_OP_ABS == 17);
static_assert(TENON_OP_NOT == 18);
static_assert(TENON_OP_SQRT == 19);
static_assert(TENON_OP_RSQRT == 20);
static_assert(TENON_OP_EXP == 21);
static_assert(TENON_OP_EXPM1 == 22);
static_assert(TENON_OP_LOG == 23);
static_assert(TENON_OP_LOG1P == 24);
static_assert(TENON_OP_SIN == 25);
static_assert(TENON_OP_COS == 26);
static_assert(TENON_OP_TAN == 27);
static_assert(TENON_OP_ASIN == 28);
static_assert(TENON_OP_ACOS == 29);
static_assert(TENON_OP_ATAN == 30);
static_assert(TENON_OP_SINH == 31);
static_assert(TENON_OP_COSH == 32);
static_assert(TENON_OP_TANH == 33);
static_assert(TENON_OP_ERF == 34);
static_assert(TENON_OP_FLOOR == 35);
static_assert(TENON_OP_CEIL == 36);
static_assert(TENON_OP_ROUND == 37);
static_assert(TENON_OP_REDUCE_SUM == 48);
static_assert(TENON_OP_REDUCE_MAX == 49);
static_assert(TENON_OP_REDUCE_MIN == 50);
static_assert(TENON_OP_ADD == 64);
static_assert(TENON_OP_SUB == 65);
static_assert(TENON_OP_MUL == 66);
static_assert(TENON_OP_DIV == 67);
static_assert(TENON_OP_REM == 68);
static_assert(TENON_OP_POW == 69);
static_assert(TENON_OP_MIN == 70);
static_assert(TENON_OP_MAX == 71);
static_assert(TENON_OP_EQ == 72);
static_assert(TENON_OP_NE == 73);
static_assert(TENON_OP_LT == 74);
static_assert(TENON_OP_LE == 75);
static_assert(TENON_OP_AND == 76);
static_assert(TENON_OP_OR == 77);
static_assert(TENON_OP_BIT_AND == 96);
static_assert(TENON_OP_BIT_OR == 97);
static_assert(TENON_OP_BIT_XOR == 98);
static_assert(TENON_OP_SHIFT_LEFT == 99);
static_assert(TENON_OP_SHIFT_RIGHT == 100);
static_assert(TENON_OP_SELECT == 128);

class FrozenPlugin : public testing::Test {
protected:
    static std::string folder() { return program_folder() + "/../lib/frozen"; }
    static void SetUpTestSuite() { add_plugin_folder(folder()); }
};

const Op& scale_op = define_op({
    .name = "frozen.scale",
    .shape_rule = [](const Signature& call) { return Layouts{Layout::contiguous(DType::f32, call.input(0).shape())}; },
});

/// The losses of a few steps that use all five base ops, and the weights that they leave.
Tensor train(const char* backend, bool compiles) {
    const BackendScope scope(backend);
    const Tensor table = sin(arange(12)).reshape({4, 3}).requires_grad_();
    const Tensor weight = cos(arange(15)).reshape({3, 5}).requires_grad_();
    optim::AdamW optimizer({table, weight}, {.lr = 0.1});
    const auto step = [&](const Tensor& tokens, const Tensor& labels) {
        Tensor loss = cross_entropy(matmul(gelu(embedding(tokens, table)), weight), labels);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss.detach().reshape(1);
    };
    auto compiled = compile(step);
    const Tensor tokens = tensor({0, 3, 1, 3});
    const Tensor labels = tensor({4, 0, 2, 0});
    Tensors results;
    for (int at = 0; at < 4; ++at) results.push_back(compiles ? compiled(tokens, labels) : step(tokens, labels));
    results.push_back(weight.detach().flatten());
    return cat(results).to("cpu");
}

TEST_F(FrozenPlugin, LeavesAStridedMapThatItDeclinesToTheHost) {
    const BackendScope frozen("frozen");
    const Tensor odd = tensor({1.0, 2.0, 3.0, 4.0, 5.0}).to(DType::f16).slice(0, 0, 5, 2);
    log_of([&] { EXPECT_CLOSE((odd + odd).to(DType::f32), {2, 6, 10}); });
}

TEST_F(FrozenPlugin, TrainsAModelEagerAndCompiled) {
    const Tensor expected = train("cpu_reference", false);
    for (const bool compiles : {false, true}) {
        const std::string log = log_of([&] { EXPECT_CLOSE(train("frozen", compiles), expected); });
        EXPECT_LACKS(log, "runs on the CPU");
        EXPECT_EQ(log.find("the frozen device launches a graph") != std::string::npos, compiles) << log;
    }
}

TEST_F(FrozenPlugin, ReportsAFaultAtTheNextSynchronisation) {
    const BackendScope scope("frozen");
    EXPECT_ERROR(gather(ones(3), 0, tensor({7})), "fault 1 with 7 and 3");
    EXPECT_CLOSE(gather(arange(3), 0, tensor({2})), {2});
}

TEST_F(FrozenPlugin, IsTimedByItsOwnEvents) {
    const BackendScope scope("frozen");
    const TemporaryFolder output;
    const Tensor x = ones({2, 2});
    set_profile_file(output.path() + "/trace.json");
    matmul(x, x);
    set_profile_file("");
    std::string trace;
    std::getline(std::ifstream(output.path() + "/trace.json"), trace, '\0');
    EXPECT_HOLDS(trace, "frozen_device/plain");
    EXPECT_HOLDS(trace, R"("dur": 1000)");
}

TEST_F(FrozenPlugin, IsOpenedOnDemandAndNotBySelectingABackend) {
    const BackendScope device("frozen");
    const BackendScope scope("cpu");
    const Tensor x = floats({1, 2}) + 1;
    EXPECT_EQ(dlopen((folder() + "/libtenon_frozen_scale.so").c_str(), RTLD_NOW | RTLD_NOLOAD), nullptr);
    const std::string log = log_of([&] { EXPECT_CLOSE(Tensor(apply(scale_op, {x}, {{"factor", 1.5}})[0]), {3, 4.5}); });
    EXPECT_HOLDS(log, "] " + cache_folder() + "\n");
}

}  // namespace
}  // namespace tenon::test
