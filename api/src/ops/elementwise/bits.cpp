// Truth values as single bits. `compile()` keeps a relu's mask for the backward pass in this form.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/composite.hpp"
#include "tensor/axes.hpp"

namespace tenon {
namespace {

using namespace internal;

constexpr std::int64_t word_bits = 32;

Layouts pack_layouts(const Signature& signature) {
    const Layout& truths = signature.input(0);
    if (truths.dtype() != DType::boolean || truths.rank() < 2 || truths.shape()[1] % word_bits != 0)
        fail("the input must be bool, with a multiple of ", word_bits, " channels, but is ", truths);
    Shape shape = truths.shape();
    shape[0] = truths.shape()[1] / word_bits;
    shape[1] = truths.shape()[0];
    return {Layout::contiguous(DType::i32, shape)};
}

Layouts unpack_layouts(const Signature& signature) {
    const Layout& words = signature.input(0);
    if (words.dtype() != DType::i32 || words.rank() < 2)
        fail("the input must be i32 with two axes or more, but is ", words);
    Shape shape = words.shape();
    shape[0] = words.shape()[1];
    shape[1] = Shape(words.shape()[0], word_bits).numel();
    return {Layout::channels_last(DType::boolean, shape)};
}

/// `[n, c, ...]` as `[c / 32, n, 32, ...]`.
Tensor by_word(const Tensor& truths) {
    Shape shape{truths.size(0), truths.size(1) / word_bits, word_bits};
    shape.append(truths.shape().part(2, truths.shape().size()));
    return truths.reshape(shape).transpose(0, 1);
}

/// The number of each bit of `by_word`'s result.
Tensor bit_numbers(const Tensor& bits) {
    return arange(word_bits, {.device = bits.device()}).reshape(along_axis(bits.dim(), 2, word_bits));
}

void decompose_pack(const Call& call) {
    const Tensor bits = by_word(input(call, 0));
    const Tensor values(map_elements(DType::i64, {bits, bit_numbers(bits)},
                                     [](Value bit, Value number) { return bit * pow(2, number); })[0]);
    output(call, 0).copy_(sum(values, 2));
}

void decompose_unpack(const Call& call) {
    const Tensor bits = by_word(output(call, 0));
    map_elements(DType::i64, {input(call, 0).unsqueeze(2), bit_numbers(bits)},
                 [](Value word, Value number) { return fmod((word + 0x1p32) / pow(2, number), 2) == 1; }, {bits});
}

[[maybe_unused]] const Op& pack_op = define_op({
    .name = "pack_bits",
    .shape_rule = pack_layouts,
    .decompose = decompose_pack,
    .fusion = Fusion::anywhere,
});

[[maybe_unused]] const Op& unpack_op = define_op({
    .name = "unpack_bits",
    .shape_rule = unpack_layouts,
    .decompose = decompose_unpack,
    .fusion = Fusion::anywhere,
});

}  // namespace
}  // namespace tenon
