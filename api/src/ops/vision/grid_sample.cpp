// Reading an image at a grid of points. A point reads a few pixels, its taps, which are the products of those that it
// has along each axis. The gradient is written in ordinary ops, and so also gives second derivatives.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include <cmath>

#include "ops/along_axis.hpp"
#include "ops/composite.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// In the order of the enums.
constexpr const char* mode_names[] = {"bilinear", "nearest", "bicubic"};
constexpr const char* padding_names[] = {"zeros", "border", "reflection"};

template <class Enum>
Enum chosen(const Attributes& attributes, const char* name, const char* const (&choices)[3]) {
    const auto* found = std::ranges::find(choices, attributes.text(name));
    if (found == std::end(choices)) fail("'", attributes.text(name), "' is no ", name);
    return static_cast<Enum>(found - choices);
}

GridSampleOptions options_in(const Attributes& attributes) {
    return {chosen<GridSampleMode>(attributes, "mode", mode_names),
            chosen<GridPadding>(attributes, "padding", padding_names), attributes.integer("align_corners") != 0};
}

/// One pixel for each point, and what it counts for. A negative position is outside the image.
struct Tap {
    Tensor position;
    Tensor weight;
    /// The weight's derivative by the point's coordinate along each axis, if those are wanted.
    Tensors slopes;
};

/// A place along one axis, in pixels, and its derivative by the grid's coordinate if that is wanted.
struct Place {
    Tensor x;
    Tensor slope;

    Place clamped(double low, double high) const {
        return {hardtanh(x, low, high), slope.defined() ? where((x > low) & (x < high), slope, 0) : slope};
    }

    /// Brought back into an axis of `size` pixels, unless the padding is zeros.
    Place folded(double size, const GridSampleOptions& options) const {
        if (options.padding_mode == GridPadding::zeros) return *this;
        const double low = options.align_corners ? 0 : -0.5, span = options.align_corners ? size - 1 : size;
        if (options.padding_mode == GridPadding::border || span == 0) return clamped(0, size - 1);
        const Tensor along = fmod(abs(x - low), 2 * span);
        const Place reflected{minimum(along, 2 * span - along) + low,
                              slope.defined() ? where((x > low) == (along < span), slope, -slope) : slope};
        return reflected.clamped(0, size - 1);
    }
};

/// For coordinates in which the axis spans [-1, 1].
Place place_of(const Tensor& coordinates, double size, const GridSampleOptions& options, bool has_slope) {
    const double scale = (options.align_corners ? size - 1 : size) / 2;
    const bool reflects = options.padding_mode == GridPadding::reflection;
    const Tensor shifted = coordinates + 1, scaled = shifted.detach() * scale;
    const Tensor is_lost = reflects ? !isfinite(scaled) : isnan(scaled);
    const Place place{where(is_lost, 0, shifted) * scale - (options.align_corners ? 0 : 0.5),
                      has_slope ? where(is_lost, 0, full_like(scaled, scale)) : Tensor()};
    // Further out nothing changes, and an infinity would make the weights NaN.
    return reflects ? place : place.clamped(-3, size + 2);
}

/// The pixel that is nearest to a coordinate.
Tensor position_of(const Tensor& place, double size) {
    return Tensor(map_elements(place.dtype(), {place, Array::immediate(size)}, [](Value given, Value count) {
        const Value x = round(given);
        return where((x >= 0) & (x < count), x, -1).as(DType::i64);
    })[0]);
}

/// Keys' cubic with a = -0.75, for a distance of at most 1, and for one from 1 to 2.
Tensor cubic_weight(const Tensor& d, bool is_near) {
    return is_near ? (1.25 * d - 2.25) * d * d + 1 : -0.75 * (d - 1) * (d - 2) * (d - 2);
}

Tensor cubic_slope(const Tensor& d, bool is_near) {
    return is_near ? (3.75 * d - 4.5) * d : -0.75 * (d - 2) * (3 * d - 4);
}

