// A linear layer or a convolution, with what usually follows it, on a weight that a kernel has laid out for itself.
#include "packed_layer.hpp"

#include <tenon/ops.hpp>

#include "convolution.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"

namespace tenon::internal {
namespace {

enum Input { x_in, weight_in, bias_in, addend_in, packed_in, scale_in };

/// The result's layout, for an input that may exist only as a shape.
LayoutPtr layer_layout(const Shape& shape, const Array& weight, const Attributes& attributes) {
    if (shape.size() != 2) {
        const LayoutPtr x = Layout::channels_last(weight.dtype(), shape);
        const Array image(Storage::placeholder(weight.device(), x->extent_bytes()), x);
        return convolution_ops.forward.shape_rule({{image, weight}, attributes, {}})[0];
    }
    if (weight.shape().size() != 2 || weight.shape()[1] != shape[1] || shape[0] < 0)
        fail("input ", shape, " does not match weight ", weight.shape(), ", which is [out, in]");
    return Layout::contiguous(weight.dtype(), {shape[0], weight.shape()[0]});
}

Layouts pack_layouts(const Signature& signature) {
    floating_input(signature);
    const Shape& shape = signature.attributes.integers("shape");
    if (layer_layout(shape, *signature.inputs[0], signature.attributes)->numel() == 0 || shape.numel() == 0)
        fail("there is nothing to pack for an input of shape ", shape);
    return {nullptr};
}

Layouts layer_layouts(const Signature& signature) {
    const Layout& x = floating_input(signature);
    expect_input(signature, weight_in, "weight", x.dtype(), signature.input(weight_in).shape());
    const LayoutPtr result = layer_layout(x.shape(), *signature.inputs[weight_in], signature.attributes);
    if (signature.has_input(bias_in)) expect_input(signature, bias_in, "bias", x.dtype(), result->shape()[1]);
    if (signature.has_input(addend_in)) expect_input(signature, addend_in, "addend", x.dtype(), result->shape());
    if (signature.has_input(scale_in)) expect_input(signature, scale_in, "scale", x.dtype(), result->shape()[1]);
    if (signature.has_input(packed_in) && signature.input(packed_in).writer() == nullptr)
        fail("the packed weight must come from pack_weight");
    return {result};
}

/// Without a packed weight, as in a case file, it packs one first, so that the same kernels run.
void decompose_layer(const Call& call) {
    const Tensor x = input(call, x_in), plain = input(call, weight_in), bias = input(call, bias_in),
                 scale = input(call, scale_in);
    const Tensor weight = scale.defined() ? plain * scale.reshape(along_axis(plain.dim(), 0, scale.numel())) : plain;
    const Tensor addend = input(call, addend_in);
    if (!input(call, packed_in).defined() && x.numel() > 0) {
        const Array packed = apply(pack_weight_op, {weight}, call.attributes.with({"shape", x.shape()}))[0];
        if (packed.defined()) {
            apply(packed_layer_op, {x, weight, bias, addend, packed}, call.attributes, call.outputs);
            return;
        }
    }
    Tensor y =
        x.dim() == 2 ? linear(x, weight, bias) : run(convolution_ops.forward, {x, weight, bias}, call.attributes);
    if (addend.defined()) y = y + addend;
    output(call, 0).copy_(call.attributes.integer("relu") != 0 ? relu(y) : y);
}

}  // namespace

const Op& pack_weight_op = define_op({
    .name = "pack_weight",
    .shape_rule = pack_layouts,
    .decompose = [](const Call&) {},
    .opaque_output = 0,
});

const Op& packed_layer_op = define_op({
    .name = "packed_layer",
    .shape_rule = layer_layouts,
    .decompose = decompose_layer,
});

}  // namespace tenon::internal
