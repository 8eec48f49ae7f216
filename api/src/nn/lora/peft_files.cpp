// Adapters as Python's `peft` stores them.
#include <tenon/autograd.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/nn/init_scope.hpp>

#include <filesystem>

#include "io/atomic_file.hpp"
#include "layers.hpp"
#include "text/json_file.hpp"

namespace tenon::nn {
namespace {

using text::Json;

constexpr const char* config_name = "/adapter_config.json";
constexpr const char* weights_name = "/adapter_model.safetensors";

std::string stored_name(const std::string& layer, const char* matrix) {
    return text_of("base_model.model.", layer, layer.empty() ? "" : ".", "lora_", matrix, ".weight");
}

struct Settings {
    std::int64_t rank;
    double alpha;
    double dropout;

    bool operator==(const Settings&) const = default;
};

Settings settings_of(const LowRankUpdate& update) {
    return {update.A.size(0), update.alpha, update.dropout};
}

/// Any other setting that is switched on makes a variant of LoRA, which would give other results here.
bool is_understood(const std::string& key, const Json& value) {
    constexpr std::string_view harmless[] = {"auto_mapping",
                                             "base_model_name_or_path",
                                             "ensure_weight_tying",
                                             "eva_config",
                                             "exclude_modules",
                                             "inference_mode",
                                             "layers_pattern",
                                             "layers_to_transform",
                                             "lora_alpha",
                                             "lora_dropout",
                                             "megatron_core",
                                             "peft_version",
                                             "qalora_group_size",
                                             "r",
                                             "revision",
                                             "target_modules",
                                             "task_type",
                                             "use_rslora"};
    if (value.empty() || value == false || std::ranges::count(harmless, key) > 0) return true;
    if (key == "init_lora_weights")
        return value == true || value == "gaussian" || value == "eva" || value == "orthogonal";
    return (key == "peft_type" && value == "LORA") || (key == "bias" && value == "none");
}

Settings settings_in(const Json& config) {
    for (const auto& [key, value] : config.get_ref<const Json::object_t&>()) {
        if (!is_understood(key, value)) fail("Tenon lacks the setting ", key, " = ", value.dump().substr(0, 100));
    }
    Settings settings{config.at("r"), config.at("lora_alpha"), config.value("lora_dropout", 0.0)};
    if (config.value("use_rslora", false)) settings.alpha *= std::sqrt(static_cast<double>(settings.rank));
    return settings;
}

void take(StateDict& stored, const std::string& name, const Tensor& target) {
    const auto found = stored.find(name);
    if (found == stored.end()) fail("it lacks ", name);
    if (found->second.shape() != target.shape())
        fail(name, " is ", found->second.shape(), ", but this module needs ", target.shape());
    const NoGrad no_grad;
    target.copy_(found->second);
    stored.erase(found);
}

}  // namespace

void save_lora(const Module& module, const std::string& folder, const SaveLoraOptions& options) {
    const internal::NamedLinears layers = named("save_lora", [&] { return internal::adapted_layers(module); });
    std::optional<Settings> settings;
    StateDict tensors;
    Json targets = Json::array();
    for (const auto& [name, layer] : layers) {
        if (!layer->lora) continue;
        if (settings && settings != settings_of(*layer->lora))
            fail("save_lora: ", name, " has another rank, alpha or dropout than the layers before it");
        settings = settings_of(*layer->lora);
        tensors[stored_name(name, "A")] = layer->lora->A.detach();
        tensors[stored_name(name, "B")] = layer->lora->B.detach();
        targets.push_back(name);
    }
    const auto [rank, alpha, dropout] = settings.value_or(Settings{});
    Json config = {{"peft_type", "LORA"},      {"r", rank},      {"lora_alpha", alpha},
                   {"lora_dropout", dropout},  {"bias", "none"}, {"inference_mode", true},
                   {"target_modules", targets}};
    if (!options.base_model.empty()) config["base_model_name_or_path"] = options.base_model;
    if (!options.task_type.empty()) config["task_type"] = options.task_type;

    std::error_code failure;
    std::filesystem::create_directories(folder, failure);
    if (failure) fail("save_lora: cannot create the folder ", folder, ": ", failure.message());
    save(tensors, folder + weights_name, {{"format", "pt"}});
    internal::write_atomically(folder + config_name, config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

Tensors load_lora(Module& module, const std::string& folder) {
    const Settings settings = text::with_json_file(folder + config_name, settings_in);
    StateDict stored = load_tensors(folder + weights_name).tensors;
    return named(folder + weights_name, [&] {
        const InitScope without_draws({.skip = true});
        std::vector<std::pair<Linear*, LowRankUpdate>> updates;
        for (const auto& [name, layer] : internal::adaptable_layers(module)) {
            if (!stored.contains(stored_name(name, "A"))) continue;
            LowRankUpdate update = internal::update_for(*layer, settings.rank, settings.alpha, settings.dropout);
            take(stored, stored_name(name, "A"), update.A);
            take(stored, stored_name(name, "B"), update.B);
            updates.emplace_back(layer, std::move(update));
        }
        if (!stored.empty()) fail("the module has no place for ", stored.begin()->first);
        if (updates.empty()) fail("it has no tensors");
        return internal::attach(module, std::move(updates));
    });
}

}  // namespace tenon::nn