std::vector<Tap> taps_along(const Tensor& coordinates, std::int64_t pixels, const GridSampleOptions& options,
                            bool has_slopes) {
    const auto size = static_cast<double>(pixels);
    Place place = place_of(coordinates, size, options, has_slopes);
    if (options.mode != GridSampleMode::bicubic) place = place.folded(size, options);
    if (options.mode == GridSampleMode::nearest) return {{position_of(place.x, size), ones_like(place.x), {}}};

    const Tensor whole = floor(place.x.detach()), part = place.x - whole;
    if (options.mode == GridSampleMode::bilinear) {
        return {{position_of(whole, size), 1 - part, has_slopes ? Tensors{-place.slope} : Tensors()},
                {position_of(whole + 1, size), part, has_slopes ? Tensors{place.slope} : Tensors()}};
    }
    std::vector<Tap> taps;
    for (const int offset : {-1, 0, 1, 2}) {
        const Tensor distance = offset > 0 ? offset - part : part - offset;
        const bool is_near = offset == 0 || offset == 1;
        taps.push_back({position_of(Place{whole + offset, {}}.folded(size, options).x, size),
                        cubic_weight(distance, is_near),
                        {}});
        if (has_slopes)
            taps.back().slopes = {cubic_slope(distance, is_near) * (offset > 0 ? -place.slope : place.slope)};
    }
    return taps;
}

/// The taps in an image whose axes are those of `outer` followed by one of `size` pixels.
std::vector<Tap> crossed(const std::vector<Tap>& outer, const std::vector<Tap>& inner, std::int64_t size) {
    const auto join = [](Value row, Value column, Value width) {
        return where(minimum(row, column) < 0, -1, row * width + column);
    };
    std::vector<Tap> taps;
    for (const Tap& a : outer) {
        for (const Tap& b : inner) {
            const Arrays position = map_elements(DType::i64, {a.position, b.position, Array::immediate(size)}, join);
            taps.push_back({Tensor(position[0]), a.weight * b.weight, {}});
            for (const Tensor& slope : b.slopes) taps.back().slopes.push_back(a.weight * slope);
            for (const Tensor& slope : a.slopes) taps.back().slopes.push_back(slope * b.weight);
        }
    }
    return taps;
}

/// The taps of a grid. Images are taken as 3-d tensors, with all their pixels along `axis`.
struct Sampling {
    Sampling(const Shape& image, const Tensor& grid, const GridSampleOptions& options, bool has_slopes)
        // Many channels are read a pixel at a time, and few a plane at a time, so that inner loops are long.
        : axis(image[1] >= 16 ? 1 : 2) {
        const std::int64_t rank = grid.dim(), points = grid.shape().part(1, rank - 1).numel();
        const Tensors coordinates = unbind(regrouped(widened(grid), {image[0], points, rank - 2}), 2);
        for (std::int64_t along = 2; along < rank; ++along) {
            const Tensor x = coordinates[rank - 1 - along].unsqueeze(3 - axis);
            const std::vector<Tap> own = taps_along(x, image[along], options, has_slopes);
            taps = taps.empty() ? own : crossed(taps, own, image[along]);
        }
        shape = {image[0], image[1], image[1]};
        shape[axis] = points;
    }

    Tensor flat(const Tensor& image) const {
        const std::int64_t area = image.shape().part(2, image.dim()).numel();
        return regrouped(widened(image), {image.size(0), image.size(1), area}).transpose(2, axis);
    }

    Tensor shaped(const Tensor& flat, const Shape& image) const { return regrouped(flat.transpose(2, axis), image); }

    /// With one more pixel, which stands for the outside.
    Tensor padded(const Tensor& image) const { return pad(flat(image), axis == 1 ? Shape(0, 0, 0, 1) : Shape(0, 1)); }

    Tensor read(const Tensor& pixels, const Tap& tap) const {
        return take_along(pixels, tap.position.expand(shape), {axis, true});
    }

