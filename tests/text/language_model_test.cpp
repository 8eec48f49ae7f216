#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

#include "../tools/shell.hpp"
#include "language_samples.hpp"

namespace tenon::test {
namespace {

using nlohmann::json;

TENON_SUITE_ON_EACH_BACKEND(LanguageModels);

/// A copy of a sample whose `config.json` has other settings. A null removes one.
struct Patched : TemporaryFolder {
    Patched(const std::string& family, const std::string& settings) {
        std::filesystem::copy(model_folder(family), path());
        json config = json::parse(std::ifstream(path() + "/config.json"));
        config.merge_patch(json::parse(settings));
        write("config.json", config.dump());
    }

    Tensor logits() const { return load_language_model(path(), {DType::f32})(expected("prompt").unsqueeze(0))[0]; }
};

TEST_P(LanguageModels, GiveTheLogitsAndGradientsOfTransformers) {
    const Tensor prompt = expected("prompt");
    for (const std::string family : {"llama2", "llama3", "mistral", "qwen2", "qwen3"}) {
        const LanguageModel model = sample_model(family);
        const Tensor logits =
            model.lm_head(model.hidden_states(prompt.unsqueeze(0), {.checkpoint = family == "qwen3"}))[0];
        EXPECT_CLOSE(logits, expected(family + ".logits"), {0, 5e-5}) << family;
        cross_entropy(logits.slice(0, 0, -1), prompt.slice(0, 1)).backward();
        EXPECT_CLOSE(model.model.embed_tokens.weight.grad(), expected(family + ".gradient"), {0, 5e-5}) << family;
    }
}

TEST(LanguageModelConfig, ReadsTheSpellingOfTransformers4) {
    const Patched llama("llama3",
                        R"({"rope_parameters": null, "rope_theta": 500, "head_dim": null, "eos_token_id": [3, 4],
        "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
                         "original_max_position_embeddings": 64}})");
    EXPECT_CLOSE(llama.logits(), expected("llama3.logits"), {0, 5e-5});
    EXPECT_EQ(load_language_model_config(llama.path()).eos_token_ids, TokenIds({3, 4}));
    llama.write("generation_config.json", R"({"eos_token_id": 5})");
    EXPECT_EQ(load_language_model_config(llama.path()).eos_token_ids, TokenIds({5}));

    EXPECT_CLOSE(Patched("qwen2", R"({"layer_types": null})").logits(), expected("qwen2.logits"), {0, 5e-5});
    const Patched unused("qwen2", R"({"layer_types": null, "use_sliding_window": false})");
    EXPECT_EQ(load_language_model_config(unused.path()).windows.at(1), std::nullopt);
}

