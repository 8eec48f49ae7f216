// A layer or group norm inside one generated map, which brings its operands and takes its result.
#pragma once

#include "fusion/region.hpp"

namespace tenon::cuda_custom {

/// The whole program runs before the norm and again after it, and the compiler drops what is not used.
class MappedNorm {
public:
    /// These give nothing if an operand or a map does not fit. A region's reduction is left to the caller.
    static std::optional<MappedNorm> of(const Problem& norm);
    static std::optional<MappedNorm> of(const FusedParts& parts);

    Problem norm;
    bool is_backward;
    TensorInfo result;
    DType wide;
    FusedMap map;
    /// The norm's vectors, in the op's order, with null for those that are left out or that nothing reads.
    std::vector<Binding> buffers;

    /// Starts a source, in which INPUT, GRAD and RESULT name the carried operands. Channels are the map's columns.
    Source source(const char* file, int width) const;

private:
    explicit MappedNorm(const Problem& problem);

    /// `inputs` and `outputs` hold the value of each of the norm's operands. Without a region all are in memory.
    [[nodiscard]] bool add_norm(const Dims& inputs, const Dims& outputs, const Region* region);

    /// The map's outputs that are the norm's matrices, and its input that is the norm's result.
    std::vector<int> handed_over_;
    int result_operand_ = 0;
};

}  // namespace tenon::cuda_custom
