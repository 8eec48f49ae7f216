// Every function on tensors.
#pragma once

#include <tenon/ops/activation.hpp>
#include <tenon/ops/attention.hpp>
#include <tenon/ops/bitwise.hpp>
#include <tenon/ops/channel_dropout.hpp>
#include <tenon/ops/convolution.hpp>
#include <tenon/ops/create.hpp>
#include <tenon/ops/embedding.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/interpolate.hpp>
#include <tenon/ops/loss.hpp>
#include <tenon/ops/math.hpp>
#include <tenon/ops/matmul.hpp>
#include <tenon/ops/normalization.hpp>
#include <tenon/ops/pooling.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/recurrent.hpp>
#include <tenon/ops/reduce.hpp>
#include <tenon/ops/shape.hpp>
#include <tenon/ops/signal.hpp>
#include <tenon/ops/statistics.hpp>
#include <tenon/ops/vision.hpp>
