#pragma once

#include <tenon/plugin/kernel.hpp>

namespace tenon::onednn {

std::unique_ptr<plugin::Plan> prepare_complex_product(const plugin::Problem& problem);

}  // namespace tenon::onednn
