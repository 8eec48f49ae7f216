#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

std::unique_ptr<plugin::Plan> prepare_quantized_linear(const plugin::Problem& problem);

}  // namespace tenon::onednn
