// Samples of what inference runs: the layers that compile() packs, and attention over a cache.
#include <tenon/plugin/element.hpp>

#include <cmath>

#include "internal.hpp"

namespace tenon::check {
namespace {

constexpr Fill finite{.specials = Specials::none, .image = true};

struct LayerSample {
    Shape x;
    Shape weight;
    Attributes attributes;
};

LayerSample linear_layer(Sampler& s) {
    const std::int64_t rows = s.chance(0.3) ? 1 : s.between(1, s.by_size(8, 20, 300));
    const std::int64_t depth = s.between(1, rows > 20 ? 40 : s.by_size(9, 100, 1200));
    return {{rows, depth}, {s.between(1, s.by_size(20, 80, 150)), depth}, {}};
}

LayerSample convolution_layer(Sampler& s) {
    const std::int64_t channels = s.pick<std::int64_t>({1, 3, 8, s.by_size(2, 17, 70)});
    LayerSample layer{{s.between(1, 3), channels}, {s.between(1, s.by_size(20, 40, 70)), channels}};
    Shape stride, padding, dilation;
    const std::int64_t rank = s.pick({1, 2, 2, 2, 3});
    for (std::int64_t axis = 0; axis < rank; ++axis) {
        layer.weight.push_back(s.between(1, 3));
        stride.push_back(s.between(1, 2));
        padding.push_back(s.between(0, 3 - rank / 2));
        dilation.push_back(s.pick({1, 1, 2}));
        layer.x.push_back((layer.weight.back() - 1) * dilation.back() + s.between(1, s.by_size(6, 9, 12) / rank));
    }
    layer.attributes = {{"stride", stride}, {"padding", padding}, {"dilation", dilation}, {"groups", 1}};
    return layer;
}

/// The images that Winograd's method takes: the smaller in tiles of 2 x 2, and the larger in tiles of 4 x 4.
LayerSample winograd_layer(Sampler& s) {
    const bool is_small = s.chance(0.5);
    const std::int64_t channels = is_small ? 96 : s.pick({32, 48}), filters = is_small ? 80 : s.pick({32, 48, 80});
    const std::int64_t height = is_small ? s.between(7, 8) : s.between(14, 16), padding = s.between(0, 1);
    const std::int64_t width = (is_small ? s.between(7, 8) : s.between(14, s.by_size(16, 16, 70))) + 2 - 2 * padding;
    return {{1, channels, height, width},
            {filters, channels, 3, 3},
            {{"stride", Shape(1, 1)}, {"padding", Shape(1, padding)}, {"dilation", Shape(1, 1)}, {"groups", 1}}};
}

}  // namespace

/// Given no packed weight, the op makes one, so both kernels run.
void sample_packed_layer(Sampler& s) {
    const bool is_tiled = s.size() != Sampler::Size::small && s.chance(0.25);
    if (is_tiled || s.chance(0.8)) s.keep_tidy();
    const DType dtype = is_tiled || s.chance(0.85) ? DType::f32 : s.floating();
    const LayerSample layer = is_tiled ? winograd_layer(s) : s.chance(0.45) ? linear_layer(s) : convolution_layer(s);
    const Attributes attributes = layer.attributes.with({"relu", s.chance(0.5)}).with({"winograd", is_tiled});
    // Winograd's error follows the largest values of a tile, so they are kept alike.
    const Fill even{.low = -1, .high = 1, .specials = Specials::none, .image = true};
    std::vector<Array> inputs{
        s.tensor(dtype, layer.x, is_tiled ? even : Fill{.specials = Specials::nan, .image = true}),
        s.tensor(dtype, layer.weight, is_tiled ? even : Fill{.specials = Specials::none, .image = s.chance(0.7)})};
    const Shape result = find_op("packed_layer")->shape_rule({{inputs[0], inputs[1]}, attributes, {}})[0]->shape();
    inputs.push_back(s.chance(0.7) ? s.tensor(dtype, result[1], finite) : Array());
    inputs.push_back(s.chance(0.5) ? s.tensor(dtype, result, {.image = true}) : Array());
    set_call(s, inputs, {}, attributes);
}

/// One query or a few, with a mask that hides the unused end of the cache and some keys before it.
void sample_cached_attention(Sampler& s) {
    s.keep_tidy();
    const std::int64_t batch = s.between(1, 2), heads = s.between(1, 3), queries = s.pick({1, 1, 3, 4, 8});
    const DType type = s.pick({DType::f32, DType::f32, DType::bf16, DType::f16});
    const std::int64_t keys = s.between(1, s.by_size(9, 600, 600));
    std::vector<Array> inputs;
    const std::int64_t width = s.size() == Sampler::Size::small ? 16 : s.pick({32, 64}),
                       value_width = s.pick({16, 64, 80});
    for (const Shape& rows : {Shape(queries, width), Shape(keys, width), Shape(keys, value_width)})
        inputs.push_back(
            s.tensor(type, {batch, heads, rows[0], rows[1]}, {.low = -1, .high = 1, .specials = Specials::none}));
    const DType dtype = s.pick({DType::boolean, DType::f32});
    const Array mask = s.tensor(dtype, {batch, keys}, {.specials = Specials::none, .writable = true});
    const std::int64_t used = s.between(0, keys);
    for (std::int64_t at = 0; at < mask.numel(); ++at) {
        if (at % keys >= used) store_element(dtype, mask.own_address(), at, dtype == DType::f32 ? -INFINITY : 0);
    }
    inputs.push_back(s.chance(0.8) ? mask.view({batch, heads, queries, keys}, {keys, 0, 0, 1}) : Array());
    inputs.emplace_back();
    set_call(s, inputs, {}, {{"scale", s.real(0.05, 0.3)}, {"dropout", 0.0}, {"causal", s.chance(0.1)}});
}

}  // namespace tenon::check
