// Times a model through the plugin and in OpenVINO alone, call by call in turns, so that other load hits all alike:
//
//     timing MODEL.onnx INPUTS.safetensors
#include <openvino/runtime/core.hpp>
#include <tenon/onnx.hpp>
#include <tenon/tenon.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace {

using namespace tenon;

struct Rival {
    const char* name;
    std::function<void()> call;
    std::vector<double> wall_ms = {};
    std::vector<double> processor_ms = {};
};

/// It reads the file itself, and is told the shapes as the plugin is.
ov::InferRequest open_in_openvino(const std::string& path, const StateDict& inputs) {
    ov::Core core;
    const std::shared_ptr<ov::Model> model = core.read_model(path);
    std::map<std::string, ov::PartialShape> shapes;
    for (const auto& [name, tensor] : inputs) shapes[name] = ov::Shape(tensor.shape().begin(), tensor.shape().end());
    model->reshape(shapes);
    ov::InferRequest request = core.compile_model(model, "CPU", ov::hint::inference_precision(ov::element::f32),
                                                  ov::inference_num_threads(num_threads()))
                                   .create_infer_request();
    for (const auto& [name, tensor] : inputs) {
        ov::Tensor own = request.get_tensor(name);
        std::memcpy(own.data(), tensor.contiguous().array().address(), own.get_byte_size());
    }
    return request;
}

void time_once(Rival& rival) {
    rival.call();  // which brings back its weights and wakes its threads
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t ticks = std::clock();
    rival.call();
    rival.processor_ms.push_back(1e3 * static_cast<double>(std::clock() - ticks) / CLOCKS_PER_SEC);
    rival.wall_ms.push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
}

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) fail("usage: timing MODEL.onnx INPUTS.safetensors");
    set_default_backend("openvino");
    const NoGrad no_grad;
    OnnxModel model = load_onnx(argv[1]);
    model.eval();
    const StateDict given = load_tensors(argv[2]).tensors;
    Tensors inputs;
    for (const OnnxPort& port : model.inputs()) inputs.push_back(given.at(port.name));

    const auto function = [&](const Tensors& tensors) { return model(tensors); };
    const auto compiled = compile(function);
    const auto traced = trace(function, inputs);
    ov::InferRequest request = open_in_openvino(argv[1], given);
    Rival rivals[] = {{"compiled", [&] { compiled(inputs); }},
                      {"traced", [&] { traced(inputs); }},
                      {"OpenVINO", [&] { request.infer(); }}};
    for (int turn = 0; turn < 21; ++turn) std::ranges::for_each(rivals, time_once);
    for (const Rival& each : rivals)
        std::printf("%-8s %.1f ms, and %.1f of processor time\n", each.name, median(each.wall_ms),
                    median(each.processor_ms));
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "timing: %s\n", error.what());
    return 1;
}
