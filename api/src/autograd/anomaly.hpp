// What DetectAnomaly knows of the layer that is running.
#pragma once

#include <memory>
#include <string>

namespace tenon::internal {

using LayerName = std::shared_ptr<const std::string>;

/// Under DetectAnomaly, the name that new nodes note for the errors of their backward passes. Otherwise null.
LayerName* running_layer();

}  // namespace tenon::internal
