// The regions of convolutional networks in f32. They have kernels of their own, which random regions seldom reach.
#include <tenon/core/backend.hpp>

#include "region_sample.hpp"

namespace tenon::check {
namespace {

constexpr Fill finite{.specials = Specials::none, .image = true};

/// A norm and a relu, perhaps with a pooling whose windows tile the image.
struct Stage {
    explicit Stage(Sampler& s) : pools(s.chance(0.5)), has_bits(s.chance(0.6)), has_top(s.chance(0.3)) {
        const Shape window = pools ? Shape(s.between(1, 3), 2) : Shape(1, 1);
        const std::int64_t longest = s.by_size(2, 4, 9);
        image = {s.between(2, 3), has_bits ? s.pick({32, 64}) : s.pick({16, 48}), window[0] * s.between(1, longest),
                 window[1] * s.between(2, longest)};
        pooling = {
            {"window", window}, {"stride", window}, {"padding", {0, 0}}, {"dilation", {1, 1}}, {"ceil_mode", false}};
    }

    bool pools;
    bool has_bits;
    /// Whether the relu is cut off above, as relu6 is.
    bool has_top;
    Shape image;
    Attributes pooling;
};

std::int64_t f32_input(Sampler& s, RegionSample& region, const Shape& shape) {
    return region.input(s.tensor(DType::f32, shape, finite));
}

template <int arity, class Formula>
std::int64_t f32_map(RegionSample& region, const Shape& inputs, Formula /*formula*/) {
    return region.step("map", inputs, expression::formula_of<Formula, arity>.program(DType::f32).attributes)[0];
}

void add_stage(Sampler& s, RegionSample& region, const Stage& stage) {
    const Shape inputs{f32_input(s, region, stage.image), f32_input(s, region, stage.image[1]),
                       f32_input(s, region, stage.image[1]), -1, -1};
    const Shape normed = region.step("batch_norm", inputs, {{"eps", 1e-5}, {"momentum", 0.1}});
    if (s.chance(0.8)) region.keep(normed.part(1, 3));
    const std::int64_t y = stage.has_top
                               ? f32_map<1>(region, normed[0], [](Value x) { return minimum(maximum(x, 0), 0.5); })
                           : s.chance(0.5) ? f32_map<1>(region, normed[0], [](Value x) { return maximum(x, 0); })
                                           : f32_map<2>(region, {normed[0], f32_input(s, region, stage.image)},
                                                        [](Value x, Value skip) { return maximum(x + skip, 0); });
    if (!stage.pools || s.chance(0.3)) region.keep(y);
    if (stage.pools) region.keep(region.step("max_pool", y, stage.pooling));
    if (stage.pools && s.chance(0.8)) region.keep(region.step("max_pool_winners", y, stage.pooling));
    if (!stage.has_bits) return;
    region.keep(region.step("pack_bits", stage.has_top
                                             ? f32_map<1>(region, y, [](Value x) { return (x <= 0) | (x >= 0.5); })
                                             : f32_map<1>(region, y, [](Value x) { return x <= 0; })));
}

void add_stage_backward(Sampler& s, RegionSample& region, const Stage& stage) {
    const BackendScope reference("cpu_reference");
    const Array y = s.tensor(DType::f32, stage.image, finite);
    std::int64_t grad = -1;
    if (stage.pools) {
        const Array argmax = apply(*find_op("max_pool_winners"), {y}, stage.pooling)[0];
        grad = region.step("max_unpool", {f32_input(s, region, argmax.shape()), region.input(argmax)},
                           stage.pooling.with({"shape", stage.image}))[0];
    } else {
        grad = f32_input(s, region, stage.image);
    }
    if (stage.has_bits) {
        const Array words = apply(*find_op("pack_bits"), {s.tensor(DType::boolean, stage.image)})[0];
        grad = f32_map<2>(region, {grad, region.step("unpack_bits", region.input(words))[0]},
                          [](Value slope, Value is_off) { return where(is_off.as(DType::boolean), 0, slope); });
    } else if (stage.has_top) {
        grad = f32_map<2>(region, {grad, region.input(y)},
                          [](Value slope, Value x) { return where((x <= 0) | (x >= 0.5), 0, slope); });
    } else if (stage.pools) {
        grad =
            f32_map<2>(region, {grad, region.input(y)}, [](Value slope, Value x) { return where(x <= 0, 0, slope); });
    } else {
        grad = f32_map<3>(region, {grad, f32_input(s, region, stage.image), region.input(y)},
                          [](Value slope, Value other, Value x) { return where(x <= 0, 0, slope + other); });
    }
    if (s.chance(0.4)) region.keep(grad);
    Shape inputs(grad, f32_input(s, region, stage.image));
    for (int at = 0; at < 3; ++at) inputs.push_back(f32_input(s, region, stage.image[1]));
    region.keep(region.step("batch_norm_backward", inputs));
}

void add_shortcut(Sampler& s, RegionSample& region, const Stage& stage) {
    const Shape inputs{f32_input(s, region, stage.image),
                       f32_input(s, region, {s.between(1, 20), stage.image[1], 1, 1}), -1};
    const std::int64_t y = region.step(
        "convolution", inputs, {{"stride", {1, 1}}, {"padding", {0, 0}}, {"dilation", {1, 1}}, {"groups", 1}})[0];
    region.keep(f32_map<2>(region, {y, f32_input(s, region, Shape(region[y].shape()))},
                           [](Value x, Value skip) { return x + skip; }));
}

}  // namespace

void add_network_stage(Sampler& s, RegionSample& region) {
    s.keep_tidy();
    const Stage stage(s);
    s.pick({add_stage, add_stage, add_stage_backward, add_stage_backward, add_shortcut})(s, region, stage);
}

}  // namespace tenon::check
