#include "image.hpp"

#include <utility>

namespace tenon::cudnn {

cudnnDataType_t data_type(DType dtype) {
    switch (dtype) {
        case DType::f64: return CUDNN_DATA_DOUBLE;
        case DType::bf16: return CUDNN_DATA_BFLOAT16;
        case DType::f16: return CUDNN_DATA_HALF;
        default: return CUDNN_DATA_FLOAT;
    }
}

TensorInfo as_image(TensorInfo tensor) {
    require(tensor.is_channels_last(), "an operand is not channels-last");
    require(std::in_range<int>(tensor.numel()), "an operand has 2^31 elements or more");
    while (tensor.rank() < 4) tensor.shape.insert(tensor.shape.begin() + 2, 1);
    tensor.strides.assign(tensor.rank(), 1);
    std::int64_t stride = tensor.shape[1];
    for (int axis = tensor.rank() - 1; axis >= 2; --axis) {
        tensor.strides[axis] = stride;
        stride *= tensor.shape[axis];
    }
    tensor.strides[0] = stride;
    return tensor;
}

TensorInfo as_channel_vector(TensorInfo vector, int rank) {
    require(vector.is_contiguous(), "a vector is strided");
    const std::int64_t channels = vector.numel();
    vector.shape.assign(rank, 1);
    vector.shape[1] = channels;
    vector.strides.assign(rank, 1);
    return as_image(std::move(vector));
}

Dims spatial_attribute(const Problem& problem, const char* name, std::int64_t neutral) {
    Dims values = problem.integers(name);
    if (values.size() == 1) values.insert(values.begin(), neutral);
    return values;
}

TensorDescriptor describe(const TensorInfo& image) {
    auto descriptor = create<TensorDescriptor>(cudnnCreateTensorDescriptor, "cudnnCreateTensorDescriptor");
    check(cudnnSetTensorNdDescriptor(descriptor.get(), data_type(image.dtype), image.rank(),
                                     narrowed(image.shape).data(), narrowed(image.strides).data()),
          "cudnnSetTensorNdDescriptor");
    return descriptor;
}

void require_aligned(const Problem& problem) {
    const tenon_problem& raw = problem.raw();
    for (const auto operands : {std::span(raw.inputs, raw.input_count), std::span(raw.outputs, raw.output_count)}) {
        for (const tenon_tensor* operand : operands) {
            require(operand == nullptr || operand->alignment >= 16, "an operand is not aligned to 16 bytes");
        }
    }
}

std::vector<int> narrowed(const Dims& values) {
    for (const std::int64_t value : values) require(std::in_range<int>(value), "a size exceeds 32 bits");
    return {values.begin(), values.end()};
}

}  // namespace tenon::cudnn
