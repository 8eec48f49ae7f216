// Models that scripts/samples/make_onnx_samples.py has written, against PyTorch's and ONNX Runtime's results.
#include <filesystem>
#include <thread>

#include "testing.hpp"

namespace tenon::test {
namespace {

TENON_SUITE_ON_EACH_BACKEND(OnnxImport);

constexpr Tolerance near{1e-4, 2e-5};

std::string sample(const std::string& name) {
    return TENON_SAMPLES "/onnx/" + name + ".onnx";
}

StateDict results_of(const std::string& name) {
    StateDict tensors = load_tensors(TENON_SAMPLES "/onnx_results/" + name + ".safetensors").tensors;
    for (auto& [key, tensor] : tensors) tensor = tensor.to(current_device());
    return tensors;
}

void expect_outputs(const Tensors& outputs, const StateDict& expected) {
    ASSERT_FALSE(expected.contains(text_of("output.", outputs.size())));
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        const Tensor& wanted = expected.at(text_of("output.", at));
        EXPECT_EQ(outputs[at].dtype(), wanted.dtype()) << "output " << at;
        EXPECT_CLOSE(outputs[at], wanted, near) << "output " << at;
    }
}

TEST_P(OnnxImport, GivesItsPeersResultsEagerAndCompiled) {
    for (const char* name :
         {"control", "convolutions", "encoder", "encoder_by_dynamo", "indexing", "opset_9", "quantized", "recurrent"}) {
        SCOPED_TRACE(name);
        const OnnxModel model = load_onnx(sample(name));
        const StateDict expected = results_of(name);
        const auto compiled = compile([&](const Tensor& x) { return model({x}); });
        for (int call = 0; call < 2; ++call) {
            expect_outputs(compiled(expected.at("input.x")), expected);
            expect_outputs(model({expected.at("input.x")}), expected);
        }
    }
}

TEST_P(OnnxImport, GradientsAndStatisticsArePyTorchs) {
    for (const char* name : {"convolutions", "encoder", "encoder_by_dynamo", "recurrent"}) {
        SCOPED_TRACE(name);
        const OnnxModel model = load_onnx(sample(name));
        const StateDict expected = results_of(name);
        sum(sin(model({expected.at("input.x")})[0])).backward();
        for (const auto& [key, parameter] : model.named_parameters())
            EXPECT_CLOSE(parameter.grad(), expected.at("grad." + key), near) << key;
        for (const auto& [key, buffer] : model.named_buffers())
            EXPECT_CLOSE(buffer, expected.at("after." + key), near) << key;
        EXPECT_EQ(model.parameters().size() + model.buffers().size() + 2, expected.size());
    }
}

TEST_P(OnnxImport, ShapeArithmeticFollowsEachSizeAndIsNotRecorded) {
    const NoGrad no_grad;
    const OnnxModel model = load_onnx(sample("encoder"));
    const StateDict expected = results_of("encoder");
    const Tensor ids = expected.at("input.x"), wanted = expected.at("output.0");
    const auto traced = trace([&](const Tensor& x) { return model({x})[0]; }, ids);
    for (const std::int64_t rows : {1, 3, 2, 1})
        EXPECT_CLOSE(model({ids.slice(0, 0, rows)})[0], wanted.slice(0, 0, rows), near);
    EXPECT_CLOSE(traced(ids), wanted, near);
    for (const char* layer : {"attention(", "layer_norm(", "matmul_bias("}) EXPECT_HOLDS(to_string(traced), layer);
}

TEST_P(OnnxImport, TrainsAndSavesItsWeights) {
    OnnxModel model = load_onnx(sample("convolutions"));
    EXPECT_TRUE(model.is_training());
    const OnnxModel original = nn::clone(model);
    const Tensor x = results_of("convolutions").at("input.x"), target = floats({{1}, {0}, {-1}});
    optim::Adam optimizer(model.parameters(), {.lr = 0.05});
    const auto step = compile([&] {
        Tensor loss = mse_loss(model({x})[0], target);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        return loss;
    });
    const double first = step().item();
    for (int count = 0; count < 20; ++count) step();
    EXPECT_LT(step().item(), first / 4);
    expect_outputs(original({x}), results_of("convolutions"));

    const TemporaryFolder folder;
    save_onnx(model, folder.path() + "/tuned.onnx");
    EXPECT_TRUE(load_onnx(folder.path() + "/tuned.onnx").is_training());
    model.eval();
    save_onnx(model, folder.path() + "/tuned.onnx");
    const OnnxModel saved = load_onnx(folder.path() + "/tuned.onnx");
    const Tensor outputs = model({x})[0];
    EXPECT_CLOSE(saved({x})[0], outputs, {0, 0});
    EXPECT_CLOSE(model({x.slice(0, 0, 1)})[0], outputs.slice(0, 0, 1), near) << "eval() uses the running statistics";
}

TEST_P(OnnxImport, ThreadsCallOneModelAtOtherSizes) {
    const OnnxModel model = load_onnx(sample("encoder"));
    const StateDict expected = results_of("encoder");
    const auto work = [&](std::int64_t rows) {
        const BackendScope backend(GetParam());
        for (int call = 0; call < 5; ++call)
            EXPECT_CLOSE(model({expected.at("input.x").slice(0, 0, rows)})[0],
                         expected.at("output.0").slice(0, 0, rows), near);
    };
    const std::jthread first(work, 1), second(work, 2), third(work, 2);
}

TEST(OnnxModels, TakeInputsByNameAndCheckThem) {
    const OnnxModel model = load_onnx(sample("opset_9"));
    EXPECT_EQ(to_string(model.inputs()[0]), "x f32[2, 2, 3, 4]");
    EXPECT_TRUE(model.parameters().empty()) << "scales are no weights";
    const Tensor x = randn({2, 2, 3, 4});
    EXPECT_CLOSE(model.run({{"x", x}}).at("e"), clamp(x, -0.5));
    EXPECT_ERROR(model.run({{"y", x}}), "needs the input x f32");
    EXPECT_ERROR(model.run({{"x", x}, {"y", x}}), "no input called y");
    EXPECT_ERROR(model({x, x}), "takes 1 inputs, not 2");
    EXPECT_ERROR(model({x[0]}), "cannot be f32[2, 3, 4]");
    EXPECT_ERROR(model({x.to(DType::f64)}), "cannot be f64");
}

TEST(OnnxModels, AnErrorNamesItsNode) {
    EXPECT_ERROR(load_onnx(sample("encoder"))({full({1, 2}, 9)}), "/words/Gather (Gather)", "9");
}

TEST(OnnxModels, OtherOutputsLeaveOutWhatTheyDoNotNeed) {
    const OnnxModel model = load_onnx(sample("encoder"), {.outputs = {"/words/Gather_output_0"}});
    ASSERT_EQ(model.parameters().size(), 1);
    EXPECT_CLOSE(model({tensor({{4}})})[0].flatten(), model.state_dict().at("words.weight")[4]);
    EXPECT_ERROR(load_onnx(sample("encoder"), {.outputs = {"nothing"}}), "no value called 'nothing'");
}

}  // namespace
}  // namespace tenon::test
