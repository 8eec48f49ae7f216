// `grid_sample` and `roi_align` with their gradients, and `fold`.
#include <array>
#include <bit>

#include "elementwise/map.hpp"
#include "planning/planners.hpp"
#include "vision_parameters.hpp"

namespace tenon::cuda_custom {
namespace {

ImageStrides strides_of(const TensorInfo& image) {
    ImageStrides strides{static_cast<u64>(image.strides[0]), static_cast<u64>(image.strides[1]), {}};
    std::copy(image.strides.rbegin(), image.strides.rend() - 2, strides.pixel);
    return strides;
}

/// Beyond that, f32 cannot count the pixels of an axis.
bool has_countable_pixels(const TensorInfo& image) {
    return *std::max_element(image.shape.begin() + 2, image.shape.end()) <= 1 << 24;
}

}  // namespace

std::optional<Recipe> plan_grid_sample(const Problem& problem, const Gpu& gpu) {
    const bool is_backward = problem.has_input(2), adds = is_backward && problem.has_output(0);
    const TensorInfo x = problem.input(0), grid = problem.input(1),
                     y = is_backward ? problem.input(2) : problem.output(0);
    if (!has_countable_pixels(x) || (adds && problem.requires_determinism())) return std::nullopt;
    if (problem.has_output(1) && !problem.output(1).is_contiguous()) return std::nullopt;
    const int axes = x.rank() - 2;
    Dims y_strides = y.strides, images(x.rank(), 0);
    y_strides.erase(y_strides.begin() + 1);
    y_strides.push_back(0);
    images[0] = 1;
    const Loop points = Loop{grid.shape, {grid.strides, y_strides, images}}.without({axes + 1}).coalesced();

    // Threads share a point if its channels lie side by side, or if the points are too few.
    const i64 wanted = x.strides[1] == 1 ? 32 : std::clamp<i64>(gpu.threads() / points.count(), 1, 32);
    const u64 team = std::bit_floor(static_cast<u64>(std::min<i64>(wanted, x.shape[1])));
    GridSampling sampling{.points = static_cast<u64>(points.count()),
                          .channels = static_cast<u64>(x.shape[1]),
                          .team_bits = static_cast<u64>(std::countr_zero(team)),
                          .x = strides_of(x),
                          .x_grad = strides_of(adds ? problem.output(0) : x),
                          .coordinate_stride = static_cast<u64>(grid.strides.back()),
                          .channel_stride = static_cast<u64>(y.strides[1])};
    std::copy(x.shape.rbegin(), x.shape.rend() - 2, sampling.sizes);

    const Addressing addressing(needs_wide_index(problem), points.rank());
    const std::string_view mode = problem.text("mode"), padding = problem.text("padding");
    Source source = addressing.source("grid_sample.cu").type("Element", x.dtype).constant("axes", axes);
    source.constant("taps_along", mode == "nearest" ? 1 : mode == "bilinear" ? 2 : 4);
    source.flag("pads_with_zeros", padding == "zeros").flag("reflects", padding == "reflection");
    source.flag("aligns_corners", problem.integer("align_corners") != 0);
    Recipe recipe;
    if (adds) add_zeros(recipe, problem.output(0), operand(3));
    recipe.launch(source, std::string(problem.op()), blocks_for(points.count() * static_cast<i64>(team)),
                  {operand(0), operand(1), operand(2), adds ? operand(3) : Binding{}, output_or_null(problem, 1)},
                  sampling, addressing.nest(points));
    return recipe;
}

std::optional<Recipe> plan_roi_align(const Problem& problem, const Gpu&) {
    const bool is_backward = problem.op() != "roi_align";
    const TensorInfo from = problem.input(0), boxes = problem.input(1), to = problem.output(0);
    const TensorInfo &image = is_backward ? to : from, &pooled = is_backward ? from : to;
    if (!has_countable_pixels(image) || (is_backward && problem.requires_determinism())) return std::nullopt;
    const int width = is_backward ? 1 : channel_width(std::array{from, to}).value_or(1);
    const RoiPooling pooling{.count = static_cast<u64>(pooled.numel() / width),
                             .packs = make_divisor(pooled.shape[1] / width),
                             .bins = {make_divisor(pooled.shape[3]), make_divisor(pooled.shape[2])},
                             .images = image.shape[0],
                             .sizes = {static_cast<u64>(image.shape[3]), static_cast<u64>(image.shape[2])},
                             .image = strides_of(image),
                             .pooled = strides_of(pooled),
                             .boxes = {static_cast<u64>(boxes.strides[0]), static_cast<u64>(boxes.strides[1])},
                             .scale = problem.real("scale"),
                             .ratio = problem.integer("ratio"),
                             .is_aligned = problem.integer("aligned") != 0};
    Source source = Addressing(needs_wide_index(problem)).source("roi_align.cu");
    Recipe recipe;
    if (is_backward) add_zeros(recipe, to, operand(2));
    recipe.launch(source.type("Element", from.dtype).constant("width", width), std::string(problem.op()),
                  blocks_for(pooled.numel() / width), {error_record, operand(0), operand(1), operand(2)}, pooling);
    return recipe;
}

std::optional<Recipe> plan_fold(const Problem& problem, const Gpu&) {
    const TensorInfo columns = problem.input(0), image = problem.output(0);
    if (!image.is_contiguous()) return std::nullopt;
    Folding folding{.count = static_cast<u64>(image.numel()), .channels = make_divisor(image.shape[1])};
    std::ranges::copy(columns.strides, folding.columns.of);
    for (const int axis : {0, 1}) {
        const auto size = [&](const char* name) { return problem.integers(name).at(axis); };
        const i64 pixels = image.shape[axis + 2], padded = pixels + 2 * size("padding");
        if (std::max<i64>({padded, size("stride"), size("dilation")}) > 1 << 30) return std::nullopt;
        const i64 positions = (padded - size("dilation") * (size("window") - 1) - 1) / size("stride") + 1;
        folding.axes[1 - axis] = {make_divisor(pixels),
                                  make_divisor(positions),
                                  make_divisor(size("stride")),
                                  static_cast<i32>(size("window")),
                                  static_cast<i32>(size("padding")),
                                  static_cast<i32>(size("dilation"))};
    }
    Recipe recipe;
    recipe.launch(Addressing(needs_wide_index(problem)).source("fold.cu").type("Element", image.dtype), "fold",
                  blocks_for(image.numel()), first_operands(2), folding);
    return recipe;
}

}  // namespace tenon::cuda_custom
