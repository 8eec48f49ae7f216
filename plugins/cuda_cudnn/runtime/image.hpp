// Tenon's tensors in the forms that cuDNN takes.
#pragma once

#include "libraries.hpp"

namespace tenon::cudnn {

/// cuDNN's name for a floating dtype.
cudnnDataType_t data_type(DType dtype);

/// A channels-last tensor with at least two spatial axes: missing ones come first and have size 1. cuDNN infers the
/// layout from the strides, so axes of size 1 get the packed ones too. Declines other layouts, and 2^31 elements.
TensorInfo as_image(TensorInfo tensor);

/// A contiguous vector as an image of `rank` axes with one value per channel. Declines a strided one.
TensorInfo as_channel_vector(TensorInfo vector, int rank);

/// An attribute with a value for each spatial axis of `as_image`, which is `neutral` for the axis that it may add.
Dims spatial_attribute(const Problem& problem, const char* name, std::int64_t neutral);

/// A tensor's description for cuDNN's fixed-function calls.
using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

/// Describes a tensor with packed strides, such as a result of `as_image`.
TensorDescriptor describe(const TensorInfo& image);

/// Declines unless every operand is aligned to 16 bytes, since cuDNN faults on less, even when it is told.
void require_aligned(const Problem& problem);

/// The numbers as the fixed-function calls take them. Declines any that does not fit.
std::vector<int> narrowed(const Dims& values);

}  // namespace tenon::cudnn
