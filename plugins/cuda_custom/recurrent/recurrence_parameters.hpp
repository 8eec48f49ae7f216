// The parameters and tiling of the recurrence kernels. Like parameters.hpp, both the host compiler and NVRTC read it.
#pragma once

#include "parameters.hpp"

namespace tenon::cuda_custom {

enum class Cell { tanh, relu, gru, lstm };

constexpr int gate_count(Cell cell) {
    return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1;
}

/// The hidden units of a block, one for each lane.
constexpr int recurrence_units = 32;

/// The most sequences in a group, and the most groups in a cluster.
constexpr int recurrence_group_size = 8;
constexpr int recurrence_groups = 2;

constexpr int recurrence_threads = 512;

/// The blocks of a cluster. They are even, because two warps share the depth of forward's product.
constexpr int recurrence_cluster_size(int hidden) {
    return (hidden + 2 * recurrence_units - 1) / (2 * recurrence_units) * 2;
}

/// A block's shared memory: its rows of the weights, and room for what it exchanges.
constexpr int recurrence_shared_bytes(Cell cell, int cluster_size) {
    return gate_count(cell) * recurrence_units * (cluster_size + 1) * recurrence_units * 2 + (72 << 10);
}

/// The steps of one direction of a recurrent layer. Its sequences are dealt evenly into `group_count` groups.
struct Recurrence {
    u32 steps;
    u32 batch;
    /// From row to row of y or of its gradient, which may hold another direction too.
    u32 y_stride;
    u32 group_count;
    u32 groups_per_cluster;
    u32 is_reversed;
};

}  // namespace tenon::cuda_custom
