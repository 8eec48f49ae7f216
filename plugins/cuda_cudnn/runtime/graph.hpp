// A builder of cuDNN operation graphs, and the plans that run them.
#pragma once

#include <functional>

#include "descriptor.hpp"
#include "timing.hpp"

namespace tenon::cudnn {

/// One of cuDNN's implementations of a graph.
struct Engine {
    /// Only for the log: it means another engine in another version of cuDNN, or for another pattern of graph.
    std::int64_t index;
    bool uses_tensor_cores;
};

/// Tells whether an engine breaks the op's contract in a way that its numerical notes do not admit to.
using Errata = std::function<bool(const Engine&)>;

/// Collects tensors and the operations between them, then asks cuDNN for engines. It lives within one `prepare`.
class Graph {
public:
    explicit Graph(const Problem& problem);

    /// The problem's input or output `index`, seen as `view`.
    Descriptor input(int index, const TensorInfo& view);
    Descriptor output(int index, const TensorInfo& view) { return input(problem_.input_count() + index, view); }

    /// A tensor that passes from one operation to another without reaching memory.
    Descriptor intermediate(const TensorInfo& view);

    /// Finalizes an operation and appends it.
    void add(Descriptor operation) { operations_.push_back(operation.finalize()); }

    /// Appends `result = mode(first, second)`, with broadcasting, computed in the wide type.
    void add_pointwise(cudnnPointwiseMode_t mode, const Descriptor& first, const Descriptor& second,
                       const Descriptor& result);

    /// Appends `result = relu(argument)`.
    void add_relu(const Descriptor& argument, const Descriptor& result);

    /// As `Propose`, with the engines that keep the precision and determinism that the problem asks for.
    Candidates candidates(int count, int first, const Errata& is_faulty) const;

private:
    /// A pointwise function in the wide type, not yet finalized.
    Descriptor pointwise(cudnnPointwiseMode_t mode) const;

    const Problem& problem_;
    std::vector<Descriptor> operations_;
    /// The launch's operand for each tensor in memory, which is also the tensor's id.
    Dims operands_;
    std::size_t operand_bytes_ = 0;
    std::int64_t next_intermediate_id_;
};

}  // namespace tenon::cudnn
