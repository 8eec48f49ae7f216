// The winners of earlier trials, in this process and on disk.
#pragma once

#include <tenon/plugin/autotune.hpp>

#include "dispatch/request.hpp"

namespace tenon::internal {

/// Names all that a choice among `candidates` depends on.
std::string choice_key(const Request& request, const Layouts& outputs, const std::vector<const Kernel*>& candidates,
                       plugin::Sizes sizes);

plugin::Choices kernel_choices();

}  // namespace tenon::internal
