// Warping images, and boxes.
#include "../table.hpp"

namespace tenon::check {
namespace {

Outputs call_grid_sample(Arguments& a) {
    return grid_sample(a.input(), a.tensor("grid"),
                       {static_cast<GridSampleMode>(a.choice("mode", {"bilinear", "nearest", "bicubic"})),
                        static_cast<GridPadding>(a.choice("padding_mode", {"zeros", "border", "reflection"})),
                        a.flag("align_corners")});
}

/// `[N, C]`, with few channels or with many.
Shape some_channels(Sampler& s) {
    return {s.between(1, 2), s.chance(0.3) ? s.between(16, 19) : s.between(1, 3)};
}

void sample_grid_sample(Sampler& s) {
    const std::int64_t axes = s.pick({2, 2, 3});
    Shape image = some_channels(s), grid{image[0]};
    image.append(s.sizes(axes, s.by_size(20, 200, 200)));
    grid.append(s.sizes(axes, s.by_size(6, 40, 40)));
    grid.push_back(axes);
    s.input("input", s.floating(), image, {.image = s.chance(0.5)});
    s.input("grid", s.floating(), grid, {.low = -1.7, .high = 1.7, .specials = Specials::none});
    s.maybe("mode", axes == 2 ? s.pick({"nearest", "bicubic"}) : "nearest");
    s.set("padding_mode", s.pick({"zeros", "border", "reflection"}));
    s.maybe("align_corners", true);
}

void sample_affine_grid(Sampler& s) {
    const std::int64_t axes = s.between(2, 3);
    Shape size = some_channels(s);
    size.append(s.sizes(axes, s.by_size(12, 300, 300)));
    s.input("theta", s.floating(), {size[0], axes, axes + 1});
    s.set("size", size);
    s.maybe("align_corners", true);
}

/// Boxes within [low, high]. With `images`, each is led by a number below that.
Array some_boxes(Sampler& s, DType dtype, std::int64_t count, double low, double high, std::int64_t images = 0) {
    const Array boxes = s.tensor(dtype, {count, images > 0 ? 5 : 4}, {.writable = true});
    const auto store = [&](std::int64_t box, std::int64_t column, double value) {
        store_element(dtype, boxes.own_address(), box * boxes.strides()[0] + column * boxes.strides()[1], value);
    };
    for (std::int64_t box = 0; box < count; ++box) {
        if (images > 0) store(box, 0, static_cast<double>(s.between(0, images - 1)));
        for (const std::int64_t column : {boxes.shape()[1] - 4, boxes.shape()[1] - 3}) {
            const double start = s.real(low, (low + high) / 2);
            store(box, column, start);
            store(box, column + 2, s.real(start + 1, high));
        }
    }
    return boxes;
}

void sample_box_iou(Sampler& s) {
    for (const char* name : {"boxes1", "boxes2"})
        s.input(name, some_boxes(s, s.mostly(s.floating()), s.between(0, s.by_size(4, 40, 40)), 0, 20));
}

void sample_nms(Sampler& s) {
    const std::int64_t count = s.between(0, s.by_size(9, 90, 90));
    s.set("boxes", some_boxes(s, s.floating(), count, 0, 20));
    s.set("scores", s.tensor(s.floating(), count));
    s.set("iou_threshold", s.real(0.1, 0.7));
}

Outputs call_roi_align(Arguments& a) {
    const RoIAlignOptions options{a.real("spatial_scale", 1), a.integer("sampling_ratio", -1), a.flag("aligned")};
    if (a.raw("boxes").kind == Argument::Kind::tensor)
        return roi_align(a.input(), a.tensor("boxes"), a.integers("output_size"), options);
    return roi_align(a.input(), a.tensors("boxes"), a.integers("output_size"), options);
}

void sample_roi_align(Sampler& s) {
    Shape image = some_channels(s);
    image.append(Shape(s.between(1, 9), s.between(4, 9)));
    s.input("input", s.floating(), image, {.specials = Specials::nan, .image = s.chance(0.5)});
    s.set("boxes", some_boxes(s, s.floating(), s.between(0, s.by_size(2, 5, 5)), -2, 10, image[0]));
    s.set("output_size", Shape(s.between(1, 3), s.between(1, 3)));
    s.maybe("spatial_scale", 0.5);
    s.maybe("sampling_ratio", s.between(1, 2));
    s.maybe("aligned", true);
}

constexpr Row rows[] = {
    {"grid_sample", call_grid_sample, sample_grid_sample},
    {"affine_grid",
     [](Arguments& a) -> Outputs {
         return affine_grid(a.tensor("theta"), a.integers("size"), {a.flag("align_corners")});
     },
     sample_affine_grid},
    {"box_iou", [](Arguments& a) -> Outputs { return box_iou(a.tensor("boxes1"), a.tensor("boxes2")); },
     sample_box_iou},
    {"nms", [](Arguments& a) -> Outputs { return nms(a.tensor("boxes"), a.tensor("scores"), a.real("iou_threshold")); },
     sample_nms},
    {"roi_align", call_roi_align, sample_roi_align, layer | checks_values},
};

}  // namespace

List<Row> vision_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
