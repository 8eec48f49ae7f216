// The steps of one direction of a recurrent layer, without the products that can be taken over all steps at once.
// docs/kernels.md defines the two composites.
#pragma once

#include <tenon/tensor.hpp>

namespace tenon::internal::recurrent {

enum class Cell { tanh, relu, gru, lstm };

/// The values of the `cell` attribute, in the order of Cell.
inline constexpr const char* cell_names[] = {"tanh", "relu", "gru", "lstm"};

Cell cell_of(const Attributes& attributes);

constexpr std::int64_t gate_count(Cell cell) {
    return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1;
}

/// The values that a step keeps of each hidden unit for backward.
constexpr std::int64_t kept_count(Cell cell) {
    return cell == Cell::lstm ? 6 : cell == Cell::gru ? 5 : 1;
}

extern const Op& recurrence_op;
extern const Op& recurrence_backward_op;

}  // namespace tenon::internal::recurrent
