// For the kernels of ops whose operands may be left out.
#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

/// Whether every operand that is there passes `test`.
template <class Test>
bool all_given_operands(const plugin::Problem& problem, const Test& test) {
    for (int index = 0; index < std::max(problem.input_count(), problem.output_count()); ++index) {
        if (problem.has_input(index) && !test(problem.input(index))) return false;
        if (problem.has_output(index) && !test(problem.output(index))) return false;
    }
    return true;
}

/// Without gaps, and from rank 2 on channels-last.
inline bool is_dense_f32(const plugin::TensorInfo& tensor) {
    return tensor.dtype == DType::f32 && (tensor.rank() == 1 ? tensor.is_contiguous() : tensor.is_channels_last());
}

/// An input that may be left out, and is then `length` copies of `otherwise`.
class OptionalVector {
public:
    OptionalVector(const plugin::Problem& problem, int index, std::int64_t length, float otherwise)
        : index_(index), stand_in_(problem.has_input(index) ? 0 : length, otherwise) {}

    const float* data(const plugin::Launch& launch) const {
        return stand_in_.empty() ? launch.input<float>(index_) : stand_in_.data();
    }

private:
    int index_;
    std::vector<float> stand_in_;
};

}  // namespace tenon::onednn
