// Every kernel that the planners ask for compiles, and takes parameters of the sizes that they pass.
#include <gtest/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "compiler/compiler.hpp"
#include "sample_problem.hpp"

namespace tenon::cuda_custom {
namespace {

constexpr const char* size_check = R"(
template <int... Sizes> struct SizeList {};
template <class... Parameters> SizeList<sizeof(Parameters)...> sizes_of(void (*)(Parameters...));
)";

/// Returns the number of launches.
std::size_t expect_compiles(const SampleProblem& problem, int architecture = 90) {
    SCOPED_TRACE(problem.op);
    const Recipe recipe = problem.recipe(architecture).value();
    std::map<std::string, std::string> checks;
    for (const Step& step : recipe.steps) {
        std::string sizes = std::to_string(step.buffers.size() * sizeof(u64));
        for (const Words& parameter : step.parameters) sizes += ", " + std::to_string(parameter.size() * sizeof(u64));
        if (!step.tensor_maps.empty()) sizes += ", sizeof(TensorMaps<" + std::to_string(step.tensor_maps.size()) + ">)";
        checks[step.source] +=
            "static_assert(is_same<decltype(sizes_of(::" + step.entry + ")), SizeList<" + sizes + ">>);\n";
        EXPECT_GT(step.blocks, 0);
    }
    const Compiler compiler(architecture, DiskCache(""));
    for (const auto& [source, check] : checks)
        EXPECT_TRUE(compiler.image(source + size_check + check).starts_with("\177ELF"));
    return recipe.steps.size();
}

/// Builds the attributes of a map one instruction at a time. The last instruction is the result.
class SampleProgram {
public:
    i64 add(int opcode, DType dtype, i64 a = 0, i64 b = 0, i64 c = 0) {
        words_.insert(words_.end(), {opcode, static_cast<int>(dtype), a, b, c});
        return last();
    }

    std::vector<SampleAttribute> attributes(i64 count = 1) const {
        return {{"program", words_}, {"results", {last()}}, {"count", {count}}};
    }

private:
    i64 last() const { return static_cast<i64>(words_.size()) / TENON_INSTRUCTION_WORDS - 1; }

