// What the planners of convolutions share.
#pragma once

#include "convolution_parameters.hpp"
#include "elementwise/fused_map.hpp"

namespace tenon::cuda_custom {

/// The three tensors of a convolution, of which a gradient's op has the gradients of two.
struct ConvolutionOperands {
    Pass pass;
    TensorInfo input;
    TensorInfo weight;
    TensorInfo output;
};

ConvolutionOperands operands_of(const Problem& problem);

/// As kernels spell it.
inline const char* pass_name(Pass pass) {
    return pass == Pass::forward ? "forward" : pass == Pass::backward_data ? "backward_data" : "backward_weight";
}

/// Launches for a convolution or one of its gradients, if each group has one channel.
std::optional<Recipe> plan_depthwise(const Problem& problem, const Gpu& gpu);

/// Launches for a convolution or one of its gradients whose result, with the bias, is the first input of `map`.
/// `inputs` holds the operand number of each input.
std::optional<Recipe> plan_hopper_convolution(const Problem& problem, const Dims& inputs, const FusedMap& map,
                                              const Gpu& gpu);

}  // namespace tenon::cuda_custom