TEST(LanguageModelConfig, RefusesWhatItCannotHonour) {
    constexpr std::pair<const char*, const char*> cases[] = {
        {R"({"model_type": "gemma"})", "gemma"},
        {R"({"architectures": ["LlamaForSequenceClassification"]})", "SequenceClassification"},
        {R"({"hidden_act": "gelu"})", "hidden_act"},
        {R"({"rope_parameters": {"rope_type": "yarn"}})", "yarn"},
        {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
        {R"({"rope_parameters": {"partial_rotary_factor": 0.5}})", "partial_rotary_factor"},
        {R"({"rope_interleaved": true})", "rope_interleaved"},
        {R"({"quantization_config": {"bits": 4}})", "quantization_config"},
        {R"({"sliding_window": 4})", "sliding_window"},
        {R"({"layer_types": ["full_attention", "linear_attention"]})", "linear_attention"},
        {R"({"hidden_size": null})", "lacks hidden_size"},
        {R"({"hidden_size": 16.5})", "whole number"},
        {R"({"num_key_value_heads": 3})", "does not divide"},
        {R"({"num_hidden_layers": 1000000000})", "num_hidden_layers"},
        {R"({"num_hidden_layers": 3})", "lacks model.layers.2."},
        {R"({"mlp_bias": false})", "mlp.down_proj.bias"},
        {R"({"vocab_size": 16000000})", "[16000000, 16]"},
        {R"({"tie_word_embeddings": true})", "differ"},
    };
    for (const auto& each : cases) EXPECT_ERROR(Patched("llama2", each.first).logits(), each.second) << each.first;
    EXPECT_ERROR(load_language_model(model_folder("none")), "not a folder");
}

TEST_P(LanguageModels, SaveAndLoadQuantised) {
    const Tensor prompt = expected("prompt").unsqueeze(0);
    const TemporaryFolder folder;
    EXPECT_CLOSE(sample_model("llama2", Quantization::int8)(prompt)[0], expected("llama2.logits"), {0, 0.15});
    const LanguageModel model = sample_model("llama3", Quantization::int4);
    save_language_model(model, folder.path(), model_folder("llama3"));
    const LanguageModel again = load_language_model(folder.path(), {DType::f32});
    EXPECT_TRUE(again.lm_head.codes.is_same(again.model.embed_tokens.codes));
    EXPECT_CLOSE(again(prompt), model(prompt), {0, 0});
    EXPECT_ERROR(load_language_model(folder.path(), {.quantize = Quantization::int8}), "stored in int4");
    EXPECT_ERROR(save_language_model(model, folder.path(), folder.path() + "/."), "overwrite");
    EXPECT_ERROR(save_language_model(sample_model("llama2"), folder.path(), model_folder("llama2")), "overwrite");
    EXPECT_CLOSE(load_language_model(folder.path(), {DType::f32})(prompt), model(prompt), {0, 0});
}

TEST(LanguageModelLoading, TakesLittleMoreMemoryThanItsResult) {
    const BackendScope backend("cpu");
    const Patched folder("llama2", R"({"vocab_size": 8000, "hidden_size": 128})");
    const StateDict weights = nn::skip_init<LanguageModel>(load_language_model_config(folder.path())).state_dict();
    for (const auto& [name, weight] : weights) weight.fill_(1);
    save(weights, folder.path() + "/model.safetensors");
    reset_peak_memory();
    const std::size_t before = memory_stats().in_use;
    const LanguageModel model = load_language_model(folder.path(), {.quantize = Quantization::int8});
    EXPECT_LT(memory_stats().peak_in_use - before, (memory_stats().in_use - before) * 6 / 5);
}

TEST(Perplexity, ScoresWholeWindowsWithoutTheirFirstTokens) {
    const Tensor prompt = expected("prompt");
    const double loss = cross_entropy(expected("qwen2.logits").slice(0, 0, -1), prompt.slice(0, 1)).item();
    const TokenIds ids = prompt.repeat(3).slice(0, 0, -1).to_vector<std::int64_t>();
    EXPECT_NEAR(std::log(perplexity(sample_model("qwen2"), ids, prompt.numel())), loss, 1e-4);
    EXPECT_ERROR(perplexity(sample_model("qwen2"), ids), "35 tokens", "512");
}

TEST(LanguageCommands, GenerateScoreQuantiseAndTime) {
    const std::string model = "'" + model_folder("llama3") + "' ", tenon = "TENON_BACKEND=cpu ./tenon ";
    const Tokenizer tokenizer = load_tokenizer(model_folder("llama3"));
    const TokenIds ids = expected_ids("llama3.greedy");
    const std::string prompt = tokenizer.decode(expected_ids("prompt"));
    EXPECT_EQ(shell(tenon + "generate " + model + "--max-new-tokens 8 --ids --prompt='" + prompt + "'").output,
              tokenizer.decode(ids) + "\n" + json(ids).dump() + "\n");

    const TemporaryFolder folder;
    EXPECT_EQ(shell(tenon + "quantize " + model + folder.path() + " --quantize int4").status, 0);
    const std::string text = folder.write("text", std::string(512, 'a'));
    EXPECT_TRUE(shell(tenon + "perplexity " + folder.path() + " " + text).output.starts_with("perplexity "));
    const std::string lines = shell(tenon + "bench " + model + "--seconds 0 --size 3").output;
    EXPECT_HOLDS(lines, R"({"workload":"decode","batch":1,"ms":)");
    expect_failure(tenon + "generate " + model + "--prompt a --top-p 2", "top_p is 2");
    expect_failure("echo Hello | " + tenon + "tokenize " + model, "a JSON string, in quotes");
    folder.write("adapter_config.json", "{}");
    std::filesystem::remove(folder.path() + "/config.json");
    expect_failure(tenon + "chat " + folder.path(), "--adapter");
    expect_failure(tenon + "bench mlp --quantize int8", "for language models");
}

}  // namespace
}  // namespace tenon::test
