// Writes tiny random models under the names that the manual downloads real ones to: make_inputs SAMPLES_FOLDER
#include <tenon/language/model.hpp>
#include <tenon/tenon.hpp>

#include <filesystem>
#include <fstream>

using namespace tenon;
namespace fs = std::filesystem;

namespace {

void copy_tokenizer(const fs::path& sample, const fs::path& folder) {
    fs::create_directories(folder);
    fs::copy_file(sample, folder / "tokenizer.json", fs::copy_options::overwrite_existing);
}

void write_language_model(const fs::path& samples) {
    copy_tokenizer(samples / "text/qwen.json", "smol");
    std::ofstream("smol/config.json") << R"({"model_type": "llama", "vocab_size": 340, "eos_token_id": 337,
        "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2})";
    // SmolLM2's, since Tenon knows a template by its text.
    std::ofstream("smol/chat_template.jinja")
        << R"({% for message in messages %}{% if loop.first and messages[0]['role'] != 'system' %})"
           R"({{ '<|im_start|>system\nHelp.<|im_end|>\n' }}{% endif %}{{'<|im_start|>' + message['role'] + '\n' + )"
           R"(message['content'] + '<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %})"
           R"({{ '<|im_start|>assistant\n' }}{% endif %})";
    save(LanguageModel(load_language_model_config("smol")), "smol/model.safetensors");
}

void write_sentence_encoder(const fs::path& samples) {
    copy_tokenizer(samples / "text/bert.json", "minilm");
    fs::create_directories("minilm/onnx");
    const nn::Embedding table(128, 8);
    OnnxExportOptions options{.input_names = {"ids", "mask", "types"}};
    Tensors examples;
    for (const std::string& name : options.input_names) {
        examples.push_back(ones({2, 5}, {.dtype = DType::i64}));
        options.dynamic_axes.push_back({name, 1, "length"});
    }
    save_onnx([&](const Tensors& in) { return Tensors{table(in[0] * in[1]) + table(in[2])}; }, examples,
              "minilm/onnx/model.onnx", options);
}

void write_classifier() {
    const nn::Sequential body{nn::Conv2d(3, 4, 3, {.stride = 8}), nn::ReLU(), nn::AdaptiveAvgPool2d(1), nn::Flatten()};
    const nn::Linear head(4, 10);
    const auto scores_and_features = [&](const Tensors& in) {
        const Tensor features = body(in[0]);
        return Tensors{head(features), features};
    };
    for (const char* path : {"classifier.onnx", "resnet18.onnx", "model.onnx"}) {
        save_onnx(scores_and_features, {zeros({1, 3, 224, 224})}, path,
                  {.output_names = {"scores", "/Flatten_output_0"}});
    }
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    manual_seed(0);
    write_language_model(argv[1]);
    write_sentence_encoder(argv[1]);
    write_classifier();
}
