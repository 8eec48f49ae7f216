#include "onnx_commands.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/onnx.hpp>
#include <tenon/trace.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>

#include "check/evaluate.hpp"
#include "check/onnx_cases.hpp"
#include "printable.hpp"
#include "timing.hpp"

namespace tenon::tools {
namespace {

/// Nothing for a model that cannot be traced, as its sizes depend on values.
std::function<void()> step_of(const OnnxModel& model, const Tensors& inputs, const std::string& mode) {
    const auto call = [&model](const Tensors& tensors) { return model(tensors); };
    if (mode == "eager") return [call, &inputs] { call(inputs); };
    if (mode == "compile") return [compiled = compile(call), &inputs] { compiled(inputs); };
    try {
        return [traced = trace(call, inputs), &inputs] { traced(inputs); };
    } catch (const OutOfMemory&) {
        throw;
    } catch (const Error& error) {
        std::fprintf(stderr, "%s\n", printable(text_of("not traced: ", error.what())).c_str());
        return {};
    }
}

Tensors values_of(const StateDict& tensors) {
    Tensors values;
    for (const auto& [name, tensor] : tensors) values.push_back(tensor);
    return values;
}

}  // namespace

void run_model(const std::string& model, const std::string& inputs, const std::string& outputs) {
    const NoGrad no_grad;
    const auto [loaded, given] = check::load_with_inputs(model, inputs);
    if (!check::has_graph_compiler()) return save(loaded.run(given), outputs);
    save(compile([&loaded = loaded, &given = given](const Tensors&) { return loaded.run(given); })(values_of(given)),
         outputs);
}

void time_model(const std::string& model, const std::string& inputs, const BenchArguments& arguments) {
    const NoGrad no_grad;
    const auto [loaded, given] = check::load_with_inputs(model, inputs);
    loaded.run(given);  // which names any input that is missing
    Tensors ordered;
    for (const OnnxPort& port : loaded.inputs()) ordered.push_back(given.at(port.name));

    for (const std::string& mode : arguments.modes) {
        const auto step = step_of(loaded, ordered, mode);
        if (!step) continue;
        const Timing timing = time_steps(step, arguments.seconds);
        const nlohmann::ordered_json line{{"workload", std::filesystem::path(model).stem().string()},
                                          {"mode", mode},
                                          {"ms", timing.median_ms},
                                          {"min_ms", timing.least_ms}};
        std::puts(line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace).c_str());
        std::fflush(stdout);
    }
}

void describe_model(const std::string& model) {
    set_default_backend("cpu");
    const OnnxModel loaded = load_onnx(model);
    const auto print = [](const char* kind, const OnnxPort& port) {
        std::puts(printable(text_of(kind, port)).c_str());
    };
    for (const OnnxPort& port : loaded.inputs()) print("input   ", port);
    for (const OnnxPort& port : loaded.outputs()) print("output  ", port);
    std::int64_t count = 0;
    for (const auto& [name, weight] : loaded.named_parameters()) {
        print("weight  ", {name, weight.dtype(), weight.shape()});
        count += weight.numel();
    }
    for (const auto& [name, buffer] : loaded.named_buffers()) print("buffer  ", {name, buffer.dtype(), buffer.shape()});
    std::puts(text_of(count, " parameters. Tenon has all of its operators.").c_str());
}

}  // namespace tenon::tools
