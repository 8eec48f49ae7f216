// Warping images, and the functions of torchvision that detectors need. A box is (x1, y1, x2, y2).
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon {

/// How `grid_sample` reads between pixels, and what it finds outside the image.
enum class GridSampleMode { bilinear, nearest, bicubic };
enum class GridPadding { zeros, border, reflection };

/// Options of `grid_sample`.
struct GridSampleOptions {
    GridSampleMode mode = GridSampleMode::bilinear;
    GridPadding padding_mode = GridPadding::zeros;
    /// Whether -1 and 1 are the centres of the outermost pixels, and not their outer edges.
    bool align_corners = false;
};

/// Reads `[N, C, H, W]` at the points (x, y) of a grid `[N, h, w, 2]`, which gives `[N, C, h, w]`; or likewise a volume
/// at points (x, y, z), though not in mode `bicubic`. The image spans [-1, 1], and a NaN in the grid counts as -1.
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});

/// `align_corners` should be as in `grid_sample`.
struct AffineGridOptions {
    bool align_corners = false;
};

/// The grid with which `grid_sample` gives a result of shape `size` under the maps `theta`, `[N, 2, 3]` or `[N, 3, 4]`.
Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options = {});

/// The intersection over the union of each of `[..., N, 4]` with each of `[..., M, 4]`, as `[..., N, M]` in f32 or f64.
Tensor box_iou(const Tensor& boxes1, const Tensor& boxes2);

/// The positions of those of `boxes`, `[N, 4]`, whose `box_iou` with no better one that is kept exceeds the threshold,
/// the best first. It runs on the host, and so waits for the device.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold);

/// Options of `roi_align`.
struct RoIAlignOptions {
    /// What takes a box's coordinates to the input's pixels.
    double spatial_scale = 1;
    /// The samples along each side of a bin. Unless positive, there is one for each pixel, which waits for the device.
    std::int64_t sampling_ratio = -1;
    /// Takes a pixel's centre to lie at a half, and not at a whole number.
    bool aligned = false;
};

/// Cuts each box out of `[N, C, H, W]`, and averages bilinear samples in each of `output_size` bins: `[K, C, h, w]`.
/// `boxes` is `[K, 5]`, each led by its image's number, or a `[L, 4]` for each image. They get no gradient.
Tensor roi_align(const Tensor& input, const Tensor& boxes, const Shape& output_size,
                 const RoIAlignOptions& options = {});
Tensor roi_align(const Tensor& input, const Tensors& boxes, const Shape& output_size,
                 const RoIAlignOptions& options = {});

/// So that `{boxes}` is a list for one image.
inline Tensor roi_align(const Tensor& input, std::initializer_list<Tensor> boxes, const Shape& output_size,
                        const RoIAlignOptions& options = {}) {
    return roi_align(input, Tensors(boxes), output_size, options);
}

}  // namespace tenon
#pragma GCC visibility pop
