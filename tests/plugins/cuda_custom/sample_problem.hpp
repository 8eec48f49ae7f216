// Problems for cuda_custom's planners, made without Tenon or a GPU.
#pragma once

#include <deque>

#include "compiler/compiler.hpp"
#include "planning/geometry.hpp"
#include "planning/planners.hpp"

namespace tenon::cuda_custom {

inline TensorInfo dense(DType dtype, const Dims& shape) {
    return {dtype, shape, row_major_strides(shape), 16};
}

inline TensorInfo strided(DType dtype, const Dims& shape, const Dims& strides) {
    return {dtype, shape, strides, 16};
}

inline TensorInfo channels_last(DType dtype, const Dims& shape) {
    Dims stored = shape;
    std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
    Dims strides = row_major_strides(stored);
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
    return {dtype, shape, strides, 16};
}

inline TensorInfo immediate(DType dtype) {
    return {.dtype = dtype, .alignment = 8, .is_immediate = true};
}

/// Holds a text if there is one, else integers if there are any, else the real.
struct SampleAttribute {
    const char* name;
    Dims integers;
    const char* text = nullptr;
    double real = 0;
};

struct SampleProblem {
    const char* op;
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
    std::vector<SampleAttribute> attributes;
    std::uint32_t flags = 0;

    /// The recipe for a GPU of an H100's size.
    std::optional<Recipe> recipe(int architecture = 90, int compiler = compiler_version()) const {
        std::deque<tenon_tensor> tensors;
        std::vector<const tenon_tensor*> tensor_list;
        for (const auto* side : {&inputs, &outputs}) {
            for (const TensorInfo& each : *side) {
                tensors.push_back({sizeof(tenon_tensor), static_cast<tenon_dtype>(each.dtype), each.rank(),
                                   each.shape.data(), each.strides.data(), each.alignment, each.alias,
                                   each.is_immediate});
                tensor_list.push_back(&tensors.back());
            }
        }
        std::deque<tenon_attribute> values;
        std::vector<const tenon_attribute*> value_list;
        for (const SampleAttribute& each : attributes) {
            const int type = each.text != nullptr ? TENON_TEXT : each.integers.empty() ? TENON_REALS : TENON_INTEGERS;
            const int count = std::max(static_cast<int>(each.integers.size()), 1);
            values.push_back(
                {sizeof(tenon_attribute), each.name, type, count, each.integers.data(), &each.real, each.text});
            value_list.push_back(&values.back());
        }
        const tenon_problem raw{.struct_size = sizeof(tenon_problem),
                                .op = op,
                                .flags = flags,
                                .input_count = static_cast<int>(inputs.size()),
                                .output_count = static_cast<int>(outputs.size()),
                                .attribute_count = static_cast<int>(attributes.size()),
                                .inputs = tensor_list.data(),
                                .outputs = tensor_list.data() + inputs.size(),
                                .attributes = value_list.data()};
        return plan(Problem(raw), {.multiprocessors = 132,
                                   .threads_per_multiprocessor = 2048,
                                   .architecture = architecture,
                                   .shared_bytes = 227 << 10,
                                   .compiler_version = compiler});
    }
};

}  // namespace tenon::cuda_custom
