#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/nn/attention.hpp>
#include <tenon/nn/init_scope.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/matmul.hpp>
#include <tenon/ops/random.hpp>

#include <algorithm>
#include <cmath>
#include <set>

#include "../initial_values.hpp"
#include "layers.hpp"

namespace tenon {

internal::NamedLinears internal::adaptable_layers(const nn::Module& module) {
    NamedLinears layers;
    std::set<const nn::Module*> passed_over;
    for (const auto& [name, inner] : module.named_modules()) {
        // It reads that layer's weight, and never calls it.
        if (const auto* attention = dynamic_cast<const nn::MultiheadAttention*>(inner))
            passed_over.insert(&attention->out_proj);
        auto* layer = dynamic_cast<nn::Linear*>(const_cast<nn::Module*>(inner));
        if (layer != nullptr && (layer->weight.defined() || layer->is_quantized()) && passed_over.insert(inner).second)
            layers.emplace_back(name, layer);
    }
    return layers;
}

internal::NamedLinears internal::adapted_layers(const nn::Module& module) {
    NamedLinears layers = adaptable_layers(module);
    std::erase_if(layers, [](const auto& each) { return !each.second->lora; });
    if (layers.empty()) fail("the module has no LoRA updates");
    return layers;
}

nn::LowRankUpdate internal::update_for(const nn::Linear& layer, std::int64_t rank, double alpha, double dropout) {
    constexpr std::int64_t max_rank = 1 << 14;
    if (rank < 1 || rank > max_rank) fail("the rank must be from 1 to ", max_rank, ", but is ", rank);
    if (!std::isfinite(alpha)) fail("alpha is ", alpha);
    if (!(dropout >= 0 && dropout < 1)) fail("dropout must be in [0, 1), but is ", dropout);
    const Shape shape = layer.weight_shape();
    const Tensor& stored = layer.is_quantized() ? static_cast<const Tensor&>(layer.codes) : layer.weight;
    const nn::InitScope scope({stored.dtype() == DType::f64 ? DType::f64 : DType::f32, stored.device()});
    nn::LowRankUpdate update;
    update.A = nn::Parameter(initial_values({rank, shape[1]}, shape[1]));
    update.B = nn::Parameter(zeros({shape[0], rank}));
    update.alpha = alpha;
    update.dropout = dropout;
    update.train(layer.is_training());
    return update;
}

Tensors internal::attach(nn::Module& module, std::vector<std::pair<nn::Linear*, nn::LowRankUpdate>> updates) {
    if (!nn::lora_parameters(module).empty()) fail("the module has LoRA updates already: merge or remove them first");
    module.freeze();
    Tensors parameters;
    for (auto& [layer, update] : updates) {
        parameters.insert(parameters.end(), {update.A, update.B});
        layer->lora = std::move(update);
    }
    return parameters;
}

namespace nn {
namespace {

bool ends_with_part(const std::string& name, const std::string& end) {
    return name == end || name.ends_with("." + end);
}

double scale_of(const LowRankUpdate& update) {
    return update.alpha / static_cast<double>(update.A.size(0));
}

}  // namespace

Tensor LowRankUpdate::operator()(const Tensor& input, const Tensor& output) const {
    const Tensor kept = is_training() && dropout > 0 ? tenon::dropout(input, dropout) : input;
    const Tensor narrow = linear(kept, A.to(input.dtype())) * scale_of(*this);
    return output + linear(narrow, B.to(narrow.dtype()));
}

Tensors add_lora(Module& module, const LoraOptions& options) {
    return named("add_lora", [&] {
        const internal::NamedLinears layers = internal::adaptable_layers(module);
        for (const std::string& target : options.targets) {
            if (std::ranges::none_of(layers, [&](const auto& each) { return ends_with_part(each.first, target); }))
                fail("no Linear that can be adapted is called \"", target, "\"");
        }
        std::vector<std::pair<Linear*, LowRankUpdate>> updates;
        for (const auto& [name, layer] : layers) {
            const auto is_named = std::bind_front(ends_with_part, name);
            if (options.targets.empty() ? !is_named("lm_head") : std::ranges::any_of(options.targets, is_named))
                updates.emplace_back(layer, internal::update_for(*layer, options.rank, options.alpha, options.dropout));
        }
        if (updates.empty()) fail("the module has no Linear that can be adapted");
        return internal::attach(module, std::move(updates));
    });
}

NamedTensors lora_parameters(const Module& module) {
    NamedTensors parameters;
    for (const auto& [name, layer] : internal::adaptable_layers(module)) {
        if (!layer->lora) continue;
        const std::string prefix = name.empty() ? "lora." : name + ".lora.";
        parameters.insert(parameters.end(), {{prefix + "A", layer->lora->A}, {prefix + "B", layer->lora->B}});
    }
    return parameters;
}

void merge_lora(Module& module) {
    const NoGrad no_grad;
    const Autocast in_full(std::nullopt);
    for (const auto& [name, layer] : named("merge_lora", [&] { return internal::adapted_layers(module); })) {
        if (!layer->lora) continue;
        const LowRankUpdate& update = *layer->lora;
        const Tensor weight = layer->plain_weight();
        const DType wide = compute_type(weight.dtype());
        const InitScope scope({weight.dtype(), weight.device()});
        layer->set_plain(weight.to(wide) + matmul(update.B.to(wide) * scale_of(update), update.A.to(wide)));
        layer->weight.requires_grad_(weight.requires_grad());
        layer->lora.reset();
    }
}

void remove_lora(Module& module) {
    for (const auto& [name, layer] : internal::adaptable_layers(module)) layer->lora.reset();
}

}  // namespace nn
}  // namespace tenon
