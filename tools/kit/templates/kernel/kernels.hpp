// Each function is shown a problem once, and gives a plan for it, or null to decline it.
#pragma once

#include <tenon/plugin/kernel.hpp>

std::unique_ptr<tenon::plugin::Plan> prepare_plain(const tenon::plugin::Problem& problem);
