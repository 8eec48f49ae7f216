// Layers whose weight is kept in 8 or 4 bits.
#pragma once

#include <tenon/nn/hooks.hpp>
#include <tenon/ops/quantized.hpp>

#pragma GCC visibility push(default)
namespace tenon::nn {

/// The base of Linear and Embedding. Once quantised, its `weight` is undefined, and it has `codes` and `scales`.
class Quantizable : public Hookable {
public:
    bool is_quantized() const { return codes.defined(); }

    /// `[out, in]`, quantised or not.
    Shape weight_shape() const;

    /// `weight`, or what the codes stand for, in the dtype that it had.
    Tensor plain_weight() const;

    /// Puts a matrix of its shape in the place of `weight`.
    void set_quantized(const QuantizedMatrix& matrix);

    /// Makes the layer an ordinary one, with this weight.
    void set_plain(const Tensor& plain);

    Parameter weight;
    Buffer codes;
    Buffer scales;
    TENON_MEMBERS(weight, codes, scales)

protected:
    /// Some rows of the quantised weight, without padding.
    Tensor unpacked(const QuantizedMatrix& rows) const;

private:
    void list_members(Members& members) const override { members.add("like_weight", like_weight_); }

    /// Empty, `[0, in]`. It follows `Module::to` as the weight would.
    Buffer like_weight_;
};

/// Given a layer's dotted name, its format, or nothing to leave it as it is.
using QuantizationChoice = std::function<std::optional<Quantization>(const std::string& name)>;

/// Quantises each Linear inside `module`. An Embedding that is tied to one stays so, and both get int8. Left alone are
/// the layers of a MultiheadAttention, and a weight that something else shares.
void quantize(Module& module, Quantization format);

/// The same with a choice for each Linear and each Embedding. Tied ones get the most precise of their choices.
void quantize(Module& module, const QuantizationChoice& choose);

}  // namespace tenon::nn
#pragma GCC visibility pop
