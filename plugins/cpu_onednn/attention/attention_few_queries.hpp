// Attention for a step of generation: one new token, or the few heads of it that share their keys.
#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

std::unique_ptr<plugin::Plan> prepare_few_queries_attention(const plugin::Problem& problem);

}  // namespace tenon::onednn
