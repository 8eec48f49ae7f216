// A row of the table of operators.
#pragma once

#include <tenon/onnx.hpp>

#include "value.hpp"

namespace tenon::onnx {

/// The newest version of ONNX's own operators that the table follows.
inline constexpr std::int64_t newest_opset = 29;

/// An operator's outputs, most often one.
struct Results {
    Results() = default;
    Results(const Tensor& tensor) : tensors{tensor} {}
    Results(std::initializer_list<Tensor> all) : tensors(all) {}
    Results(Tensors all) : tensors(std::move(all)) {}

    Tensors tensors;
};

/// A set of inputs by position.
class Positions {
public:
    constexpr Positions() = default;
    constexpr Positions(std::initializer_list<int> positions) {
        for (const int position : positions) bits_ |= 1U << position;
    }

    bool has(std::size_t position) const { return position < 32 && (bits_ >> position & 1) != 0; }

private:
    std::uint32_t bits_ = 0;
};

struct Traits {
    /// Floating inputs that are never trained, such as the scales of a resizing, and those that are running statistics.
    Positions settings = {};
    Positions statistics = {};

    /// Inputs of which it uses only the dtype and shape.
    Positions outlines = {};

    /// Whether equal inputs can give other results.
    bool varies = false;

    /// Whether the file has a node in training mode. It is also asked on loading, when only constants are known.
    bool (*trains)(const OnnxNode& node) = nullptr;

    /// Takes the place of `compute` in an operator that runs graphs, or has values that are no tensors.
    Values (*control)(Frame& frame, const Node& node) = nullptr;

    const OnnxOperator* own = nullptr;
};

struct Operator {
    const char* name;
    /// The first version that it is right for.
    std::int64_t since;
    /// One that stands for a pattern gives no results for operands that it cannot take.
    Results (*compute)(const OnnxNode& node);
    Traits traits = {};
};

/// One of ONNX's own, or null.
const Operator* find_operator(std::string_view name);

}  // namespace tenon::onnx
