// PyTorch's transformer layers, with its parameter names. In their bool masks true means "may not attend".
#pragma once

#include <tenon/nn/attention.hpp>
#include <tenon/nn/dropout.hpp>
#include <tenon/nn/normalization.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

enum class Activation { relu, gelu };

/// Options of TransformerEncoderLayer and TransformerDecoderLayer.
struct TransformerLayerOptions {
    std::int64_t dim_feedforward = 2048;
    double dropout = 0.1;
    Activation activation = Activation::relu;
    double layer_norm_eps = 1e-5;
    /// Whether a batch is `[N, L, E]` instead of `[L, N, E]`.
    bool batch_first = false;
    /// Whether the norms come before each part, instead of after its residual sum.
    bool norm_first = false;
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// The masks of one call of an encoder. `is_causal` needs no `src_mask`.
struct EncoderMasks {
    Tensor src_mask = {};
    Tensor src_key_padding_mask = {};
    bool is_causal = false;
};

/// The masks of one call of a decoder.
struct DecoderMasks {
    Tensor tgt_mask = {};
    Tensor memory_mask = {};
    Tensor tgt_key_padding_mask = {};
    Tensor memory_key_padding_mask = {};
    bool tgt_is_causal = false;
    bool memory_is_causal = false;
};

/// What the layers of an encoder and of a decoder share.
class TransformerLayer : public Hookable {
public:
    MultiheadAttention self_attn;
    Linear linear1;
    Linear linear2;
    LayerNorm norm1;
    LayerNorm norm2;
    Dropout dropout;
    TENON_MEMBERS(self_attn, linear1, linear2, norm1, norm2, dropout)

protected:
    TransformerLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& options);

    /// Each is one part, with its norm and its residual sum. Without a `memory`, `x` attends to itself.
    Tensor attend(const MultiheadAttention& attention, const LayerNorm& norm, const Tensor& x, const Tensor& memory,
                  const MultiheadCallOptions& masks) const;
    Tensor feed_forward(const LayerNorm& norm, const Tensor& x) const;

private:
    Activation activation_;
    bool norm_first_;
};

/// Self-attention, and two linear layers.
class TransformerEncoderLayer : public TransformerLayer {
public:
    TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& options = {});
    Tensor operator()(const Tensor& src, const EncoderMasks& masks = {}) const;
};

/// The same, with attention to an encoder's `memory` in between.
class TransformerDecoderLayer : public TransformerLayer {
public:
    TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead, const TransformerLayerOptions& options = {});
    Tensor operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const;

    MultiheadAttention multihead_attn;
    LayerNorm norm3;
    TENON_MEMBERS(multihead_attn, norm3)
};

/// Copies of one layer, which start with the same weights, and perhaps a norm after them.
class TransformerEncoder : public Hookable {
public:
    TransformerEncoder(TransformerEncoderLayer layer, std::int64_t num_layers, std::optional<LayerNorm> last_norm = {});
    Tensor operator()(const Tensor& src, const EncoderMasks& masks = {}) const;

    std::vector<TransformerEncoderLayer> layers;
    std::optional<LayerNorm> norm;
    TENON_MEMBERS(layers, norm)
};

/// The same for a decoder.
class TransformerDecoder : public Hookable {
public:
    TransformerDecoder(TransformerDecoderLayer layer, std::int64_t num_layers, std::optional<LayerNorm> last_norm = {});
    Tensor operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const;

    std::vector<TransformerDecoderLayer> layers;
    std::optional<LayerNorm> norm;
    TENON_MEMBERS(layers, norm)
};

/// Options of Transformer: the sizes, and then those of its layers.
struct TransformerOptions {
    std::int64_t d_model = 512;
    std::int64_t nhead = 8;
    std::int64_t num_encoder_layers = 6;
    std::int64_t num_decoder_layers = 6;
    std::int64_t dim_feedforward = 2048;
    double dropout = 0.1;
    Activation activation = Activation::relu;
    double layer_norm_eps = 1e-5;
    bool batch_first = false;
    bool norm_first = false;
    bool bias = true;
    std::optional<DType> dtype = {};
    std::optional<Device> device = {};
};

/// The masks of an encoder and of a decoder.
struct TransformerMasks {
    Tensor src_mask = {};
    Tensor tgt_mask = {};
    Tensor memory_mask = {};
    Tensor src_key_padding_mask = {};
    Tensor tgt_key_padding_mask = {};
    Tensor memory_key_padding_mask = {};
    bool src_is_causal = false;
    bool tgt_is_causal = false;
    bool memory_is_causal = false;
};

/// An encoder and a decoder, each with a last norm. Its matrices start Xavier-uniform.
class Transformer : public Hookable {
public:
    explicit Transformer(const TransformerOptions& options = {});
    Tensor operator()(const Tensor& src, const Tensor& tgt, const TransformerMasks& masks = {}) const;

    /// `[size, size]`, with -inf above the diagonal. `tgt_is_causal` does the same, faster.
    static Tensor generate_square_subsequent_mask(std::int64_t size, const TensorOptions& options = {});

    TransformerEncoder encoder;
    TransformerDecoder decoder;
    TENON_MEMBERS(encoder, decoder)
};

}  // namespace tenon::nn
#pragma GCC visibility pop
