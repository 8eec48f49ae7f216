// Maps that run inside another kernel, through plane.cuh.
#pragma once

#include <tenon/plugin/region.hpp>

#include <map>

#include "map.hpp"

namespace tenon::cuda_custom {

/// A map under construction. Besides operands in memory it has carried ones, which its kernel holds in registers.
class FusedMap {
public:
    explicit FusedMap(Dims shape) : shape_(std::move(shape)) {}

    /// These append an instruction and return its position. The last two also append an input, if it is new.
    i64 add(const Instruction& instruction);
    i64 read(const TensorInfo& tensor, Binding binding, DType type);
    i64 receive(DType dtype);

    /// These append an output, and return its position among the outputs.
    int write(i64 instruction, const TensorInfo& tensor, Binding binding);
    int hand_over(i64 instruction, DType dtype);

    /// Makes `instruction`, rounded to the dtype of `tensor`, a value of the region, and stores it unless it is
    /// internal.
    void define(const Region& region, i64 value, i64 instruction, const TensorInfo& tensor);
    /// Appends a `map` step. Fails if it has another shape, or reads a value that is neither defined nor an input.
    [[nodiscard]] bool append(const Region& region, const Region::Step& step);
    /// The instruction that a value was defined as.
    std::optional<i64> find(i64 value) const;

    /// Roughly those of the machine for one element, where a function such as `erf` takes many.
    i64 instruction_count() const;
    int input_count() const { return static_cast<int>(inputs_.size()); }
    /// The member of an `Item` that holds an output. Ask once all inputs have been added.
    std::string output_name(int output) const { return "operand" + std::to_string(input_count() + output); }
    /// The inputs and then the outputs. A carried one has no axes.
    std::vector<TensorInfo> tensors() const;
    /// The loop over `tensors()` and, last, the row-major position.
    Loop loop() const;
    /// `before`, and then the words of a `MapBuffers`.
    std::vector<Binding> bindings(std::vector<Binding> before = {}) const;

    /// Adds the definitions that plane.cuh needs. `rows` and `columns` are the two parts of `loop()`, coalesced, and
    /// `width` divides the innermost axis of the columns.
    void define_plane(Source& source, const Loop& rows, const Loop& columns, int width) const;

private:
    /// A carried one has a null binding.
    struct Operand {
        TensorInfo tensor;
        Binding binding;
    };

    /// Whether the last `depth` instructions that lead to a value show that `dtype` can hold it, as after a relu.
    bool is_exact(i64 instruction, DType dtype, int depth = 4) const;
    std::vector<Operand> operands() const;

    Dims shape_;
    Program program_;
    std::vector<Operand> inputs_;
    std::vector<Operand> outputs_;
    std::map<i64, i64> values_;
};

}  // namespace tenon::cuda_custom
