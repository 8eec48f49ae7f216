// Attention for the one new token of a step of generation.
#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

std::unique_ptr<plugin::Plan> prepare_one_query_attention(const plugin::Problem& problem);

}  // namespace tenon::onednn
