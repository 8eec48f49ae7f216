// The standard layers, with PyTorch's parameter names and initialisation. They are made on the current device and in
// f32, unless their options or an InitScope say otherwise.
#pragma once

#include <tenon/nn/convolution.hpp>
#include <tenon/nn/dropout.hpp>
#include <tenon/nn/embedding.hpp>
#include <tenon/nn/init_scope.hpp>
#include <tenon/nn/linear.hpp>
#include <tenon/nn/normalization.hpp>
#include <tenon/nn/pooling.hpp>
#include <tenon/nn/upsample.hpp>
