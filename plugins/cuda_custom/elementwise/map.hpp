// What other ops borrow from `map`.
#pragma once

#include <tenon/plugin/program.hpp>

#include "planning/geometry.hpp"

namespace tenon::cuda_custom {

/// How a kernel that includes item.cuh reaches one operand.
struct ItemOperand {
    DType dtype = DType::f32;
    /// The name of an `Access`.
    std::string_view access;

    bool operator==(const ItemOperand&) const = default;
};

/// Adds the definitions that item.cuh needs. `operands` are the program's inputs and then its outputs.
void define_item(Source& source, const Program& program, std::span<const ItemOperand> operands, int width);

/// The address of operand `number`, which is `tensor`, or its value if it is immediate.
inline Binding map_binding(std::size_t number, const TensorInfo& tensor) {
    return {tensor.is_immediate ? Binding::Kind::immediate : Binding::Kind::operand, number};
}

/// Adds a copy, which converts to the dtype of `target` and multiplies floats by `factor`.
void add_copy(Recipe& recipe, const TensorInfo& source, Binding from, const TensorInfo& target, Binding to,
              double factor = 1);

/// Adds the filling of `target` with zeros.
void add_zeros(Recipe& recipe, const TensorInfo& target, Binding to);

}  // namespace tenon::cuda_custom
