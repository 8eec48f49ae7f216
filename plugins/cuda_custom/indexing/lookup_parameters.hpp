// The parameters of the kernels in lookups.cpp, for the host and NVRTC alike.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

struct Likelihood {
    Indexing targets;
    MatrixStrides scores;
    u64 target_stride;
    u64 weight_stride;
    u64 loss_stride;
    i64 ignore_index;
    u32 blocks;
    LossReduction reduction;
};

/// A thread has one of `packs` of a bag's columns.
struct Bags {
    Indexing indices;
    Divisor packs;
    u64 bags;
    u64 offsets;
    MatrixStrides table;
    u64 index_stride;
    u64 offset_stride;
    u64 factor_stride;
    i64 padding_index;
    u64 averages;
};

/// `count` elements, of which those stay whose column less their row lies from `least` to `most`.
struct Band {
    u64 count;
    i64 least;
    i64 most;
};

}  // namespace tenon::cuda_custom
