// `config.json`, as versions 4 and 5 of `transformers` write it. What is left out has that library's default.
#include "config.hpp"

#include <filesystem>

#include "text/json_file.hpp"

namespace tenon {
namespace {

using text::Json;
using text::member_or_null;

struct Family {
    const char* model_type;
    const char* architecture;
    std::int64_t context;
    /// 0 where the default follows from other sizes.
    std::int64_t key_heads;
    std::int64_t head_dim;
};

constexpr Family families[] = {{"llama", "LlamaForCausalLM", 2048, 0, 0},
                               {"mistral", "MistralForCausalLM", 131072, 8, 0},
                               {"qwen2", "Qwen2ForCausalLM", 32768, 32, 0},
                               {"qwen3", "Qwen3ForCausalLM", 32768, 32, 128}};

std::string shown(const Json& value) {
    return value.dump(-1, ' ', true, Json::error_handler_t::replace).substr(0, 200);
}

template <class T>
T as(const Json& value, const char* key) {
    const bool fits = std::is_same_v<T, bool> ? value.is_boolean()
                      : std::is_integral_v<T> ? value.is_number_integer()
                                              : value.is_number();
    if (!fits) {
        fail(key, " is ", shown(value), ", but must be ",
             std::is_same_v<T, bool> ? "true or false"
             : std::is_integral_v<T> ? "a whole number"
                                     : "a number");
    }
    return value.get<T>();
}

/// Without `otherwise`, the key is required.
template <class T>
T setting(const Json& object, const char* key, std::optional<std::type_identity_t<T>> otherwise = {}) {
    const Json& value = member_or_null(object, key);
    if (value.is_null() && !otherwise) fail("it lacks ", key);
    return value.is_null() ? *otherwise : as<T>(value, key);
}

/// For a setting of which Tenon has only one value, or none.
void require_usual(const Json& object, const char* key, const Json& usual = {}) {
    const Json& value = member_or_null(object, key);
    if (value.is_null() || value == usual) return;
    fail(key, " is ", shown(value), ", which Tenon lacks", usual.is_null() ? "" : "; it has " + shown(usual));
}

const Family& family_of(const Json& file) {
    const Json& type = member_or_null(file, "model_type");
    const auto* family = std::ranges::find_if(families, [&](const Family& each) { return type == each.model_type; });
    if (family == std::end(families))
        fail("model_type is ", shown(type), ", and Tenon has llama, mistral, qwen2 and qwen3");
    require_usual(file, "architectures", Json::array({family->architecture}));
    return *family;
}

void read_rope(const Json& file, LanguageModelConfig& config) {
    const Json& older = member_or_null(file, "rope_scaling");
    const Json& given = older.empty() ? member_or_null(file, "rope_parameters") : older;
    config.rope_theta = setting<double>(file, "rope_theta", 10000);
    if (given.is_null()) return;
    if (!given.is_object() || std::ranges::any_of(given, [](const Json& each) { return each.is_object(); }))
        fail("the rotary embedding is ", shown(given), ", but must have one set of parameters for all layers");
    require_usual(given, "partial_rotary_factor", 1);
    const Json& newer = member_or_null(file, "rope_parameters");
    if (newer.is_object()) config.rope_theta = setting<double>(newer, "rope_theta", config.rope_theta);
    config.rope_theta = setting<double>(given, "rope_theta", config.rope_theta);

    const Json& type = member_or_null(given, given.contains("rope_type") ? "rope_type" : "type");
    if (type == "default" || (type.is_null() && !given.contains("factor"))) return;
    if (type != "linear" && type != "llama3")
        fail("rope_type is ", shown(type), ", and Tenon has default, linear and llama3");
    config.rope_scaling.factor = setting<double>(given, "factor");
    if (type == "linear") return;
    config.rope_scaling.original_length = setting<double>(given, "original_max_position_embeddings");
    config.rope_scaling.low_freq_factor = setting<double>(given, "low_freq_factor");
    config.rope_scaling.high_freq_factor = setting<double>(given, "high_freq_factor");
}

/// Mistral's window is on every layer. Qwen's counts only with `use_sliding_window`, and on some.
void read_windows(const Json& file, std::string_view type, LanguageModelConfig& config) {
    const bool is_qwen = type.starts_with("qwen");
    if (type == "llama") require_usual(file, "sliding_window");
    std::optional<std::int64_t> window;
    if (type == "mistral" || (is_qwen && setting<bool>(file, "use_sliding_window", false))) {
        if (!file.contains("sliding_window") || !file["sliding_window"].is_null())
            window = setting<std::int64_t>(file, "sliding_window", 4096);
    }
    const Json& kinds = member_or_null(file, "layer_types");
    if (!kinds.is_null() && (!kinds.is_array() || std::ssize(kinds) != config.num_hidden_layers))
        fail("layer_types must list ", config.num_hidden_layers, " layers");
    const std::int64_t first = is_qwen ? setting<std::int64_t>(file, "max_window_layers", 28) : 0;
    for (std::int64_t layer = 0; layer < config.num_hidden_layers; ++layer) {
        const Json usual = window && layer >= first ? "sliding_attention" : "full_attention";
        const Json& kind = kinds.is_null() ? usual : kinds[layer];
        if (kind != usual && !(is_qwen && (kind == "full_attention" || (kind == "sliding_attention" && window))))
            fail("layer_types has ", shown(kind), " for layer ", layer, ", where the other settings give ",
                 shown(usual));
        config.windows.push_back(kind == "sliding_attention" ? window : std::nullopt);
    }
}

void read_end_tokens(const Json& file, LanguageModelConfig& config) {
    const Json& ends = member_or_null(file, "eos_token_id");
    if (!ends.is_null()) config.eos_token_ids.clear();
    for (const Json& id : ends) config.eos_token_ids.push_back(as<std::int64_t>(id, "eos_token_id"));
}

LanguageModelConfig read_config(const Json& file) {
    if (!file.is_object()) fail("it is not a JSON object");
    const Family& family = family_of(file);
    const std::string_view type = family.model_type;
    if (member_or_null(file, "hidden_act") != "swish") require_usual(file, "hidden_act", "silu");
    require_usual(file, "partial_rotary_factor", 1);
    require_usual(file, "rope_interleaved", false);
    require_usual(file, "is_causal", true);
    require_usual(file, "use_mrope", false);
    for (const char* key : {"quantization_config", "quantization", "auto_map", "attn_logit_softcapping",
                            "final_logit_softcapping", "dual_chunk_attention_config"})
        require_usual(file, key);

    const auto size = [&](const char* key, std::optional<std::int64_t> otherwise = {}) {
        const auto value = setting<std::int64_t>(file, key, otherwise);
        if (value < 1) fail(key, " is ", value);
        return value;
    };
    LanguageModelConfig config{size("vocab_size"), size("hidden_size"), size("intermediate_size"),
                               size("num_hidden_layers"), size("num_attention_heads")};
    const bool has_own_default = family.key_heads > 0 && !file.contains("num_key_value_heads");
    config.num_key_value_heads =
        size("num_key_value_heads", has_own_default ? family.key_heads : config.num_attention_heads);
    config.head_dim =
        size("head_dim", family.head_dim > 0 ? family.head_dim : config.hidden_size / config.num_attention_heads);
    config.max_position_embeddings = size("max_position_embeddings", family.context);
    config.rms_norm_eps = setting<double>(file, "rms_norm_eps", 1e-6);
    config.attention_dropout = setting<double>(file, "attention_dropout", 0);
    config.tie_word_embeddings = setting<bool>(file, "tie_word_embeddings", false);
    config.output_bias = type != "qwen2" && setting<bool>(file, "attention_bias", false);
    config.qkv_bias = type == "qwen2" || config.output_bias;
    config.mlp_bias = setting<bool>(file, "mlp_bias", false);
    config.qk_norm = type == "qwen3";
    read_rope(file, config);
    read_windows(file, type, config = language::checked(config));
    read_end_tokens(file, config);
    return language::checked(config);
}

}  // namespace

LanguageModelConfig language::checked(LanguageModelConfig config) {
    const auto require_within = [](const char* name, double value, double least, double most) {
        if (!(value >= least && value <= most)) fail(name, " is ", value, ", but must be from ", least, " to ", most);
    };
    const auto require_size = [](const char* name, std::int64_t value, std::int64_t most) {
        if (value < 1 || value > most) fail(name, " is ", value, ", but must be from 1 to ", most);
    };
    require_size("vocab_size", config.vocab_size, 1 << 24);
    require_size("hidden_size", config.hidden_size, 1 << 20);
    require_size("intermediate_size", config.intermediate_size, 1 << 20);
    require_size("num_hidden_layers", config.num_hidden_layers, 1024);
    require_size("num_attention_heads", config.num_attention_heads, 1024);
    require_size("num_key_value_heads", config.num_key_value_heads, config.num_attention_heads);
    require_size("head_dim", config.head_dim, 1024);
    require_size("max_position_embeddings", config.max_position_embeddings, 1 << 24);
    if (config.num_attention_heads % config.num_key_value_heads != 0)
        fail("num_key_value_heads is ", config.num_key_value_heads, ", which does not divide num_attention_heads");
    if (config.head_dim % 2 != 0) fail("head_dim is ", config.head_dim, ", but must be even");
    require_within("rms_norm_eps", config.rms_norm_eps, 0, 1);
    require_within("attention_dropout", config.attention_dropout, 0, 1);
    require_within("rope_theta", config.rope_theta, 1, 1e30);
    const RopeScaling& scaling = config.rope_scaling;
    require_within("the rotary embedding's factor", scaling.factor, 1e-6, 1e6);
    require_within("original_max_position_embeddings", scaling.original_length.value_or(1), 1, 1e9);
    if (!(scaling.high_freq_factor > scaling.low_freq_factor)) fail("high_freq_factor must exceed low_freq_factor");
    if (!config.windows.empty() && std::ssize(config.windows) != config.num_hidden_layers)
        fail("there are ", config.windows.size(), " windows for ", config.num_hidden_layers, " layers");
    for (const std::optional<std::int64_t>& window : config.windows)
        require_size("sliding_window", window.value_or(1), INT32_MAX);
    return config;
}

LanguageModelConfig load_language_model_config(const std::string& folder) {
    std::error_code ignored;
    if (!std::filesystem::is_directory(folder, ignored)) fail(folder, ": it is not a folder, which a model has to be");
    LanguageModelConfig config = text::with_json_file(folder + "/config.json", read_config);
    if (const std::string path = folder + "/generation_config.json"; std::filesystem::exists(path, ignored))
        text::with_json_file(path, [&](const Json& file) { read_end_tokens(file, config); });
    return config;
}

}  // namespace tenon
