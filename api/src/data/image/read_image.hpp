#pragma once

#include <tenon/data/image.hpp>

namespace tenon::internal {

/// As `data::read_image`. Without a mode it gives RGB, but throws where that would round 16 bits to 8.
Tensor read_image(const std::string& path, std::optional<data::ImageMode> mode, data::ImageOrientation orientation);

}  // namespace tenon::internal