    Dims words_;
};

std::vector<SampleAttribute> addition(i64 count = 1) {
    SampleProgram program;
    const i64 first = program.add(TENON_OP_INPUT, DType::f32, 0);
    program.add(TENON_OP_ADD, DType::f32, first, program.add(TENON_OP_INPUT, DType::f32, 1));
    return program.attributes(count);
}

SampleProblem sum_of(const TensorInfo& a, const TensorInfo& b, const TensorInfo& output) {
    return {"map", {a, b}, {output}, addition()};
}

SampleProblem reduction(const char* kind, const TensorInfo& input, const Dims& axes, DType result) {
    Dims shape = input.shape;
    for (const i64 axis : axes) shape[axis] = 1;
    return {"reduce", {input}, {dense(result, shape)}, {{"axes", axes}, {"kind", {}, kind}}};
}

SampleProblem product(DType dtype, i64 rows, i64 depth, i64 columns) {
    return {"matmul", {dense(dtype, {rows, depth}), dense(dtype, {depth, columns})}, {dense(dtype, {rows, columns})}};
}

TEST(CudaCustomPlanning, EveryOpcodeCompilesForEveryValueType) {
    for (const DType type : {DType::f32, DType::f64, DType::i32, DType::i64}) {
        SampleProgram program;
        const i64 input = program.add(TENON_OP_INPUT, type);
        const i64 constant = program.add(TENON_OP_CONSTANT, type, -1);
        const i64 position = program.add(TENON_OP_INDEX, DType::i64);
        if (type != DType::i32) program.add(TENON_OP_RANDOM, type, position, position);
        for (int dtype = 0; dtype <= TENON_BOOL; ++dtype) program.add(TENON_OP_CAST, DType{dtype}, input);
        for (int opcode = TENON_OP_NEG; opcode <= (is_floating(type) ? TENON_OP_ROUND : TENON_OP_ABS); ++opcode) {
            if (opcode != TENON_OP_NOT) program.add(opcode, type, input);
        }
        for (int opcode = TENON_OP_ADD; opcode <= TENON_OP_MAX; ++opcode) program.add(opcode, type, input, constant);
        i64 truth = 0;
        for (int opcode = TENON_OP_EQ; opcode <= TENON_OP_LE; ++opcode)
            truth = program.add(opcode, DType::boolean, input, constant);
        for (const int opcode : {int{TENON_OP_NOT}, int{TENON_OP_AND}, int{TENON_OP_OR}})
            truth = program.add(opcode, DType::boolean, truth, truth);
        program.add(TENON_OP_SELECT, type, truth, input, constant);
        expect_compiles({"map", {dense(type, {5})}, {dense(type, {5})}, program.attributes()});
    }
}

TEST(CudaCustomPlanning, MapsCompileForEveryLayout) {
    const Dims square{512, 512};
    const Dims deep(9, 3);
    expect_compiles(sum_of(dense(DType::f32, {}), immediate(DType::f64), dense(DType::f32, {})));
    expect_compiles(sum_of(dense(DType::f32, square), dense(DType::f32, square), dense(DType::f32, square)));
    expect_compiles(sum_of(dense(DType::bf16, square), dense(DType::f16, {512, 1}), dense(DType::bf16, square)), 75);
    expect_compiles(sum_of(dense(DType::u8, {100'001}), immediate(DType::i64), dense(DType::boolean, {100'001})));
    expect_compiles(sum_of(strided(DType::f32, square, {1, 512}), dense(DType::f32, {512}), dense(DType::f32, square)));
    expect_compiles(
        sum_of(dense(DType::f32, {511, 511}), dense(DType::f32, {511}), strided(DType::f32, {511, 511}, {1000, 1})));
    expect_compiles(sum_of(strided(DType::f64, deep, Dims(9, 1)), dense(DType::i32, deep), dense(DType::f16, deep)));
    expect_compiles(sum_of(dense(DType::u8, {1 << 16, 1 << 16}), dense(DType::u8, {1 << 16}),
                           dense(DType::u8, {1 << 16, 1 << 16})));
}

TEST(CudaCustomPlanning, NewSizesReuseAKernel) {
    std::set<std::string> sources;
    for (const Dims& shape : {Dims{7}, Dims{3, 5}, Dims{2, 9, 4}, Dims{6, 1, 8, 3}}) {
        sources.insert(sum_of(dense(DType::f32, shape), dense(DType::f32, {shape.back()}), dense(DType::f32, shape))
                           .recipe()
                           ->steps[0]
                           .source);
    }
    EXPECT_EQ(sources.size(), 1);
}

TEST(CudaCustomPlanning, ManyMapsTakeFewLaunches) {
    constexpr int count = 150;
    SampleProblem problem{"map_each", {}, {}, addition(count)};
    for (int index = 0; index < count; ++index) {
        const TensorInfo parameter = channels_last(index % 50 == 0 ? DType::bf16 : DType::f32, {index + 1, 3, 3, 3});
        problem.inputs.insert(problem.inputs.end(), {parameter, dense(DType::f32, {})});
        problem.outputs.push_back(parameter);
    }
    EXPECT_EQ(expect_compiles(problem), 3);

    problem.inputs[2] = dense(DType::f32, problem.inputs[2].shape);
    EXPECT_FALSE(problem.recipe());
}

TEST(CudaCustomPlanning, ReductionsCompileAndSplitOnlyWhenLarge) {
    EXPECT_EQ(expect_compiles(reduction("sum", dense(DType::f32, {1024, 512}), {0}, DType::f32)), 1);
    EXPECT_EQ(expect_compiles(reduction("sum", dense(DType::f32, {1024, 10}), {0}, DType::f32)), 1);
    EXPECT_EQ(expect_compiles(reduction("sum", dense(DType::f32, {8192, 8192}), {0, 1}, DType::f32)), 2);
    expect_compiles(reduction("prod", dense(DType::u8, {7, 9}), {1}, DType::i64));
    expect_compiles(reduction("max", dense(DType::boolean, {300, 4096}), {1}, DType::boolean));
    expect_compiles(reduction("min", dense(DType::f64, {30, 41, 50}), {0, 2}, DType::f64));
    expect_compiles(reduction("argmax", dense(DType::bf16, {1 << 20, 4096}), {0}, DType::i64));
    expect_compiles(reduction("argmin", dense(DType::i64, {1 << 20}), {0}, DType::i64));
}

TEST(CudaCustomPlanning, MatrixProductsCompileForEveryTiling) {
    EXPECT_EQ(expect_compiles(product(DType::f32, 4096, 4096, 4096)), 1);
    EXPECT_EQ(expect_compiles(product(DType::f32, 32, 100'000, 9)), 2);
    EXPECT_EQ(expect_compiles(product(DType::i32, 32, 100'000, 9)), 2);
    expect_compiles(product(DType::f64, 1024, 784, 512));
    expect_compiles(product(DType::i64, 8192, 100, 3));
    expect_compiles(product(DType::u8, 3, 100, 8192));
    SampleProblem biased = product(DType::bf16, 5, 6, 7);
    biased.op = "matmul_bias";
    biased.inputs.push_back(dense(DType::bf16, {7}));
    expect_compiles(biased);
}

TEST(CudaCustomPlanning, ThinAndTensorCoreProductsCompileOnceForAllBatchSizes) {
    for (const auto& [depth, columns, file] :
         {std::tuple{512, 10, "thin_product.cu"}, {10, 512, "thin_product.cu"}, {784, 512, "tf32_product.cu"}}) {
        SampleProblem problem = product(DType::f32, 1024, depth, columns);
        SampleProblem other = product(DType::f32, 1000, depth, columns);
        problem.flags = other.flags = TENON_ALLOW_TF32;
        EXPECT_EQ(expect_compiles(problem, 80), 1);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, file, problem.recipe()->steps[0].source);
        EXPECT_EQ(other.recipe()->steps[0].source, problem.recipe()->steps[0].source);
    }
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "matmul.cu",
                        product(DType::f32, 1024, 784, 512).recipe()->steps[0].source);
}

TEST(CudaCustomPlanning, LargeProductsGoToTheTensorCoresOfEachArchitecture) {
    const SampleProblem wide = product(DType::bf16, 16'384, 768, 2304);
    SampleProblem deep = product(DType::f32, 768, 16'384, 768);
    deep.flags = TENON_ALLOW_TF32;
    for (const auto& [architecture, file] :
         {std::pair{75, "\"matmul.cu"}, {80, "sliced_matmul.cu"}, {90, "hopper_matmul.cu"}, {120, "sliced_matmul.cu"}})
        EXPECT_PRED_FORMAT2(testing::IsSubstring, file, wide.recipe(architecture)->steps[0].source);
    EXPECT_EQ(expect_compiles(wide, 80), 1);
    EXPECT_EQ(expect_compiles(wide, 90), 1);
    EXPECT_EQ(expect_compiles(deep, 90), 3) << "a transposing copy, the product and the join";
    for (const int architecture : {80, 90})
        EXPECT_EQ(expect_compiles(product(DType::bf16, 1 << 20, 64, 4096), architecture), 1) << "with 64-bit offsets";
}

TEST(CudaCustomPlanning, ConvolutionsCompileForHopper) {
    const std::vector<SampleAttribute> attributes{
        {"stride", {2, 2}}, {"padding", {1, 1}}, {"dilation", {1, 1}}, {"groups", {1}}};
    const TensorInfo x = channels_last(DType::bf16, {64, 64, 28, 28});
    const TensorInfo weight = channels_last(DType::bf16, {128, 64, 3, 3});
    const TensorInfo y = channels_last(DType::bf16, {64, 128, 14, 14});
    for (const SampleProblem& problem : {SampleProblem{"convolution", {x, weight}, {y}, attributes},
                                         {"convolution_backward_weight", {y, x}, {weight}, attributes}}) {
        expect_compiles(problem);
        EXPECT_PRED_FORMAT2(testing::IsSubstring, "hopper_convolution", problem.recipe()->steps[0].source);
    }
}

TEST(CudaCustomPlanning, ConvolutionsOfFewChannelsCompile) {
    const std::vector<SampleAttribute> attributes{
        {"stride", {1, 1}}, {"padding", {1, 1}}, {"dilation", {1, 1}}, {"groups", {1}}};
    const TensorInfo x = channels_last(DType::bf16, {64, 1, 28, 28});
    const TensorInfo weight = channels_last(DType::bf16, {32, 1, 3, 3});
    const TensorInfo y = channels_last(DType::bf16, {64, 32, 28, 28});
    EXPECT_EQ(expect_compiles({"convolution", {x, weight, dense(DType::bf16, {32})}, {y}, attributes}), 1);
    EXPECT_EQ(expect_compiles({"convolution_backward_weight", {y, x}, {weight}, attributes}), 2);
}

TEST(CudaCustomPlanning, MapReduceSplitsOnlyLongLines) {
    SampleProgram program;
    const i64 x = program.add(TENON_OP_INPUT, DType::f32);
    const i64 shifted = program.add(TENON_OP_SUB, DType::f32, x, program.add(TENON_OP_REDUCE_MAX, DType::f32, x));
    program.add(TENON_OP_DIV, DType::f32, shifted, program.add(TENON_OP_REDUCE_SUM, DType::f32, shifted));
    const TensorInfo matrix = dense(DType::bf16, {16'384, 768});
    for (const auto& [axis, launches] : {std::pair{1, 1}, {0, 5}}) {
        SampleProblem problem{"map_reduce", {matrix}, {matrix}, program.attributes()};
        problem.attributes.insert(problem.attributes.end(),
                                  {{"shape", matrix.shape}, {"axes", {axis}}, {"reduced", {0}}});
        EXPECT_EQ(expect_compiles(problem), launches);
    }
}

TEST(CudaCustomPlanning, RegionsCompile) {
    const TensorInfo x = channels_last(DType::f32, {8, 32, 15, 15});
    const TensorInfo pooled = channels_last(DType::f32, {8, 32, 7, 7});
    const TensorInfo vector = dense(DType::f32, {32});
    SampleProblem forward{"region",
                          {x, vector, vector},
                          {x, vector, vector, pooled},
                          {{"ops", {}, "batch_norm,max_pool"},
                           {"inputs.0", {0, 1, 2, -1, -1}},
                           {"outputs.0", {3, 4, 5, -1, -1}},
                           {"inputs.1", {3}},
                           {"outputs.1", {6}},
                           {"0.eps"},
                           {"0.momentum"},
                           {"1.window", {2, 2}},
                           {"1.padding", {0, 0}},
                           {"1.dilation", {1, 1}},
                           {"1.stride", {2, 2}}}};
    EXPECT_EQ(expect_compiles(forward), 1);
    forward.attributes.back().integers = {3, 3};
    EXPECT_FALSE(forward.recipe()) << "the windows leave gaps";

    const SampleProblem backward{"region",
                                 {pooled, x, pooled, x, vector, vector, vector},
                                 {x, x, vector, vector},
                                 {{"ops", {}, "max_pool_backward,batch_norm_backward"},
                                  {"inputs.0", {0, 1, 2}},
                                  {"outputs.0", {7}},
                                  {"inputs.1", {7, 3, 4, 5, 6}},
                                  {"outputs.1", {8, 9, 10}},
                                  {"0.window", {2, 2}},
                                  {"0.padding", {0, 0}},
                                  {"0.dilation", {1, 1}},
                                  {"0.stride", {2, 2}}}};
    EXPECT_EQ(expect_compiles(backward), 2);

    const TensorInfo logits = dense(DType::f32, {4096, 10});
    const TensorInfo rows = dense(DType::f32, {4096});
    const TensorInfo number = dense(DType::f32, {});
    const SampleProblem loss{"region",
                             {logits, dense(DType::i64, {4096}), rows},
                             {number, rows, rows, number, logits},
                             {{"ops", {}, "cross_entropy,cross_entropy_backward"},
                              {"inputs.0", {0, 1}},
                              {"outputs.0", {3, 4, 5, 6}},
                              {"inputs.1", {0, 1, 2, 4, 5, 6}},
                              {"outputs.1", {7}},
                              {"0.reduction", {}, "mean"},
                              {"0.ignore_index", {-100}},
                              {"1.ignore_index", {-100}}}};
    EXPECT_EQ(expect_compiles(loss), 3);
}

TEST(CudaCustomPlanning, SumsOverTheRowsCompileIntoTheKernelBeforeThem) {
    const TensorInfo matrix = dense(DType::bf16, {4096, 768});
    const TensorInfo totals = dense(DType::f32, {1, 768});
    const auto with_sum = [](const char* ops, const Dims& inputs, const Dims& outputs) {
        return std::vector<SampleAttribute>{{"ops", {}, ops},
                                            {"inputs.0", inputs},
                                            {"outputs.0", outputs},
                                            {"inputs.1", {outputs[0]}},
                                            {"outputs.1", {outputs[0] + 1}},
                                            {"1.kind", {}, "sum"},
                                            {"1.axes", {0}}};
    };
    const SampleProblem product{
        "region", {matrix, dense(DType::bf16, {768, 768})}, {matrix, totals}, with_sum("matmul,reduce", {0, 1}, {2})};
    EXPECT_EQ(expect_compiles(product), 2);
    EXPECT_FALSE(product.recipe(80));

    const TensorInfo rows = dense(DType::f32, {4096});
    EXPECT_EQ(expect_compiles({"region",
                               {matrix, matrix, rows, rows},
                               {matrix, totals},
                               with_sum("layer_norm_backward,reduce", {0, 1, -1, 2, 3}, {4, -1, -1})}),
              2);
}

TEST(CudaCustomPlanning, OpsAlongAnAxisCompile) {
    const std::vector<SampleAttribute> attributes{{"axis", {0}}, {"wrap", {1}}, {"descending", {1}}};
    const TensorInfo indices = strided(DType::i64, {300, 64}, {1, 0});
    for (const DType dtype : {DType::f32, DType::i64}) {
        const TensorInfo table = dense(dtype, {50, 64});
        const TensorInfo rows = dense(dtype, {300, 64});
        expect_compiles({"gather", {table, indices}, {rows}, attributes});
        expect_compiles({"scatter_add", {table, indices, rows}, {table}, attributes});
        expect_compiles({"scatter", {table, indices, rows}, {table}, attributes});
        expect_compiles({"scan", {rows}, {rows}, attributes});
    }
    const TensorInfo rows = dense(DType::f64, {300, 64});
    expect_compiles({"scatter_add", {rows, indices, rows}, {rows}, attributes, TENON_REQUIRE_DETERMINISM});
    for (const DType dtype : {DType::f16, DType::f64, DType::boolean}) {
        expect_compiles({"sort", {dense(dtype, {9})}, {dense(dtype, {9}), dense(DType::i64, {9})}, attributes});
    }
}

TEST(CudaCustomPlanning, LongSortsAndNonzeroCompile) {
    const TensorInfo line = dense(DType::f32, {200'000});
    const std::vector<SampleAttribute> attributes{{"axis", {0}}, {"descending", {0}}};
    EXPECT_EQ(expect_compiles({"sort", {line}, {line, dense(DType::i64, {200'000})}, attributes}), 12);
    expect_compiles({"nonzero", {dense(DType::boolean, {90, 1000})}, {dense(DType::i64, {50, 2})}, {}});
}

TEST(CudaCustomPlanning, SoftmaxAndCrossEntropyCompile) {
    const std::vector<SampleAttribute> attributes{
        {"axis", {1}}, {"log", {1}}, {"ignore_index", {-100}}, {"reduction", {}, "mean"}};
    for (const auto& [logits, launches] :
         {std::pair{dense(DType::f32, {128, 10}), 1}, {dense(DType::bf16, {512, 9000}), 2}}) {
        const i64 rows = logits.shape[0];
        const TensorInfo targets = dense(DType::i64, {rows});
        const TensorInfo vector = dense(DType::f32, {rows});
        const TensorInfo divisor = dense(DType::f32, {});
        const TensorInfo grad = strided(logits.dtype, {rows}, {0});
        expect_compiles({"softmax", {logits}, {logits}, attributes});
        expect_compiles({"softmax_backward", {logits, logits}, {logits}, attributes});
        const SampleProblem loss{
            "cross_entropy", {logits, targets}, {dense(logits.dtype, {}), vector, vector, divisor}, attributes};
        EXPECT_EQ(expect_compiles(loss), launches);
        expect_compiles(
            {"cross_entropy_backward", {logits, targets, grad, vector, vector, divisor}, {logits}, attributes});
    }
}

TEST(CudaCustomPlanning, BatchNormAndPoolingCompile) {
    for (const TensorInfo& x :
         {channels_last(DType::f32, {128, 32, 28, 28}), channels_last(DType::f64, {2, 3, 4, 4, 4})}) {
        const TensorInfo vector = dense(x.dtype, {x.shape[1]});
        const Dims ones(x.rank() - 2, 1);
        const std::vector<SampleAttribute> attributes{
            {"eps"},           {"momentum"},       {"window", Dims(ones.size(), 3)}, {"stride", ones},
            {"padding", ones}, {"dilation", ones}, {"count_include_pad", {1}}};
        expect_compiles({"batch_norm", {x, vector, vector}, {x, vector, vector}, attributes});
        expect_compiles({"batch_norm_backward", {x, x, vector, vector, vector}, {x, vector, vector}});
        expect_compiles({"max_pool", {x}, {x}, attributes});
        expect_compiles({"max_pool_backward", {x, x, x}, {x}, attributes});
        expect_compiles({"avg_pool_backward", {x}, {x}, attributes});
        EXPECT_FALSE((SampleProblem{"max_pool", {dense(x.dtype, x.shape)}, {x}, attributes}.recipe()));
    }
}

TEST(CudaCustomPlanning, ConvolutionsCompileAndSplitTheWeightsGradient) {
    const std::vector<SampleAttribute> attributes{
        {"stride", {1, 1}}, {"padding", {1, 1}}, {"dilation", {1, 1}}, {"groups", {1}}};
    const TensorInfo x = channels_last(DType::f32, {64, 64, 32, 32});
    const TensorInfo local = dense(DType::f32, {1, 4, 4, 64, 3, 3, 64});
    EXPECT_EQ(expect_compiles({"local_share", {x, local}, {x}, attributes, TENON_ALLOW_TF32}), 1);
    EXPECT_EQ(expect_compiles({"local_share_backward_data", {x, local}, {x}, attributes}), 1);
    const TensorInfo odd = channels_last(DType::bf16, {64, 33, 32, 32});
    const TensorInfo weight = channels_last(DType::bf16, {33, 33, 3, 3});
    EXPECT_EQ(expect_compiles({"convolution_backward_weight", {odd, odd}, {weight}, attributes}, 80), 2);
    const TensorInfo colours = channels_last(DType::bf16, {64, 3, 32, 32});
    const TensorInfo stem = channels_last(DType::bf16, {64, 3, 3, 3});
    const TensorInfo features = channels_last(DType::bf16, x.shape);
    EXPECT_EQ(expect_compiles({"convolution", {colours, stem}, {features}, attributes}, 80), 1);
    EXPECT_EQ(expect_compiles({"convolution_backward_weight", {features, colours}, {stem}, attributes}, 80), 2);
}

TEST(CudaCustomPlanning, NormsAndResizingCompile) {
    const std::vector<SampleAttribute> attributes{{"eps"},          {"groups", {3}},     {"start", {-1, -1}},
                                                  {"step", {2, 2}}, {"divisor", {4, 4}}, {"mode", {}, "linear"}};
    const TensorInfo vector = dense(DType::f32, {768});
    const TensorInfo image = channels_last(DType::f32, {4, 768, 8, 8});
    for (const auto& [forward, backward, x, statistic] :
         {std::tuple{"layer_norm", "layer_norm_backward", dense(DType::f32, {900, 768}), dense(DType::f32, {900})},
          {"group_norm", "group_norm_backward", image, dense(DType::f32, {4, 3})}}) {
        expect_compiles({forward, {x, vector, vector}, {x, statistic, statistic}, attributes});
        expect_compiles({backward, {x, x, vector, statistic, statistic}, {x, vector, vector}, attributes});
    }
    const TensorInfo doubled = channels_last(DType::f32, {4, 768, 16, 16});
    expect_compiles({"interpolate", {image}, {doubled}, attributes});
    expect_compiles({"interpolate_backward", {doubled}, {image}, attributes});
}

TEST(CudaCustomPlanning, RecurrencesCompileWhereTheirWeightsFitOnChip) {
    const auto both_ways = [](const char* cell, i64 gates, DType dtype, i64 hidden) {
        const std::vector<SampleAttribute> attributes{{"cell", {}, cell}, {"reverse", {0}}};
        const auto sequences = [&](i64 width) { return dense(dtype, {10, 61, width * hidden}); };
        const TensorInfo state = dense(dtype, {61, hidden}), w_hh = dense(dtype, {gates * hidden, hidden});
        const TensorInfo lengths = dense(DType::i64, {61}), kept = sequences(gates + 2);
        return std::pair(SampleProblem{"recurrence",
                                       {sequences(gates), state, state, lengths, w_hh, dense(dtype, {gates * hidden})},
                                       {sequences(1), state, state, kept},
                                       attributes},
                         SampleProblem{"recurrence_backward",
                                       {kept, lengths, w_hh, sequences(1), state, state},
                                       {sequences(gates), sequences(gates), state, state},
                                       attributes});
    };
    for (const auto& [forward, backward] :
         {both_ways("lstm", 4, DType::bf16, 512), both_ways("gru", 3, DType::f16, 75)}) {
        EXPECT_FALSE(forward.recipe(80));
        EXPECT_FALSE(forward.recipe(90, 12000)) << "CUDA 12.0 lacks st.async";
        if (compiler_version() == 12000) continue;
        EXPECT_EQ(expect_compiles(forward), 1);
        EXPECT_EQ(expect_compiles(backward), 1);
    }
    EXPECT_FALSE(both_ways("lstm", 4, DType::bf16, 513).first.recipe());
}

TEST(CudaCustomPlanning, MultipliersDivideExactly) {
    for (const u64 divisor : {1ULL, 2ULL, 3ULL, 7ULL, 641ULL, 65537ULL, (1ULL << 31) - 1, (1ULL << 40) + 3}) {
        const Divisor made = make_divisor(static_cast<i64>(divisor));
        for (const u64 number : {0ULL, divisor - 1, divisor, 5 * divisor - 1, (1ULL << 31) - 1, (1ULL << 63) - 1}) {
            const auto high = static_cast<u64>(__uint128_t{number} * made.multiplier64 >> 64);
            EXPECT_EQ((high + number) >> made.shift, number / divisor);
            if (std::max(number, divisor) >= 1ULL << 31) continue;
            EXPECT_EQ(static_cast<u32>((number * made.multiplier32 >> 32) + number) >> made.shift, number / divisor);
        }
    }
}

}  // namespace
}  // namespace tenon::cuda_custom
