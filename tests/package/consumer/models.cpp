// Runs an ONNX model and generates text, and compares both with the results of PyTorch and transformers.
#include <tenon/language/generate.hpp>
#include <tenon/tenon.hpp>

#include <iostream>

using namespace tenon;

namespace {

void run_onnx_model(const std::string& samples) {
    const StateDict expected = load_tensors(samples + "/onnx_results/convolutions.safetensors").tensors;
    const OnnxModel model = load_onnx(samples + "/onnx/convolutions.onnx");
    const Tensor output = model({expected.at("input.x").to(current_device())})[0];
    if (!allclose(output, expected.at("output.0").to(current_device()), {.rtol = 1e-4, .atol = 2e-5}))
        fail("the ONNX model's output is not PyTorch's");
}

void generate_text(const std::string& samples) {
    const StateDict expected = load_tensors(samples + "/language/results.safetensors").tensors;
    const LanguageModel model = load_language_model(samples + "/language/llama3", {.dtype = DType::f32});
    const Tokenizer tokenizer = load_tokenizer(samples + "/language/llama3");
    const TokenIds greedy = expected.at("llama3.greedy").to_vector<std::int64_t>();
    const Generation result =
        TextGenerator(model, tokenizer).generate(expected.at("prompt").to_vector<std::int64_t>(), {8});
    if (result.ids != greedy) fail("the generated ids are not those of transformers");
    if (result.text.empty()) fail("the generated ids gave no text");
    std::cout << "generated: " << result.text << "\n";
}

}  // namespace

int main() try {
    run_onnx_model(TENON_SAMPLES);
    generate_text(TENON_SAMPLES);
    return 0;
} catch (const Error& error) {
    std::cerr << error.what() << "\n";
    return 1;
}
