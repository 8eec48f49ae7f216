// ONNX models through the `tenon` command, and the export of its workloads.
#include <filesystem>
#include <fstream>

#include "shell.hpp"
#include "task.hpp"
#include "testing.hpp"

namespace tenon::test {
namespace {

const std::string samples = TENON_SAMPLES;

TEST(OnnxCommands, RunCheckTimeAndDescribeAModel) {
    const TemporaryFolder folder;
    const StateDict known = load_tensors(samples + "/onnx_results/encoder.safetensors").tensors;
    const std::string model = "'" + samples + "/onnx/encoder.onnx' ", inputs = folder.path() + "/in",
                      outputs = folder.path() + "/out";
    save({{"x", known.at("input.x")}}, inputs);
    ASSERT_EQ(shell("./tenon run " + model + inputs + " " + outputs).output, "");
    EXPECT_CLOSE(load_tensors(outputs).tensors.begin()->second, known.at("output.0"), {1e-4, 1e-5});
    EXPECT_EQ(shell("./tenon check " + model + "--inputs " + inputs).output, "1 passed, 0 failed\n");
    EXPECT_HOLDS(shell("./tenon bench " + model + "--seconds 0 --inputs " + inputs).output,
                 R"({"workload":"encoder","mode":"compile","ms":)");
    EXPECT_HOLDS(shell("./tenon inspect " + model).output, "weight  words.weight f32[9, 8]\n");
    expect_failure("./tenon run " + model + outputs + " " + inputs, "needs the input x i64[");
    expect_failure("./tenon bench " + model, "needs --inputs");
}

TEST(OnnxCommands, CheckTellsPassesFailuresAndRefusals) {
    using namespace std::string_literals;
    const TemporaryFolder folder;
    const auto add_case = [&](const std::string& name, char expected) {
        std::filesystem::create_directories(folder.path() + "/" + name + "/test_data_set_0");
        save_onnx([](const Tensors& in) { return Tensors{abs(in[0]) + 1}; }, {tensor({0})},
                  folder.path() + "/" + name + "/model.onnx");
        const std::string one_i64 = "\x08\x01\x10\x07\x38"s;
        folder.write(name + "/test_data_set_0/input_0.pb", one_i64 + '\2');
        folder.write(name + "/test_data_set_0/output_0.pb", one_i64 + expected);
    };
    add_case("right", 3);
    add_case("wrong", 4);
    add_case("unknown", 3);
    const Outcome outcome = shell(
        text_of("LC_ALL=C sed -i s/Abs/Xyz/g ", folder.path(), "/unknown/model.onnx && ./tenon check ", folder.path()));
    EXPECT_EQ(outcome.status, 1);
    for (const char* part :
         {"lacks the operator Xyz", "wrong: the output output_0 differs", "1 passed, 1 failed, 1 skipped"})
        EXPECT_HOLDS(outcome.output, part);
}

TEST(OnnxDocs, ListEveryOperator) {
    std::string table, family;
    for (const OnnxOperatorInfo& op : onnx_operators()) {
        table += op.family == family ? ", " : text_of(family.empty() ? "" : " |\n", "| ", op.family, " | ");
        table += op.since > 9 ? text_of(op.name, " (", op.since, ")") : op.name;
        family = op.family;
    }
    std::ifstream file(samples + "/../../docs/onnx.md");
    const std::string page(std::istreambuf_iterator<char>(file), {});
    EXPECT_NE(page.find(table + " |\n"), std::string::npos) << "docs/onnx.md needs these rows:\n" << table << " |\n";
}

TEST(OnnxWorkloads, ExportAndLoadAgain) {
    using namespace tools;
    const BackendScope backend("cpu");
    const NoGrad no_grad;
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/model.onnx";
    const auto check = [&](const Task& task, bool has_any_batch) {
        task.module->eval();
        const std::vector<DynamicAxis> axes(has_any_batch ? 1 : 0, {"input_0", 0, "batch"});
        save_onnx(task.exported, {has_any_batch ? task.inputs.slice(0, 0, 1) : task.inputs}, path,
                  {.dynamic_axes = axes});
        const Tensor expected = task.forward(task.inputs);
        EXPECT_CLOSE(load_onnx(path)({task.inputs})[0], expected, {0, 2e-5 * max(abs(expected)).item()});
    };
    for (const auto make :
         {mlp_task, cnn_task, resnet18_task, lstm_task, gpt_task, vit_task, llama_task, mobilenet_task})
        check(make({3, 32, false}), true);
    // These hold a mask, the times of a batch, or a graph's edges.
    for (const auto make : {bert_task, unet_task, gnn_task}) check(make({3, 32, false}), false);
}

TEST(OnnxWorkloads, DecodingPassesItsCachesInAndOut) {
    const BackendScope backend("cpu");
    const NoGrad no_grad;
    const TemporaryFolder folder;
    const std::string path = folder.path() + "/model.onnx";
    const tools::Task task = tools::decode_task({2, 8, false, true});
    Tensors inputs{task.inputs};
    for (const Tensor& each : task.state) inputs.push_back(each.clone());
    save_onnx(task.exported, inputs, path);
    const OnnxModel model = load_onnx(path);
    for (int step = 0; step < 2; ++step) {
        const Tensors results = model(inputs);
        EXPECT_CLOSE(results[0], task.forward(task.inputs), {0, 1e-5});
        inputs[1] = task.state[0].add_(1);
        for (std::size_t at = 1; at < task.state.size(); ++at) {
            EXPECT_CLOSE(results.at(at), task.state[at], {0, 1e-5});
            inputs[at + 1] = results[at];
        }
    }
}

}  // namespace
}  // namespace tenon::test
