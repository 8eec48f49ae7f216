#include <tenon/nn/attention.hpp>
#include <tenon/nn/embedding.hpp>
#include <tenon/nn/quantize.hpp>
#include <tenon/ops/create.hpp>

#include <set>

namespace tenon::nn {
namespace {

/// Whatever an InitScope says.
Buffer buffer_of(const Tensor& tensor, BufferOptions options = {}) {
    Buffer buffer(tensor.slice(0, 0, 0), options);
    static_cast<Tensor&>(buffer) = tensor;
    return buffer;
}

/// The layers that share one weight.
struct Sharers {
    std::vector<std::pair<std::string, Quantizable*>> layers;
    /// How many names the weight has, in these layers and elsewhere.
    std::size_t names = 0;
};

std::vector<Sharers> quantizable_weights(Module& module) {
    const Members members(module);
    std::set<const Module*> read_by_owner;
    std::map<const void*, Sharers> by_weight;
    for (const auto& [name, inner] : members.modules) {
        if (const auto* attention = dynamic_cast<const MultiheadAttention*>(inner))
            read_by_owner.insert(&attention->out_proj);
        auto* layer = dynamic_cast<Quantizable*>(const_cast<Module*>(inner));
        if (layer != nullptr && layer->weight.defined() && layer->weight.numel() > 0 && !read_by_owner.contains(inner))
            by_weight[layer->weight.internal_state().get()].layers.emplace_back(name, layer);
    }
    for (const Members::Entry& entry : members.tensors) ++by_weight[entry.tensor.internal_state().get()].names;
    std::vector<Sharers> found;
    for (auto& [weight, sharers] : by_weight) {
        if (sharers.names == sharers.layers.size()) found.push_back(std::move(sharers));
    }
    return found;
}

/// Quantises everything before it changes anything, so that a failure leaves the module as it was.
void quantize_weights(Module& module, const std::function<std::optional<Quantization>(const Sharers&)>& choose) {
    std::vector<std::pair<Quantizable*, QuantizedMatrix>> changes;
    for (const Sharers& sharers : quantizable_weights(module)) {
        const std::optional<Quantization> format = choose(sharers);
        if (!format) continue;
        const Tensor& weight = sharers.layers[0].second->weight;
        const QuantizedMatrix matrix = named(sharers.layers[0].first, [&] { return tenon::quantize(weight, *format); });
        for (const auto& [name, layer] : sharers.layers) changes.emplace_back(layer, matrix);
    }
    for (const auto& [layer, matrix] : changes) {
        if (!layer->is_quantized()) layer->set_quantized(matrix);
    }
}

}  // namespace

Shape Quantizable::weight_shape() const {
    return is_quantized() ? Shape(codes.size(0), like_weight_.size(1)) : weight.shape();
}

Tensor Quantizable::plain_weight() const {
    return is_quantized() ? unpacked({codes, scales}) : Tensor(weight);
}

Tensor Quantizable::unpacked(const QuantizedMatrix& rows) const {
    return dequantize(rows, like_weight_.dtype()).slice(1, 0, like_weight_.size(1)).contiguous();
}

void Quantizable::set_quantized(const QuantizedMatrix& matrix) {
    const Shape shape = weight_shape();
    const Shape groups(shape[0], (shape[1] + QuantizedMatrix::group_size - 1) / QuantizedMatrix::group_size);
    if (matrix.scales.shape() != groups)
        fail("set_quantized: a weight of ", shape, " needs scales of ", groups, ", and not ", matrix.scales.shape());
    if (!is_quantized())
        like_weight_ = buffer_of(empty({0, shape[1]}, {weight.dtype(), matrix.codes.device()}), {.persistent = false});
    codes = buffer_of(matrix.codes);
    scales = buffer_of(matrix.scales);
    weight = Parameter();
}

void Quantizable::set_plain(const Tensor& plain) {
    if (plain.shape() != weight_shape()) fail("set_plain: the weight is ", weight_shape(), ", not ", plain.shape());
    weight = Parameter(plain);
    codes = scales = like_weight_ = Buffer();
}

void quantize(Module& module, Quantization format) {
    quantize_weights(module, [&](const Sharers& sharers) -> std::optional<Quantization> {
        const auto tables = std::ranges::count_if(
            sharers.layers, [](const auto& each) { return dynamic_cast<const Embedding*>(each.second) != nullptr; });
        if (tables == std::ssize(sharers.layers)) return std::nullopt;
        return tables > 0 ? Quantization::int8 : format;
    });
}

void quantize(Module& module, const QuantizationChoice& choose) {
    quantize_weights(module, [&](const Sharers& sharers) {
        std::optional<Quantization> format = Quantization::int4;
        for (const auto& [name, layer] : sharers.layers) format = std::min(format, choose(name));
        return format;
    });
}

}  // namespace tenon::nn