    std::int64_t axis;
    /// That of the flat result.
    Shape shape;
    std::vector<Tap> taps;
};

Tensor image_gradient(const Sampling& sampling, const Tensor& grad, const Shape& image) {
    const IndexedAxis along{sampling.axis, true};
    Shape padded = sampling.shape;
    padded[along.axis] = image.part(2, image.size()).numel() + 1;
    Tensor total = zeros(padded, {.dtype = grad.dtype(), .device = grad.device()});
    for (const Tap& tap : sampling.taps) {
        const Tensor places = tap.position.expand(grad.shape()), terms = grad * tap.weight;
        if (needs_recording({total, terms})) {
            total = add_along(total, places, terms, along);
        } else {
            write_along(total, places, terms, along, true);
        }
    }
    return sampling.shaped(total.slice(along.axis, 0, -1), image);
}

Tensor grid_gradient(const Sampling& sampling, const Tensor& grad, const Tensor& image, const Shape& grid) {
    const Tensor pixels = sampling.padded(image);
    Tensors totals(grid.back());
    for (const Tap& tap : sampling.taps) {
        const Tensor effect =
            where(tap.position < 0, 0, sum(grad * sampling.read(pixels, tap), 3 - sampling.axis, true));
        for (std::size_t at = 0; at < totals.size(); ++at)
            totals[at] = totals[at].defined() ? totals[at] + effect * tap.slopes[at] : effect * tap.slopes[at];
    }
    return regrouped(stack(totals, -1), grid);
}

/// Those of the image and the grid, as far as they are `wanted`.
Grads gradients(const Tensor& incoming, const Tensor& image, const Tensor& grid, const Attributes& attributes) {
    const GridSampleOptions options = options_in(attributes);
    const Shape& wanted = attributes.integers("wanted");
    const bool has_slopes = wanted[1] != 0 && options.mode != GridSampleMode::nearest;
    const Sampling sampling(image.shape(), grid, options, has_slopes);
    const Tensor grad = sampling.flat(incoming);
    return {wanted[0] != 0 ? image_gradient(sampling, grad, image.shape()) : Tensor(),
            has_slopes       ? grid_gradient(sampling, grad, image, grid.shape())
            : wanted[1] != 0 ? zeros_like(grid)
                             : Tensor()};
}

/// The image's channels are innermost in the result if they are in the image.
LayoutPtr like_image(const Layout& image, DType dtype, const Shape& shape) {
    const bool has_channels_last = image.shape()[1] > 1 && image.strides()[1] == 1;
    return has_channels_last ? Layout::channels_last(dtype, shape) : Layout::contiguous(dtype, shape);
}

Layouts sample_layouts(const Signature& signature) {
    const Layout &image = floating_input(signature), &grid = signature.input(1);
    const std::int64_t rank = image.rank();
    if (rank < 4 || rank > 5 || grid.rank() != rank || grid.shape()[0] != image.shape()[0] ||
        grid.shape().back() != rank - 2) {
        fail("input ", image.shape(), " and grid ", grid.shape(),
             " are neither [N, C, H, W] and [N, h, w, 2], nor [N, C, D, H, W] and [N, d, h, w, 3]");
    }
    if (image.shape().part(2, rank).numel() == 0) fail("input ", image.shape(), " has no pixels");
    if (options_in(signature.attributes).mode == GridSampleMode::bicubic && rank == 5)
        fail("bicubic takes no volume, but the input is ", image.shape());
    if (image.dtype() != grid.dtype()) fail("the input is ", image.dtype(), " and the grid ", grid.dtype());
    Shape shape = image.shape().part(0, 2);
    shape.append(grid.shape().part(1, rank - 1));
    return {like_image(image, image.dtype(), shape)};
}

