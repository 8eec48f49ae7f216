// Convolution and its kin, pooling, resizing and batch norm.
#include <tenon/ops/interpolate.hpp>

#include "../table.hpp"

namespace tenon::check {
namespace {

constexpr Fill finite{.specials = Specials::none};
constexpr Fill finite_image{.specials = Specials::none, .image = true};

/// The windows along each spatial axis, and an image that holds a whole number of them or a little more.
struct Windows {
    Shape size;
    Shape stride;
    Shape padding;
    Shape dilation;
    Shape image;
};

Windows draw_windows(Sampler& s, int rank, std::int64_t outputs, bool is_pool, bool may_dilate) {
    Windows windows;
    const bool is_usual = s.chance(0.4);
    const std::int64_t usual_size = is_pool ? s.between(2, 3) : s.pick({1, 3, 3});
    const std::int64_t usual_stride = is_pool ? 2 : s.pick({1, 1, 2});
    for (const std::int64_t count : s.sizes(rank, outputs)) {
        const std::int64_t size = is_usual ? usual_size : s.between(1, rank == 3 ? 3 : 4);
        const std::int64_t stride = is_usual ? usual_stride : s.between(1, rank == 3 ? 2 : 3);
        const std::int64_t dilation = !is_usual && may_dilate && s.chance(0.3) ? 2 : 1;
        const std::int64_t covered = (count - 1) * stride + (size - 1) * dilation + 1 + s.between(0, stride - 1);
        const std::int64_t padding = is_usual ? (size - 1) / 2 : s.between(0, is_pool ? size / 2 : size);
        // A dilated pooling window must not step over the whole image.
        windows.image.push_back(std::max(covered - 2 * padding, is_pool ? dilation : 1));
        windows.size.push_back(size);
        windows.stride.push_back(stride);
        windows.padding.push_back(padding);
        windows.dilation.push_back(dilation);
    }
    return windows;
}

std::int64_t draw_channels(Sampler& s) {
    if (s.size() == Sampler::Size::small) return s.between(1, 4);
    if (s.size() == Sampler::Size::medium) return s.pick({1, 3, 5, 8, 12, 16, 16, 17, 32});
    return s.pick({1, 3, 16, 24, 32, 33, 64, 72});
}

Shape image_shape(Sampler& s, std::int64_t batch, std::int64_t channels, const Shape& spatial) {
    const bool is_small = s.size() == Sampler::Size::small;
    Shape shape =
        is_small && s.chance(0.15) ? Shape(channels) : Shape(is_small && s.chance(0.08) ? 0 : batch, channels);
    shape.append(spatial);
    return shape;
}

template <Tensor (*Function)(const Tensor&, const Tensor&, const Tensor&, const ConvFuncOptions&)>
Outputs convolution(Arguments& a) {
    const Argument& named = a.raw("padding");
    const Padding padding = named.kind == Argument::Kind::text ? Padding(named.text.c_str()) : a.integers("padding", 0);
    return Function(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                    {a.integers("stride", 1), padding, a.integers("dilation", 1), a.integer("groups", 1)});
}

/// The sizes of a convolution's operands.
struct Filters {
    std::int64_t batch;
    std::int64_t groups;
    Shape weight;
    Windows windows;
};

/// 3 x 3 with a stride of 1, and channels that fill vectors, as Winograd's method needs.
Filters draw_plain_filters(Sampler& s) {
    const std::int64_t longest = s.by_size(3, 5, 11);
    const Shape padding{s.pick({0, 1, 1, 2}), s.pick({0, 1, 1})}, ones{1, 1};
    const Shape image{s.between(3, longest), s.between(3, longest)};
    return {
        s.between(1, 2), 1, {s.pick({32, 32, 64}), s.pick({32, 32, 48}), 3, 3}, {{3, 3}, ones, padding, ones, image}};
}

/// Enough channels and samples for the boxes in which a GPU's copy engine reads images.
Filters draw_wide_filters(Sampler& s, int rank) {
    const std::int64_t batch = s.pick({8, 24, 33});
    const std::int64_t inputs = s.pick({64, 64, 128});
    Filters filters{
        batch, 1, {s.pick({24, 64, 72}), inputs}, draw_windows(s, rank, 20'000 / (batch * inputs), false, true)};
    filters.weight.append(filters.windows.size);
    return filters;
}

Filters draw_filters(Sampler& s, int rank) {
    if (s.size() == Sampler::Size::large && rank < 3 && s.chance(0.4)) return draw_wide_filters(s, rank);
    if (rank == 2 && s.size() != Sampler::Size::small && s.chance(0.25)) return draw_plain_filters(s);
    const bool is_depthwise = s.chance(0.15);
    const std::int64_t groups = is_depthwise ? draw_channels(s) : s.chance(0.25) ? s.between(2, 3) : 1;
    const std::int64_t inputs = is_depthwise ? 1 : (draw_channels(s) + groups - 1) / groups;
    const std::int64_t outputs = groups * (is_depthwise ? s.between(1, 2) : (draw_channels(s) + groups - 1) / groups);
    const std::int64_t batch = s.between(1, s.by_size(2, 3, 5));
    const std::int64_t positions = s.by_size(40, 1000, 16'000) / (batch * std::max(groups * inputs, outputs)) / rank;
    Filters filters{batch, groups, {outputs, inputs}, draw_windows(s, rank, positions + 1, false, true)};
    filters.weight.append(filters.windows.size);
    return filters;
}

/// Few channels, many filters and large windows, as at the stem of a network.
Filters draw_stem(Sampler& s, int rank) {
    Filters filters{s.between(1, 3), 1, {s.pick({32, 64, 96}), s.between(1, 4)}};
    Windows& windows = filters.windows;
    for (const std::int64_t count : s.sizes(rank, s.size() == Sampler::Size::large ? 200 : 20)) {
        const std::int64_t size = s.between(1, 8);
        const std::int64_t stride = s.between(1, 2);
        const std::int64_t padding = s.between(0, (size - 1) / 2);
        windows.image.push_back((count - 1) * stride + size + s.between(0, stride - 1) - 2 * padding);
        windows.size.push_back(size);
        windows.stride.push_back(stride);
        windows.padding.push_back(padding);
        windows.dilation.push_back(1);
    }
    filters.weight.append(windows.size);
    return filters;
}

/// Libraries differ on whether padding is multiplied, and 0 * NaN is NaN. So only the image, which never meets the
/// padding in a product, may hold one.
template <int Rank>
void sample_convolution(Sampler& s) {
    const bool is_stem = Rank == 2 && size_of(s.floating()) == 2 && s.size() != Sampler::Size::small && s.chance(0.4);
    const auto [batch, groups, weight, windows] = is_stem ? draw_stem(s, Rank) : draw_filters(s, Rank);
    s.input("input", s.floating(), image_shape(s, batch, groups * weight[1], windows.image),
            {.specials = Specials::nan, .image = true});
    s.input("weight", s.floating(), weight, {.specials = Specials::none, .image = true});
    if (s.chance(0.6)) s.input("bias", s.floating(), weight[0], finite);
    s.set("stride", windows.stride);
    const bool is_same = windows.stride == Shape::filled(Rank, 1) && s.chance(0.3);
    s.set("padding", is_same ? Argument("same") : Argument(windows.padding));
    s.set("dilation", windows.dilation);
    s.set("groups", groups);
}

template <Tensor (*Function)(const Tensor&, const Tensor&, const Tensor&, const ConvTransposeFuncOptions&)>
Outputs transposed_convolution(Arguments& a) {
    return Function(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                    {a.integers("stride", 1), a.integers("padding", 0), a.integers("output_padding", 0),
                     a.integer("groups", 1), a.integers("dilation", 1)});
}

/// The input meets the padding in the weight's gradient, so nothing may be NaN.
template <int Rank>
void sample_transposed_convolution(Sampler& s) {
    const auto [batch, groups, weight, windows] = draw_filters(s, Rank);
    Shape pixels;
    Shape output_padding;
    for (int axis = 0; axis < Rank; ++axis) {
        const std::int64_t reach = (windows.size[axis] - 1) * windows.dilation[axis] + 1;
        const std::int64_t room = windows.image[axis] + 2 * windows.padding[axis] - reach;
        pixels.push_back(room / windows.stride[axis] + 1);
        output_padding.push_back(std::max(room % windows.stride[axis], s.between(0, windows.dilation[axis] - 1)));
    }
    s.input("input", s.floating(), image_shape(s, batch, weight[0], pixels), finite_image);
    s.input("weight", s.floating(), weight, finite_image);
    if (s.chance(0.6)) s.input("bias", s.floating(), groups * weight[1], finite);
    s.set("stride", windows.stride);
    s.set("padding", windows.padding);
    s.set("output_padding", output_padding);
    s.set("dilation", windows.dilation);
    s.set("groups", groups);
}

Outputs call_local_share(Arguments& a) {
    return local_share_conv2d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                              {a.integers("stride", 1), a.integers("padding", 0)});
}

void sample_local_share(Sampler& s) {
    const std::int64_t groups = s.chance(0.3) ? s.between(2, 3) : 1;
    const std::int64_t inputs = (draw_channels(s) + groups - 1) / groups;
    const std::int64_t outputs = (draw_channels(s) + groups - 1) / groups;
    const std::int64_t batch = s.between(1, 3);
    const Shape grid{s.between(1, 3), s.between(1, 3)};
    const Shape region =
        s.sizes(2, s.by_size(60, 1000, 8000) / (batch * groups * std::max(inputs, outputs) * grid.numel()) + 1);
    const Shape size{s.between(1, 3), s.between(1, 4)};
    const Shape stride{s.pick({1, 1, 2}), s.pick({1, 1, 2, 3})};
    Shape padding;
    Shape image;
    for (int axis = 0; axis < 2; ++axis) {
        const std::int64_t covered =
            (grid[axis] * region[axis] - 1) * stride[axis] + size[axis] + s.between(0, stride[axis] - 1);
        padding.push_back(s.between(0, std::min(size[axis], (covered - 1) / 2)));
        image.push_back(covered - 2 * padding[axis]);
    }
    Shape weight{grid[0], grid[1], inputs, size[0], size[1], outputs};
    if (groups > 1 || s.chance(0.2)) weight.insert(0, groups);
    s.input("input", s.floating(), image_shape(s, batch, groups * inputs, image),
            {.specials = Specials::nan, .image = true});
    s.input("weight", s.floating(), weight, finite);
    if (s.chance(0.5)) s.input("bias", s.floating(), groups * outputs, finite);
    s.set("stride", stride);
    s.set("padding", padding);
}

UnfoldOptions unfold_options(Arguments& a) {
    return {a.integers("dilation", 1), a.integers("padding", 0), a.integers("stride", 1)};
}

Outputs call_unfold(Arguments& a) {
    return unfold(a.input(), a.integers("kernel_size"), unfold_options(a));
}

Outputs call_fold(Arguments& a) {
    return fold(a.input(), a.integers("output_size"), a.integers("kernel_size"), unfold_options(a));
}

template <bool IsFold>
void sample_columns(Sampler& s) {
    const std::int64_t channels = draw_channels(s);
    const Windows windows = draw_windows(s, 2, s.by_size(12, 200, 200) / channels + 1, false, true);
    std::int64_t columns = 1;
    for (int axis = 0; axis < 2; ++axis) {
        const std::int64_t reach = (windows.size[axis] - 1) * windows.dilation[axis] + 1;
        columns *= (windows.image[axis] + 2 * windows.padding[axis] - reach) / windows.stride[axis] + 1;
    }
    const std::int64_t batch = s.between(1, 3);
    if (IsFold) {
        s.input("input", s.floating(), image_shape(s, batch, channels * windows.size.numel(), columns));
        s.set("output_size", windows.image);
    } else {
        s.input("input", s.floating(), image_shape(s, batch, channels, windows.image), {.image = true});
    }
    s.set("kernel_size", windows.size);
    s.set("stride", windows.stride);
    s.set("padding", windows.padding);
    s.set("dilation", windows.dilation);
}

template <auto Function>
Outputs max_pool(Arguments& a) {
    return Function(
        a.input(), a.integers("kernel_size"),
        {a.integers("stride", {}), a.integers("padding", 0), a.integers("dilation", 1), a.flag("ceil_mode")});
}

template <Tensor (*Function)(const Tensor&, const Axes&, const AvgPoolOptions&)>
Outputs avg_pool(Arguments& a) {
    return Function(a.input(), a.integers("kernel_size"),
                    {a.integers("stride", {}), a.integers("padding", 0), a.flag("ceil_mode"),
                     a.flag("count_include_pad", true), a.optional_integer("divisor_override")});
}

template <int Rank, bool IsMax>
void sample_pool(Sampler& s) {
    const std::int64_t channels = draw_channels(s);
    const std::int64_t batch = s.between(1, 3);
    const std::int64_t positions = s.by_size(30, 600, 14'000) / (batch * channels) / Rank;
    const Windows windows = draw_windows(s, Rank, positions + 1, true, IsMax);
    const DType dtype = IsMax && !s.is_smooth() && s.chance(0.1) ? s.integral() : s.floating();
    s.input("input", dtype, image_shape(s, batch, channels, windows.image), {.image = true});
    s.set("kernel_size", windows.size);
    if (windows.stride != windows.size) s.set("stride", windows.stride);
    s.set("padding", windows.padding);
    if (IsMax) s.set("dilation", windows.dilation);
    if (!IsMax) s.maybe("count_include_pad", false);
    if (!IsMax && Rank > 1 && s.chance(0.1)) s.set("divisor_override", s.between(1, 5));
    if (s.chance(0.3)) s.set("ceil_mode", true);
}

template <Tensor (*Function)(const Tensor&, const Axes&)>
Outputs adaptive_pool(Arguments& a) {
    return Function(a.input(), a.integers("output_size"));
}

/// A third of the samples pool everything, and a third have windows of one size.
template <int Rank>
void sample_adaptive_pool(Sampler& s) {
    const std::int64_t channels = draw_channels(s);
    const std::int64_t kind = s.between(0, 2);
    Shape image = s.sizes(Rank, s.by_size(40, 1500, 30'000) / channels + 1);
    Shape counts;
    for (std::int64_t& size : image) {
        counts.push_back(kind == 0 ? 1 : s.between(1, std::min<std::int64_t>(size + 2, 9)));
        if (kind == 1) size = std::max<std::int64_t>(size / counts.back(), 1) * counts.back();
    }
    s.input("input", s.floating(), image_shape(s, s.between(1, 3), channels, image), {.image = true});
    s.set("output_size", counts);
}

Outputs call_interpolate(Arguments& a) {
    InterpolateOptions options{
        .size = a.integers("size", {}),
        .mode = static_cast<InterpolationMode>(
            a.choice("mode", {"nearest", "linear", "bilinear", "trilinear", "bicubic", "area", "nearest-exact"})),
        .align_corners = a.flag("align_corners"),
        .recompute_scale_factor = a.flag("recompute_scale_factor"),
        .antialias = a.flag("antialias")};
    const Argument& factors = a.raw("scale_factor");
    if (factors.kind != Argument::Kind::list && a.has("scale_factor")) options.scale_factor = a.real("scale_factor");
    for (const Argument& each : factors.items) {
        if (each.kind != Argument::Kind::real && each.kind != Argument::Kind::integer)
            Arguments::reject("scale_factor", "a number or a list of them");
        options.scale_factor.values.push_back(each.kind == Argument::Kind::real ? each.real
                                                                                : static_cast<double>(each.integer));
    }
    return interpolate(a.input(), options);
}

void sample_interpolate(Sampler& s) {
    const int rank = s.pick({1, 2, 2, 2, 3});
    Shape shape{s.size() == Sampler::Size::small && s.chance(0.08) ? 0 : s.between(1, 3), draw_channels(s)};
    shape.append(s.sizes(rank, s.by_size(20, 400, 8000) / shape[1] + 1));
    s.input("input", s.floating(), shape, {.image = true});
    if (s.chance(0.5)) {
        Shape size;
        for (int axis = 0; axis < rank; ++axis) size.push_back(s.between(1, 2 * shape[axis + 2] + 2));
        s.set("size", size);
    } else {
        const bool may_shrink = !shape.part(2, shape.size()).contains(1);
        s.set("scale_factor", s.pick({2.0, 2.0, 3.0, 1.5, s.real(1, 2.5), may_shrink ? s.real(0.5, 1) : 1.0}));
    }
    if (s.chance(0.3)) return;
    if (s.chance(0.15)) return s.set("mode", s.pick({"area", "nearest-exact"}));
    s.set("mode", rank == 1 ? "linear" : rank == 2 ? s.pick({"bilinear", "bilinear", "bicubic"}) : "trilinear");
    if (rank == 2 && s.chance(0.2)) s.set("antialias", true);
    s.maybe("align_corners", true);
}

Outputs call_batch_norm(Arguments& a) {
    return batch_norm(a.input(), a.optional_tensor("running_mean"), a.optional_tensor("running_var"),
                      {.weight = a.optional_tensor("weight"),
                       .bias = a.optional_tensor("bias"),
                       .training = a.flag("training"),
                       .momentum = a.real("momentum", 0.1),
                       .eps = a.real("eps", 1e-5)});
}

/// A running variance turns an infinite mean into NaN and a two-pass one does not, so NaN is the only special value.
void sample_batch_norm(Sampler& s) {
    const DType dtype = s.floating();
    const DType vectors = s.chance(0.7) ? compute_type(dtype) : dtype;
    const std::int64_t channels = draw_channels(s);
    Shape shape =
        s.sizes(s.between(1, 4), s.between(s.by_size(3, 500, 30'000), s.by_size(40, 3000, 80'000)) / channels + 3);
    shape[0] = std::max<std::int64_t>(shape[0], 2);
    shape.insert(1, channels);
    const double mean = !s.is_smooth() && size_of(dtype) > 2 && s.chance(0.25) ? 300 : 0;
    s.input("input", dtype, shape, {.low = mean - 2, .high = mean + 3, .specials = Specials::nan, .image = true});
    const bool is_training = s.chance(0.8);
    if (!is_training || s.chance(0.7)) {
        s.set("running_mean", s.tensor(vectors, channels, {.specials = Specials::none, .writable = true}));
        s.set("running_var",
              s.tensor(vectors, channels, {.low = 0.3, .high = 3, .specials = Specials::none, .writable = true}));
    }
    if (s.chance(0.8)) s.input("weight", vectors, channels, finite);
    if (s.chance(0.8)) s.input("bias", vectors, channels, finite);
    s.set("training", is_training);
    s.maybe("momentum", s.real(0, 1));
    s.maybe("eps", s.pick({1e-3, 0.5}));
}

constexpr Row rows[] = {
    {"conv1d", convolution<conv1d>, sample_convolution<1>, heavy},
    {"conv2d", convolution<conv2d>, sample_convolution<2>, layer},
    {"conv3d", convolution<conv3d>, sample_convolution<3>, heavy},
    {"conv_transpose1d", transposed_convolution<conv_transpose1d>, sample_transposed_convolution<1>},
    {"conv_transpose2d", transposed_convolution<conv_transpose2d>, sample_transposed_convolution<2>, heavy},
    {"conv_transpose3d", transposed_convolution<conv_transpose3d>, sample_transposed_convolution<3>},
    {"local_share_conv2d", call_local_share, sample_local_share, heavy},
    {"unfold", call_unfold, sample_columns<false>},
    {"fold", call_fold, sample_columns<true>, heavy},
    {"max_pool1d", max_pool<max_pool1d>, sample_pool<1, true>},
    {"max_pool2d", max_pool<max_pool2d>, sample_pool<2, true>, layer},
    {"max_pool3d", max_pool<max_pool3d>, sample_pool<3, true>},
    {"max_pool1d_with_indices", max_pool<max_pool1d_with_indices>, sample_pool<1, true>},
    {"max_pool2d_with_indices", max_pool<max_pool2d_with_indices>, sample_pool<2, true>},
    {"max_pool3d_with_indices", max_pool<max_pool3d_with_indices>, sample_pool<3, true>},
    {"avg_pool1d", avg_pool<avg_pool1d>, sample_pool<1, false>},
    {"avg_pool2d", avg_pool<avg_pool2d>, sample_pool<2, false>, layer},
    {"avg_pool3d", avg_pool<avg_pool3d>, sample_pool<3, false>},
    {"adaptive_avg_pool1d", adaptive_pool<adaptive_avg_pool1d>, sample_adaptive_pool<1>},
    {"adaptive_avg_pool2d", adaptive_pool<adaptive_avg_pool2d>, sample_adaptive_pool<2>, heavy},
    {"adaptive_avg_pool3d", adaptive_pool<adaptive_avg_pool3d>, sample_adaptive_pool<3>},
    {"interpolate", call_interpolate, sample_interpolate, heavy},
    {"batch_norm", call_batch_norm, sample_batch_norm, layer},
};

}  // namespace

List<Row> image_rows() {
    return {rows, std::size(rows)};
}

}  // namespace tenon::check
