// Joining the programs of several maps into one.
#pragma once

#include "graph/graph.hpp"
#include "ops/program_words.hpp"

namespace tenon::internal {

class MergedMap {
public:
    /// Appends the program of `node`, and returns the positions of its results. Where it reads one of `earlier`, it
    /// takes the value that was stored there.
    Shape append(const GraphNode& node, const std::vector<Array>& earlier = {}, const Shape& stored = {});

    void store(const Array& output, std::int64_t value);

    /// Gives `node` this program and its operands, unless it has grown too large or would mean something else.
    bool replace(GraphNode& node);

private:
    std::int64_t emit(const plugin::Instruction& step) { return append_instruction(steps_, step); }
    std::int64_t cast(std::int64_t value, DType dtype);
    std::int64_t slot_of(const Array& input);

    std::vector<plugin::Instruction> steps_;
    std::vector<Array> inputs_;
    std::vector<Array> outputs_;
    Shape results_;
    bool is_possible_ = true;
};

/// Whether a map's values depend on the elements' positions.
bool is_positional(const GraphNode& map);

}  // namespace tenon::internal
