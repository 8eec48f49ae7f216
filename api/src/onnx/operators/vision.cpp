// Warping images, and the operators of detectors.
#include "operators.hpp"

namespace tenon::onnx {
namespace {

Results sampled(const OnnxNode& node) {
    using enum GridSampleMode;
    constexpr GridSampleMode modes[] = {bilinear, bilinear, nearest, bicubic, bicubic};
    const Tensor x = node.input(0);
    return grid_sample(x, node.input(1).type_as(x),
                       {modes[choice(node, "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
                        static_cast<GridPadding>(choice(node, "padding_mode", {"zeros", "border", "reflection"})),
                        node.integer("align_corners", 0) != 0});
}

Results aligned_regions(const OnnxNode& node) {
    const Tensor x = node.input(0), boxes = cat({node.input(2).unsqueeze(1).type_as(x), node.input(1)}, 1);
    choice(node, "mode", {"avg"});
    const bool is_aligned = node.version() >= 16 &&
                            choice(node, "coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0;
    return roi_align(x, boxes, {node.integer("output_height", 1), node.integer("output_width", 1)},
                     {node.real("spatial_scale", 1), node.integer("sampling_ratio", 0), is_aligned});
}

/// From any two opposite corners, or a centre and a size.
Tensor corners_of(const OnnxNode& node, const Tensor& boxes) {
    const Tensor first = boxes.slice(2, 0, 2), second = boxes.slice(2, 2);
    if (node.integer("center_point_box", 0) != 0) return cat({first - second / 2, first + second / 2}, 2);
    return cat({minimum(first, second), maximum(first, second)}, 2);
}

Results suppressed(const OnnxNode& node) {
    const Tensor boxes = corners_of(node, node.input(0).detach()).cpu(), scores = node.input(1).detach().cpu();
    const Int most = std::max<Int>(node.integer_of(2, 0), 0);
    const double overlap = node.real_of(3, 0), least = node.real_of(4, -INFINITY);
    std::vector<Int> chosen;
    for (Int image = 0; image < scores.size(0); ++image) {
        for (Int kind = 0; kind < scores.size(1); ++kind) {
            const Tensor own = scores.select(0, image).select(0, kind), places = nonzero(own > least).select(1, 0);
            const Tensor kept = nms(boxes.select(0, image)[places], own[places], overlap).slice(0, 0, most);
            for (const Int box : places[kept].to_vector<Int>()) chosen.insert(chosen.end(), {image, kind, box});
        }
    }
    return tensor(chosen, {.device = node.device()}).reshape({std::ssize(chosen) / 3, 3});
}

constexpr Operator rows[] = {
    {"AffineGrid", 20,
     [](N n) -> Results { return affine_grid(n.input(0), n.integers_of(1), {n.integer("align_corners", 0) != 0}); }},
    {"GridSample", 16, sampled},
    {"NonMaxSuppression", 10, suppressed, {.settings = {0, 1, 3, 4}}},
    {"RoiAlign", 10, aligned_regions, {.settings = {1}}},
};

}  // namespace

const Family vision_operators = rows;

}  // namespace tenon::onnx
