// Everything that a program which trains or runs models needs.
#pragma once

#if __cplusplus < 202002L
#error "Tenon needs C++20: compile with -std=c++20 or later"
#endif

#include <tenon/autocast.hpp>
#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/backend.hpp>
#include <tenon/core/settings.hpp>
#include <tenon/data/audio.hpp>
#include <tenon/data/csv.hpp>
#include <tenon/data/idx.hpp>
#include <tenon/data/image.hpp>
#include <tenon/data/json.hpp>
#include <tenon/data/loader.hpp>
#include <tenon/data/npy.hpp>
#include <tenon/data/standard_sets.hpp>
#include <tenon/data/transforms.hpp>
#include <tenon/distributed.hpp>
#include <tenon/distributions.hpp>
#include <tenon/dlpack.hpp>
#include <tenon/io/checkpoint.hpp>
#include <tenon/io/safetensors.hpp>
#include <tenon/models/gpt2.hpp>
#include <tenon/models/resnet.hpp>
#include <tenon/nn/activations.hpp>
#include <tenon/nn/attention.hpp>
#include <tenon/nn/init.hpp>
#include <tenon/nn/layers.hpp>
#include <tenon/nn/moving_average.hpp>
#include <tenon/nn/recurrent.hpp>
#include <tenon/nn/sequential.hpp>
#include <tenon/nn/transformer.hpp>
#include <tenon/nn/weight_norms.hpp>
#include <tenon/onnx.hpp>
#include <tenon/ops.hpp>
#include <tenon/ops/fft.hpp>
#include <tenon/ops/linalg.hpp>
#include <tenon/optim/algorithms.hpp>
#include <tenon/optim/clip.hpp>
#include <tenon/optim/lbfgs.hpp>
#include <tenon/optim/loss_scaler.hpp>
#include <tenon/optim/schedules.hpp>
#include <tenon/pointwise.hpp>
#include <tenon/progress.hpp>
#include <tenon/trace.hpp>
#include <tenon/verify.hpp>
#include <tenon/version.hpp>
