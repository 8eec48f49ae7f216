// Samples of `map_reduce`, and of the regions that models give rise to.
#include <tenon/core/backend.hpp>
#include <tenon/core/base_ops.hpp>
#include "testing/host_array.hpp"

#include <algorithm>
#include <numeric>

#include "region_sample.hpp"

namespace tenon::check {
namespace {

constexpr Fill finite{.specials = Specials::none, .image = true};

/// What layers put around a product or a norm, or a random program. `in` holds the value, a tensor of its shape, one
/// for each channel, and a number.
Values neighbour_formula(Sampler& s, List<Value> in, bool may_be_random) {
    switch (s.between(0, may_be_random ? 8 : 6)) {
        case 0:
        case 1: return {maximum(in[0], 0)};
        case 2: return {maximum(in[0] + in[1], 0)};
        case 3: return {where(in[1] <= 0, 0, in[0])};
        case 4: return {in[0] + in[1]};
        case 5: return {tanh(in[0] * in[3] + in[2]), in[0] > 0};
        case 6: return {where(expression::random(5, 7, DType::f32) < 0.25, 0, in[0] * in[3])};
        default: break;
    }
    ProgramGrower grower(s, in);
    for (std::int64_t left = s.between(1, 8); left > 0; --left) grower.grow();
    std::vector<DType> unused;
    return {grower.results(unused)[0] + in[0]};
}

/// Adds a map of `value`, and returns its first result. The others are kept.
std::int64_t add_map(Sampler& s, RegionSample& region, std::int64_t value, bool may_be_random) {
    const DType dtype = region[value].dtype();
    const Shape shape = region[value].shape();
    const auto program =
        expression::trace([&](List<Value> in) { return neighbour_formula(s, in, may_be_random); }, 4, dtype);
    Shape channels = Shape::filled(shape.size() - 1, 1);
    channels[0] = shape[1];
    Shape inputs;
    for (const std::int64_t argument : program.inputs) {
        inputs.push_back(argument == 0   ? value
                         : argument == 3 ? region.input(Array::immediate(s.real(0.5, 2)))
                                         : region.input(s.tensor(dtype, argument == 1 ? shape : channels, finite)));
    }
    const Shape results = region.step("map", inputs, program.attributes);
    region.keep(results.part(1, results.size()));
    return results[0];
}

/// Adds a map that gives `value` another dtype.
std::int64_t add_cast(RegionSample& region, std::int64_t value, DType dtype) {
    constexpr auto identity = [](Value x) { return x; };
    return region.step("map", value, expression::formula_of<decltype(identity), 1>.program(dtype).attributes)[0];
}

Shape image_shape(Sampler& s) {
    const std::int64_t channels =
        s.size() == Sampler::Size::small ? s.between(1, 8) : s.pick({1, 5, 8, 16, 24, 32, 33, 64});
    const std::int64_t batch = s.between(1, 4);
    const Shape plane = s.sizes(2, s.by_size(60, 1500, 30'000) / (batch * channels) + 1);
    return {batch, channels, plane[0] + 2, plane[1] + 2};
}

Attributes pool_attributes(Sampler& s) {
    const std::int64_t window = s.pick({2, 2, 3});
    const std::int64_t padding = window == 3 ? s.between(0, 1) : 0;
    return {{"window", Shape(window, window)},
            {"stride", Shape(2, 2)},
            {"padding", Shape(padding, padding)},
            {"dilation", Shape(1, 1)},
            {"ceil_mode", s.chance(0.15)}};
}

std::int64_t add_matmul(Sampler& s, RegionSample& region) {
    Shape sizes = s.sizes(3, s.between(1, s.by_size(200, 30'000, 300'000)));
    if (s.size() == Sampler::Size::large && s.chance(0.7))  // enough for tensor cores
        sizes = {s.between(100, 500), s.between(130, 200), s.between(40, 260)};
    if (s.chance(0.5)) {
        for (std::int64_t& size : sizes) size = (size + 7) / 8 * 8;
    }
    const auto matrix = [&](std::int64_t rows, std::int64_t columns, double transposed) {
        if (!s.chance(transposed)) return region.input(s.tensor(s.floating(), {rows, columns}));
        const Array stored = s.tensor(s.floating(), {columns, rows});
        return region.input(stored.view({rows, columns}, {stored.strides()[1], stored.strides()[0]}));
    };
    const std::int64_t a = matrix(sizes[0], sizes[1], 0.2);
    const std::int64_t b = matrix(sizes[1], sizes[2], 0.6);
    if (s.chance(0.4)) return region.step("matmul", {a, b})[0];
    return region.step("matmul_bias", {a, b, region.input(s.tensor(s.floating(), sizes[2]))})[0];
}

std::int64_t add_quantized_product(Sampler& s, RegionSample& region) {
    const std::int64_t groups = s.between(1, s.by_size(2, 8, 70)), columns = s.between(1, s.by_size(5, 40, 70));
    const Array codes = s.chance(0.5) ? s.tensor(DType::i8, {columns, 32 * groups}, {.low = -128, .high = 127})
                                      : s.tensor(DType::u8, {columns, 16 * groups}, {.low = 0, .high = 255});
    const Array scales =
        s.tensor(DType::bf16, {columns, groups}, {.low = -0.01, .high = 0.01, .specials = Specials::none});
    const Array x = s.tensor(s.floating(), {s.between(1, 8), 32 * groups}, finite);
    return region.step("quantized_linear", {region.input(x), region.input(codes), region.input(scales)})[0];
}

std::int64_t add_convolution(Sampler& s, RegionSample& region) {
    Shape image = image_shape(s);
    image[2] = std::min<std::int64_t>(image[2], 12);
    image[3] = std::min<std::int64_t>(image[3], 13);
    const std::int64_t window = s.pick({1, 3, 3});
    const std::int64_t filters = s.pick({3, 8, 16, 17});
    const bool is_forward = s.chance(0.75);
    const std::int64_t stride = is_forward ? s.pick({1, 1, 2}) : 1;
    const Attributes attributes{{"stride", Shape(stride, stride)},
                                {"padding", Shape(window / 2, window / 2)},
                                {"dilation", Shape(1, 1)},
                                {"groups", 1}};
    const std::int64_t weight = region.input(s.tensor(s.floating(), {filters, image[1], window, window}, finite));
    if (!is_forward) {
        const std::int64_t grad = region.input(s.tensor(s.floating(), {image[0], filters, image[2], image[3]}, finite));
        return region.step("convolution_backward_data", {grad, weight}, attributes.with({"shape", image}))[0];
    }
    const std::int64_t x = region.input(s.tensor(s.floating(), image, {.specials = Specials::nan, .image = true}));
    return region.step("convolution",
                       {x, weight, s.chance(0.5) ? region.input(s.tensor(s.floating(), filters, finite)) : -1},
                       attributes)[0];
}

std::int64_t channel_vector(Sampler& s, RegionSample& region, const Shape& image, const Fill& fill = finite) {
    return region.input(s.tensor(compute_type(s.floating()), image[1], fill));
}

/// As `image_shape`, but often with channels that fill words of bits.
Shape norm_shape(Sampler& s) {
    Shape image = image_shape(s);
    if (s.size() == Sampler::Size::small || s.chance(0.4)) return image;
    const std::int64_t channels = s.pick({32, 64, 96});
    image[2] = std::max<std::int64_t>(image[2] * image[1] / channels, 3);
    image[1] = channels;
    return image;
}

void add_norm(Sampler& s, RegionSample& region) {
    const Shape image = norm_shape(s);
    const bool tracks = s.chance(0.6);
    Shape inputs = region.input(s.tensor(s.floating(), image, finite));
    for (int at = 1; at <= 4; ++at) {
        inputs.push_back(at < 3   ? channel_vector(s, region, image)
                         : tracks ? channel_vector(s, region, image, {.low = 0.5, .high = 2, .writable = true})
                                  : -1);
    }
    const Shape normed = region.step("batch_norm", inputs, {{"eps", 1e-5}, {"momentum", 0.1}});
    for (int at = 3; tracks && at <= 4; ++at) region.keep_in_place(normed[at], inputs[at]);
    if (s.chance(0.8)) region.keep(normed.part(1, 3));
    if (s.chance(0.15)) region.keep(normed[0]);

    const std::int64_t activated = add_map(s, region, normed[0], true);
    const bool pools = s.chance(0.6);
    const Attributes window = pool_attributes(s);
    if (pools) region.keep(region.step("max_pool", activated, window));
    if (!pools || s.chance(0.7)) region.keep(activated);
    if (pools && s.chance(0.5)) region.keep(region.step("max_pool_winners", activated, window));
    if (image[1] % 32 != 0 || s.chance(0.2)) return;
    constexpr auto is_off = [](Value result) { return result <= 0; };
    const Attributes& test = expression::formula_of<decltype(is_off), 1>.program(s.floating()).attributes;
    region.keep(region.step("pack_bits", region.step("map", activated, test)));
}

/// Adds a relu's gradient, whose mask comes as bits.
std::int64_t add_masking(Sampler& s, RegionSample& region, std::int64_t grad) {
    const BackendScope reference("cpu_reference");
    const Array words = apply(*find_op("pack_bits"), {s.tensor(DType::boolean, region[grad].shape())})[0];
    const std::int64_t mask = region.step("unpack_bits", region.input(words))[0];
    constexpr auto masked = [](Value slope, Value is_off) { return where(is_off.as(DType::boolean), 0, slope); };
    return region.step("map", {grad, mask},
                       expression::formula_of<decltype(masked), 2>.program(s.floating()).attributes)[0];
}

/// Adds the gradient of a max pooling, in either form, and a map.
std::int64_t add_unpooling(Sampler& s, RegionSample& region, const Shape& image) {
    const BackendScope reference("cpu_reference");
    const Attributes attributes = pool_attributes(s);
    const Array x = s.tensor(s.floating(), image, finite);
    const Array y = apply(*find_op("max_pool"), {x}, attributes)[0];
    const std::int64_t incoming = region.input(s.tensor(s.floating(), y.shape(), finite));
    if (s.chance(0.4)) {
        const std::int64_t argmax = region.input(apply(*find_op("max_pool_winners"), {x}, attributes)[0]);
        return region.step("max_unpool", {incoming, argmax}, attributes.with({"shape", image}))[0];
    }
    const std::int64_t pooled = region.input(x);
    const std::int64_t grad = region.step("max_pool_backward", {incoming, pooled, region.input(y)}, attributes)[0];
    if (s.chance(0.4)) return add_map(s, region, grad, false);
    // As after a relu, whose gradient reads the very tensor that was pooled.
    constexpr auto through_relu = [](Value slope, Value result) { return where(result <= 0, 0, slope); };
    const Attributes& program = expression::formula_of<decltype(through_relu), 2>.program(s.floating()).attributes;
    return region.step("map", {grad, pooled}, program)[0];
}

void add_norm_backward(Sampler& s, RegionSample& region) {
    const Shape image = norm_shape(s);
    std::int64_t grad = s.chance(0.6) ? add_unpooling(s, region, image)
                                      : add_map(s, region, region.input(s.tensor(s.floating(), image, finite)), false);
    if (image[1] % 32 == 0 && s.chance(0.7)) grad = add_masking(s, region, grad);
    if (s.chance(0.3)) region.keep(grad);
    Shape inputs(grad, region.input(s.tensor(s.floating(), image, finite)));
    for (int at = 0; at < 3; ++at) inputs.push_back(channel_vector(s, region, image));
    const Shape grads = region.step("batch_norm_backward", inputs);
    region.keep(s.chance(0.85) ? grads : grads.part(1, 3));
}

/// Adds `value` to a new input, now and then in place, as a residual connection does.
std::int64_t add_residual(Sampler& s, RegionSample& region, std::int64_t value) {
    constexpr auto plus = [](Value a, Value b) { return a + b; };
    const std::int64_t stream = region.input(
        s.tensor(s.floating(), region[value].shape(), {.specials = Specials::none, .writable = true, .image = true}));
    const Attributes& program = expression::formula_of<decltype(plus), 2>.program(s.floating()).attributes;
    const std::int64_t total = region.step("map", {stream, value}, program)[0];
    if (s.chance(0.4)) region.keep_in_place(total, stream);
    return total;
}

/// A layer or group norm or its gradient, between the casts and residual connections of a network, or other maps.
void add_mapped_norm(Sampler& s, RegionSample& region) {
    const std::int64_t length = s.size() == Sampler::Size::small ? s.between(1, 12) : s.pick({33, 64, 200, 768, 1028});
    const std::int64_t rows = s.between(1, s.by_size(60, 4000, 100'000) / length + 1);
    const bool has_groups = s.chance(0.4);
    const std::int64_t groups = std::gcd(length, s.pick<std::int64_t>({1, 3, 8, 32}));
    const Shape shape = has_groups ? Shape{s.between(1, 3), length, rows / 6 + 1, 3} : Shape{rows, length};
    const auto with_groups = [&](const Attributes& others) {
        return has_groups ? others.with({"groups", groups}) : others;
    };
    const DType wide = compute_type(s.floating());
    const auto optional_vector = [&] { return s.chance(0.8) ? channel_vector(s, region, shape) : -1; };
    const bool is_centred = has_groups || s.chance(0.8);

    std::int64_t value = region.input(s.tensor(s.pick({s.floating(), DType::bf16}), shape, finite));
    if (region[value].dtype() != s.floating()) value = add_cast(region, value, s.floating());
    if (s.chance(0.6))
        region.keep(value = s.chance(0.6) ? add_residual(s, region, value) : add_map(s, region, value, false));
    const bool is_backward = s.chance(0.55);
    Shape results;
    if (is_backward) {
        const Shape statistics = has_groups ? Shape(shape[0], groups) : Shape(rows);
        const auto statistic = [&] { return region.input(s.tensor(wide, statistics, finite)); };
        const std::int64_t x = region.input(s.tensor(s.floating(), shape, finite));
        results = region.step(has_groups ? "group_norm_backward" : "layer_norm_backward",
                              {value, x, optional_vector(), is_centred ? statistic() : -1, statistic()},
                              with_groups({{"weight_grad", s.chance(0.8)}, {"bias_grad", s.chance(0.7)}}));
    } else {
        results = region.step(has_groups ? "group_norm" : "layer_norm", {value, optional_vector(), optional_vector()},
                              with_groups({{"eps", s.pick({1e-5, 0.1})}, {"centred", is_centred}}));
    }
    if (s.chance(0.85)) region.keep(results.part(1, 3));

    value = results[0];
    if (s.chance(0.6)) value = s.chance(0.6) ? add_residual(s, region, value) : add_map(s, region, value, false);
    if (s.chance(0.5)) region.keep(value);
    region.keep(value = add_cast(region, value, s.pick({s.floating(), DType::bf16, DType::f16})));
    if (is_backward && !has_groups && s.chance(0.6) && compute_type(region[value].dtype()) == wide)
        region.keep(region.step("reduce", value, {{"axes", Axes(0)}, {"kind", "sum"}}));
}

void add_loss(Sampler& s, RegionSample& region) {
    // Rows as long as a vocabulary wait in shared memory, as far as that goes.
    const bool has_long_rows = s.size() == Sampler::Size::large && s.chance(0.6);
    const Shape shape = has_long_rows ? Shape{s.between(1, 3), s.pick({1025, 8200, 30'000, 60'008})}
                                      : s.sizes(2, s.between(1, s.by_size(60, 3000, 60'000)));
    const bool widens = s.chance(0.5);
    const Attributes attributes{{"reduction", s.pick({"mean", "mean", "sum", "none"})},
                                {"ignore_index", s.pick({-100, 0})},
                                {"widens", widens}};
    const std::int64_t logits =
        region.input(s.tensor(s.floating(), shape, {.specials = Specials::none, .writable = true}));
    const std::int64_t target = region.input(s.positions(shape[0], shape[1]));
    const Shape saved = region.step("cross_entropy", {logits, target}, attributes);
    const DType loss = region[saved[0]].dtype();
    const Array grad = s.chance(0.7) ? s.tensor(loss, {}, finite).view(shape[0], 0) : s.tensor(loss, shape[0], finite);
    const std::int64_t gradient = region.step(
        "cross_entropy_backward", {logits, target, region.input(grad), saved[1], saved[2], saved[3]}, attributes)[0];
    s.chance(0.5) ? region.keep_in_place(gradient, logits) : region.keep(gradient);
    region.keep(s.chance(0.2) ? saved : saved.part(0, s.between(0, 4) > 0 ? 1 : 0));
}

}  // namespace

void sample_region(Sampler& s) {
    if (s.chance(0.8)) s.keep_tidy();
    RegionSample region(s);
    const std::int64_t kind = s.between(s.size() == Sampler::Size::small ? 0 : -5, 15);
    if (kind < 0) {
        add_network_stage(s, region);
    } else if (kind < 4) {
        const std::int64_t product =
            kind < 3 ? (s.chance(0.25) ? add_quantized_product : add_matmul)(s, region) : add_convolution(s, region);
        if (s.chance(0.25)) region.keep(product);
        const bool widens = size_of(s.floating()) == 2 && s.chance(0.4);
        const std::int64_t result = widens ? add_cast(region, product, DType::f32) : add_map(s, region, product, true);
        region.keep(result);
        if (kind < 3 && region[result].dtype() == s.floating() && s.chance(0.3))
            region.keep(region.step("reduce", result, {{"axes", Axes(0)}, {"kind", "sum"}}));
    } else {
        (kind < 6 ? add_norm : kind < 9 ? add_norm_backward : kind < 11 ? add_loss : add_mapped_norm)(s, region);
    }
    region.finish();
}

void sample_map_reduce(Sampler& s) {
    if (s.chance(0.4)) s.keep_tidy();
    const Shape shape =
        s.size() == Sampler::Size::large ? s.sizes(s.between(1, 3), s.between(20'000, 100'000)) : s.nonempty_shape(1);
    const std::int64_t surely = s.chance(0.4) ? static_cast<std::int64_t>(shape.size()) - 1 : s.axis(shape);
    Shape groups = shape;
    Axes axes;
    for (std::int64_t axis = 0; axis < shape.size(); ++axis) {
        if (axis != surely && s.chance(0.7)) continue;
        axes.push_back(axis);
        groups[axis] = 1;
    }

    std::vector<DType> dtypes;
    Shape reduced;
    const auto body = [&](List<Value> inputs) {
        ProgramGrower grower(s, inputs);
        Values totals;
        for (std::int64_t left = s.between(1, 3); left > 0; --left) {
            for (std::int64_t steps = s.between(0, 4); steps > 0; --steps) grower.grow();
            totals.push_back(grower.reduce());
        }
        Values results = s.chance(0.7) ? grower.results(dtypes) : Values();
        reduced.resize(results.size(), 0);
        for (std::size_t at = s.between(0, static_cast<std::int64_t>(totals.size()) - 1); at < totals.size(); ++at) {
            results.push_back(s.chance(0.5) ? totals[at] : tanh(totals[at] * 0.25) + totals[0]);
            dtypes.push_back(s.pick({s.floating(), compute_type(s.floating())}));
            reduced.push_back(1);
        }
        return results;
    };
    const expression::Program program = expression::trace(body, s.between(1, 4), s.floating());

    std::vector<Array> inputs;
    while (inputs.size() < program.inputs.size()) {
        const std::int64_t kind = inputs.empty() ? 6 : s.between(0, 6);
        inputs.push_back(kind == 0 ? Array::immediate(s.real(-2, 2))
                                   : s.tensor(s.mostly(s.floating()), kind == 1  ? groups
                                                                      : kind < 4 ? s.broadcastable(shape)
                                                                                 : shape));
    }
    std::vector<Array> outputs;
    for (std::size_t at = 0; at < dtypes.size(); ++at)
        outputs.push_back(destination(s, dtypes[at], reduced[at] != 0 ? groups : shape));
    set_call(s, inputs, outputs,
             program.attributes.with({"shape", shape}).with({"axes", axes}).with({"reduced", reduced}));
}

}  // namespace tenon::check
