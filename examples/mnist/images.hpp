#pragma once

#include <tenon/tenon.hpp>

namespace mnist {

using namespace tenon;

/// The whole set fits on any device, so it is moved and scaled once.
inline data::TensorDataset<2> read_images(const std::string& folder, data::Split split) {
    const auto [images, labels] = data::read_mnist(folder, split);
    return data::TensorDataset((images.to(current_device()) / 255 - 0.286) / 0.353, labels.to(current_device()));
}

}  // namespace mnist
