// Preparing and augmenting images of shape `[..., channels, height, width]`. A size is `{height, width}`, or one number
// for both. Random choices come from the default generator, once per call, so all images of a batch would share them.
#pragma once

#include <tenon/tensor.hpp>

#include <utility>

#pragma GCC visibility push(default)
namespace tenon::data {

/// A u8 image as f32 from 0 to 1. A floating one is returned as it is.
Tensor to_float(const Tensor& image);

/// `(image - mean) / deviation` for a floating image, with one value for each channel or one for all.
Tensor normalize(const Tensor& image, const std::vector<double>& mean, const std::vector<double>& deviation);

/// How `resize` fills a pixel. `nearest` takes the source pixel under its centre, and so suits masks.
enum class Resampling { nearest, bilinear, bicubic };

/// Resizes with antialiasing, as Pillow does. A single number sets the shorter side and keeps the proportions. The
/// dtype stays, and there is no gradient.
Tensor resize(const Tensor& image, const Shape& size, Resampling resampling = Resampling::bilinear);

/// A copy of the window whose corner is at `top` and `left`. Where that lies outside the image, it holds `fill`.
Tensor crop(const Tensor& image, std::int64_t top, std::int64_t left, const Shape& size, Scalar fill = 0);

/// The middle of an image, with zeros around one that is too small.
Tensor center_crop(const Tensor& image, const Shape& size);

/// Options of `random_crop`.
struct RandomCropOptions {
    /// How far the window may reach beyond each edge.
    std::int64_t padding = 0;
    /// What the image and the mask hold out there.
    Scalar fill = 0;
    Scalar mask_fill = 0;
};

/// A window at a random place. The forms with a mask, whose last two axes are the image's, treat both alike.
Tensor random_crop(const Tensor& image, const Shape& size, const RandomCropOptions& options = {});
std::pair<Tensor, Tensor> random_crop(const Tensor& image, const Tensor& mask, const Shape& size,
                                      const RandomCropOptions& options = {});

/// Swaps left and right with probability `p`.
Tensor random_horizontal_flip(const Tensor& image, double p = 0.5);
std::pair<Tensor, Tensor> random_horizontal_flip(const Tensor& image, const Tensor& mask, double p = 0.5);

/// Swaps top and bottom with probability `p`.
Tensor random_vertical_flip(const Tensor& image, double p = 0.5);
std::pair<Tensor, Tensor> random_vertical_flip(const Tensor& image, const Tensor& mask, double p = 0.5);

}  // namespace tenon::data
#pragma GCC visibility pop
