// Between the steps of a `region` and its attributes. docs/kernels.md defines those.
#pragma once

#include <tenon/core/op.hpp>

#include <functional>

namespace tenon::internal {

/// One op of a region, with the number of each operand's value; -1 for one that is left out.
struct RegionStep {
    const Op* op = nullptr;
    Attributes attributes;
    Shape inputs;
    Shape outputs;
};

/// `layouts` are those of the outputs and then of the internal values, which are numbered from `input_count`.
Attributes encode_region(const std::vector<RegionStep>& steps, std::size_t input_count, std::size_t output_count,
                         const std::vector<LayoutPtr>& layouts);

std::vector<RegionStep> decode_region(const Attributes& attributes);

/// Calls `visit` with each step of a call of `region`. `allocate` gives the internal values their memory.
void for_each_step(const Call& call, const std::function<Array(const LayoutPtr&)>& allocate,
                   const std::function<void(const Op&, const Call&)>& visit);

}  // namespace tenon::internal
