// Matrices in 8 or 4 bits a weight. docs/kernels.md has the layout.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// With its scales, a weight takes 8.5 or 4.5 bits.
enum class Quantization { int8, int4 };

/// A weight of `[out, in]`. Its rows are padded with zeros to whole groups, each of which has one scale.
struct QuantizedMatrix {
    static constexpr std::int64_t group_size = 32;

    /// i8 `[out, 32 * groups]`, or for int4 u8 `[out, 16 * groups]`.
    Tensor codes;
    /// bf16 `[out, groups]`.
    Tensor scales;
};

/// The nearest such matrix, on the weight's device. It waits for that, to check that the weight is finite.
QuantizedMatrix quantize(const Tensor& weight, Quantization format);

/// The weights that a matrix stands for, with its padding.
Tensor dequantize(const QuantizedMatrix& weight, DType dtype = DType::f32);

/// `linear` with such a weight, which gets no gradient.
Tensor quantized_linear(const Tensor& input, const QuantizedMatrix& weight, const Tensor& bias = {});

}  // namespace tenon
#pragma GCC visibility pop
