#include "onnx_cases.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/onnx.hpp>
#include <tenon/ops.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <set>

namespace tenon::check {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> data_sets(const fs::path& folder) {
    std::set<fs::path> sets;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        if (entry.path().filename().string().starts_with("test_data_set_")) sets.insert(entry.path());
    }
    return sets;
}

Tensors numbered_tensors(const fs::path& folder, const char* prefix) {
    Tensors tensors;
    const auto next = [&] { return folder / text_of(prefix, tensors.size(), ".pb"); };
    while (fs::exists(next())) tensors.push_back(load_onnx_tensor(next()).to(current_device()));
    return tensors;
}

/// As in ONNX's own runner, which allows a bf16 two steps.
IsCloseOptions tolerance_of(const fs::path& folder, DType dtype) {
    std::ifstream file(folder / "data.json");
    const nlohmann::json given = file ? nlohmann::json::parse(file) : nlohmann::json::object();
    return {std::max(given.value("rtol", 1e-3), dtype == DType::bf16 ? 0x1p-6 : 0), given.value("atol", 1e-7), true};
}

std::optional<std::string> difference(const Tensor& actual, const Tensor& expected, const IsCloseOptions& tolerance) {
    if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape())
        return text_of("is ", actual.dtype(), actual.shape(), ", not ", expected.dtype(), expected.shape());
    const Tensor got = actual.cpu().reshape(actual.numel()), wanted = expected.cpu().reshape(actual.numel());
    const Tensor wrong = nonzero(
        is_floating(got.dtype()) ? !isclose(got.to(DType::f64), wanted.to(DType::f64), tolerance) : got != wanted);
    if (wrong.numel() == 0) return std::nullopt;
    const auto first = wrong[0].item<std::int64_t>();
    return text_of("differs in ", wrong.numel(), " of ", got.numel(), " elements; number ", first, " is ",
                   got[first].item(), ", not ", wanted[first].item());
}

}  // namespace

ModelWithInputs load_with_inputs(const std::string& path, const std::string& inputs) {
    if (inputs.empty()) fail("a model needs --inputs");
    ModelWithInputs loaded{load_onnx(path), load_tensors(inputs).tensors};
    loaded.model.eval();
    for (auto& [name, tensor] : loaded.inputs) tensor = tensor.to(current_device());
    return loaded;
}

bool is_onnx_case(const std::string& folder) {
    std::error_code failure;
    return fs::exists(fs::path(folder) / "model.onnx", failure) && !data_sets(folder).empty();
}

std::optional<std::string> run_onnx_case(const std::string& folder, bool compiles) {
    const NoGrad no_grad;
    const OnnxModel model = load_onnx(fs::path(folder) / "model.onnx");
    for (const fs::path& set : data_sets(folder)) {
        const Tensors expected = numbered_tensors(set, "output_"), inputs = numbered_tensors(set, "input_");
        const Tensors actual = compiles ? compile(std::cref(model))(inputs) : model(inputs);
        if (actual.size() != expected.size())
            return text_of("it has ", actual.size(), " outputs, not ", expected.size());
        for (std::size_t at = 0; at < actual.size(); ++at) {
            if (const auto wrong = difference(actual[at], expected[at], tolerance_of(folder, expected[at].dtype())))
                return text_of("the output ", model.outputs()[at].name, " ", *wrong);
        }
    }
    return std::nullopt;
}

Tensors example_inputs(const OnnxModel& model, const std::string& path) {
    constexpr std::int64_t free_axis = 16;
    const StateDict given = path.empty() ? StateDict() : load_tensors(path).tensors;
    Tensors inputs;
    for (const OnnxPort& port : model.inputs()) {
        if (!path.empty()) {
            if (!given.contains(port.name)) fail(path, " lacks the input ", port);
            inputs.push_back(given.at(port.name).to(current_device()));
            continue;
        }
        if (!port.dtype || !port.shape) fail("the model does not describe its input ", port.name, "; give --inputs");
        Shape shape = *port.shape;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : free_axis;
        }
        inputs.push_back((is_floating(*port.dtype) ? randn(shape) : ones(shape)).to(*port.dtype));
    }
    return inputs;
}

}  // namespace tenon::check