void decompose_sample(const Call& call) {
    const Sampling sampling(call.inputs[0]->shape(), input(call, 1), options_in(call.attributes), false);
    const Tensor pixels = sampling.padded(input(call, 0));
    Tensor total;
    for (const Tap& tap : sampling.taps) {
        const Tensor values = sampling.read(pixels, tap);
        const Operand before = total.defined() ? Operand(total) : Operand(0);
        map_elements(pixels.dtype(), {values, tap.weight, before.tensor()},
                     [](Value value, Value weight, Value sum) { return sum + weight * value; }, {values});
        total = values;
    }
    output(call, 0).copy_(sampling.shaped(total, call.outputs[0]->shape()));
}

Layouts backward_layouts(const Signature& signature) {
    const Layout &image = signature.input(0), &grid = signature.input(1);
    expect_input(signature, 2, "gradient", image.dtype(), sample_layouts(signature)[0]->shape());
    const Shape& wanted = signature.attributes.integers("wanted");
    if (wanted.size() != 2) fail("'wanted' needs a flag for each of two gradients, but is ", wanted);
    const DType wide = compute_type(image.dtype());
    return {wanted[0] != 0 ? like_image(image, wide, image.shape()) : nullptr,
            wanted[1] != 0 ? Layout::contiguous(wide, grid.shape()) : nullptr};
}

void decompose_backward(const Call& call) {
    const Grads grads = gradients(input(call, 2), input(call, 0), input(call, 1), call.attributes);
    for (std::size_t at = 0; at < grads.size(); ++at) {
        if (grads[at].defined()) output(call, at).copy_(grads[at]);
    }
}

const Op& sample_op = define_op({.name = "grid_sample", .shape_rule = sample_layouts, .decompose = decompose_sample});
const Op& backward_op =
    define_op({.name = "grid_sample_backward", .shape_rule = backward_layouts, .decompose = decompose_backward});

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
    require_floating("grid_sample", input);
    const Tensor image = autocast_up(input), points = autocast_up(grid);
    const Attributes attributes{{"mode", mode_names[static_cast<int>(options.mode)]},
                                {"padding", padding_names[static_cast<int>(options.padding_mode)]},
                                {"align_corners", options.align_corners}};
    return record(
        run(sample_op, {image, points}, attributes),
        {.name = "grid_sample", .inputs = {image, points}, .saved = {image, points}},
        [attributes](const Saved& saved, const Tensor& grad) {
            const Attributes all = attributes.with({"wanted", Shape(int{saved.needs(0)}, int{saved.needs(1)})});
            if (grad_enabled()) return gradients(grad, saved[0], saved[1], all);
            const Arrays grads = apply(backward_op, {saved[0], saved[1], grad}, all);
            return Grads{saved.needs(0) ? Tensor(grads[0]) : Tensor(), saved.needs(1) ? Tensor(grads[1]) : Tensor()};
        });
}

Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options) {
    require_floating("affine_grid", theta, "theta");
    const std::int64_t axes = std::ssize(size) - 2;
    if (axes < 2 || axes > 3 || theta.shape() != Shape(size[0], axes, axes + 1) || std::ranges::min(size) < 1) {
        fail("affine_grid: theta ", theta.shape(), " and size ", size,
             " are neither [N, 2, 3] and [N, C, H, W], nor [N, 3, 4] and [N, C, D, H, W], with positive sizes");
    }
    Shape spread = Shape::filled(size.size(), 1);
    spread[0] = size[0];
    spread[-1] = axes;
    const Tensors columns = unbind(widened(theta), 2);
    Tensor grid = columns[axes].reshape(spread);
    for (std::int64_t axis = 1; axis <= axes; ++axis) {
        const std::int64_t pixels = size[axis + 1];
        const double end = options.align_corners && pixels > 1 ? 1 : 1 - 1 / static_cast<double>(pixels);
        const Tensor places = linspace(-end, end, pixels, {.dtype = grid.dtype(), .device = grid.device()});
        grid = grid + places.reshape(along_axis(axes + 2, axis, pixels)) * columns[axes - axis].reshape(spread);
    }
    return grid.to(theta.dtype());
}

}  // namespace tenon
