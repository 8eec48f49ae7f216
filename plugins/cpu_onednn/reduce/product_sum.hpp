#pragma once

#include <tenon/plugin/kernel.hpp>
#include <tenon/plugin/map_reduce.hpp>

namespace tenon::onednn {

/// For a `map_reduce` that is the sum of all products of two f32 operands without gaps. Null for any other.
std::unique_ptr<plugin::Plan> prepare_product_sum(const plugin::Problem& problem, const plugin::MapReduce& whole);

}  // namespace tenon::onednn
