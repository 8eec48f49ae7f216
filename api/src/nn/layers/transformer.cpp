#include <tenon/nn/init.hpp>
#include <tenon/nn/transformer.hpp>
#include <tenon/ops.hpp>

#include <cmath>

namespace tenon::nn {
namespace {

MultiheadAttention attention_for(std::int64_t width, std::int64_t heads, const TransformerLayerOptions& options) {
    return {width,
            heads,
            {.dropout = options.dropout,
             .bias = options.bias,
             .batch_first = options.batch_first,
             .dtype = options.dtype,
             .device = options.device}};
}

LayerNorm norm_for(std::int64_t width, const TransformerLayerOptions& options) {
    return LayerNorm(
        width, {.eps = options.layer_norm_eps, .bias = options.bias, .dtype = options.dtype, .device = options.device});
}

MultiheadCallOptions masks_of(const Tensor& mask, const Tensor& padding, bool is_causal) {
    return {.key_padding_mask = padding, .need_weights = false, .attn_mask = mask, .is_causal = is_causal};
}

template <class Layer>
std::vector<Layer> copies_of(Layer layer, std::int64_t count) {
    if (count < 1) fail("Transformer: num_layers is ", count);
    std::vector<Layer> layers;
    for (std::int64_t at = 1; at < count; ++at) layers.push_back(clone(layer));
    layers.push_back(std::move(layer));
    return layers;
}

TransformerLayerOptions for_layers(const TransformerOptions& options) {
    return {options.dim_feedforward, options.dropout, options.activation, options.layer_norm_eps, options.batch_first,
            options.norm_first,      options.bias,    options.dtype,      options.device};
}

}  // namespace

TransformerLayer::TransformerLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& options)
    : self_attn(attention_for(d_model, nhead, options)),
      linear1(d_model, options.dim_feedforward, {options.bias, options.dtype, options.device}),
      linear2(options.dim_feedforward, d_model, {options.bias, options.dtype, options.device}),
      norm1(norm_for(d_model, options)),
      norm2(norm_for(d_model, options)),
      dropout(options.dropout),
      activation_(options.activation),
      norm_first_(options.norm_first) {}

Tensor TransformerLayer::attend(const MultiheadAttention& attention, const LayerNorm& norm, const Tensor& x,
                                const Tensor& memory, const MultiheadCallOptions& masks) const {
    const Tensor query = norm_first_ ? norm(x) : x;
    const Tensor& source = memory.defined() ? memory : query;
    const Tensor total = x + dropout(attention(query, source, source, masks).output);
    return norm_first_ ? total : norm(total);
}

Tensor TransformerLayer::feed_forward(const LayerNorm& norm, const Tensor& x) const {
    const Tensor hidden = linear1(norm_first_ ? norm(x) : x);
    const Tensor total = x + dropout(linear2(dropout(activation_ == Activation::relu ? relu(hidden) : gelu(hidden))));
    return norm_first_ ? total : norm(total);
}

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : TransformerLayer(d_model, nhead, options) {}

Tensor TransformerEncoderLayer::operator()(const Tensor& src, const EncoderMasks& masks) const {
    return call(src, [&](const Tensor& x) {
        return feed_forward(norm2, attend(self_attn, norm1, x, {},
                                          masks_of(masks.src_mask, masks.src_key_padding_mask, masks.is_causal)));
    });
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : TransformerLayer(d_model, nhead, options),
      multihead_attn(attention_for(d_model, nhead, options)),
      norm3(norm_for(d_model, options)) {}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks) const {
    return call(tgt, [&](Tensor x) {
        if (!memory.defined()) fail("TransformerDecoderLayer: the memory is undefined");
        x = attend(self_attn, norm1, x, {}, masks_of(masks.tgt_mask, masks.tgt_key_padding_mask, masks.tgt_is_causal));
        x = attend(multihead_attn, norm2, x, memory,
                   masks_of(masks.memory_mask, masks.memory_key_padding_mask, masks.memory_is_causal));
        return feed_forward(norm3, x);
    });
}

TransformerEncoder::TransformerEncoder(TransformerEncoderLayer layer, std::int64_t num_layers,
                                       std::optional<LayerNorm> last_norm)
    : layers(copies_of(std::move(layer), num_layers)), norm(std::move(last_norm)) {}

Tensor TransformerEncoder::operator()(const Tensor& src, const EncoderMasks& masks) const {
    return call(src, [&](Tensor x) {
        for (const TransformerEncoderLayer& layer : layers) x = layer(x, masks);
        return norm ? (*norm)(x) : x;
    });
}

TransformerDecoder::TransformerDecoder(TransformerDecoderLayer layer, std::int64_t num_layers,
                                       std::optional<LayerNorm> last_norm)
    : layers(copies_of(std::move(layer), num_layers)), norm(std::move(last_norm)) {}

Tensor TransformerDecoder::operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks) const {
    return call(tgt, [&](Tensor x) {
        for (const TransformerDecoderLayer& layer : layers) x = layer(x, memory, masks);
        return norm ? (*norm)(x) : x;
    });
}

Transformer::Transformer(const TransformerOptions& options)
    : encoder({options.d_model, options.nhead, for_layers(options)}, options.num_encoder_layers,
              norm_for(options.d_model, for_layers(options))),
      decoder({options.d_model, options.nhead, for_layers(options)}, options.num_decoder_layers,
              norm_for(options.d_model, for_layers(options))) {
    for (const Tensor& weight : weights()) init::xavier_uniform_(weight);
}

Tensor Transformer::operator()(const Tensor& src, const Tensor& tgt, const TransformerMasks& masks) const {
    return call(src, [&](const Tensor& x) {
        const Tensor memory = encoder(x, {masks.src_mask, masks.src_key_padding_mask, masks.src_is_causal});
        return decoder(tgt, memory,
                       {masks.tgt_mask, masks.memory_mask, masks.tgt_key_padding_mask, masks.memory_key_padding_mask,
                        masks.tgt_is_causal, masks.memory_is_causal});
    });
}

Tensor Transformer::generate_square_subsequent_mask(std::int64_t size, const TensorOptions& options) {
    return triu(full({size, size}, -INFINITY, options), 1);
}

}  // namespace tenon::nn
