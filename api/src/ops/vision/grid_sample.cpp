// Reading an image at a grid of points. A point reads a few pixels, its taps, which are the products of those that it
// has along each axis. Their weights are ordinary functions of the grid, so autograd finds its gradient.
#include <tenon/ops.hpp>
#include <tenon/pointwise.hpp>

#include "ops/along_axis.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"
#include "tensor/promotion.hpp"

namespace tenon {
namespace {

using namespace internal;

/// One pixel for each point, and what it counts for. A negative position is outside the image.
struct Tap {
    Tensor position;
    Tensor weight;
};

/// Brings a coordinate back into an axis of `size` pixels, unless the padding is zeros.
Tensor folded(const Tensor& x, double size, const GridSampleOptions& options) {
    if (options.padding_mode == GridPadding::zeros) return x;
    const double low = options.align_corners ? 0 : -0.5, span = options.align_corners ? size - 1 : size;
    if (options.padding_mode == GridPadding::border || span == 0) return hardtanh(x, 0, size - 1);
    const Tensor along = fmod(abs(x - low), 2 * span);
    return hardtanh(minimum(along, 2 * span - along) + low, 0, size - 1);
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

/// The taps along one axis, for coordinates in which it spans [-1, 1].
std::vector<Tap> taps_along(const Tensor& coordinates, std::int64_t pixels, const GridSampleOptions& options) {
    const auto size = static_cast<double>(pixels);
    const Tensor shifted = where(isnan(coordinates), 0, coordinates + 1);
    Tensor x = options.align_corners ? shifted * ((size - 1) / 2) : shifted * (size / 2) - 0.5;
    // Further out nothing changes, and an infinity would make the weights NaN.
    if (options.padding_mode != GridPadding::reflection) x = hardtanh(x, -3, size + 2);
    if (options.mode != GridSampleMode::bicubic) x = folded(x, size, options);
    if (options.mode == GridSampleMode::nearest) return {{position_of(x, size), x * 0 + 1}};

    const Tensor whole = floor(x.detach()), part = x - whole;
    if (options.mode == GridSampleMode::bilinear)
        return {{position_of(whole, size), 1 - part}, {position_of(whole + 1, size), part}};
    std::vector<Tap> taps;
    for (const int offset : {-1, 0, 1, 2}) {
        taps.push_back({position_of(folded(whole + offset, size, options), size),
                        cubic_weight(offset > 0 ? offset - part : part - offset, offset == 0 || offset == 1)});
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
            taps.push_back({Tensor(map_elements(DType::i64, {a.position, b.position, Array::immediate(size)}, join)[0]),
                            a.weight * b.weight});
        }
    }
    return taps;
}

/// The weighted sum of the pixels that `taps` name along `axis` of a 3-d tensor, whose last pixel stands for the
/// outside. Backward reads the pixels again, where autograd would keep a result's worth of them for each tap.
Tensor blend(const Tensor& pixels, const std::vector<Tap>& taps, std::int64_t axis) {
    Shape shape = pixels.shape();
    shape[axis] = taps[0].position.size(axis);
    std::vector<TensorRef> operands{pixels};
    for (const Tap& tap : taps) operands.emplace_back(tap.weight);
    for (const Tap& tap : taps) operands.emplace_back(tap.position);

    Tensor total;
    for (const Tap& tap : taps) {
        const Tensor values = take_along(pixels.detach(), tap.position.expand(shape), {axis, true});
        const Operand before = total.defined() ? Operand(total) : Operand(0);
        map_elements(pixels.dtype(), {values, tap.weight, before.tensor()},
                     [](Value value, Value weight, Value sum) { return sum + weight * value; }, {values});
        total = values;
    }
    const auto rule = [axis, count = taps.size()](const Saved& saved, const Tensor& grad) {
        Grads grads{saved.needs(0) ? zeros_like(saved[0]) : Tensor()};
        for (std::size_t tap = 1; tap <= count; ++tap) {
            const Tensor places = saved[count + tap].expand(grad.shape());
            if (saved.needs(0) && grad_enabled()) {
                grads[0] = add_along(grads[0], places, grad * saved[tap], {axis, true});
            } else if (saved.needs(0)) {
                write_along(grads[0], places, grad * saved[tap], {axis, true}, true);
            }
            grads.push_back(saved.needs(tap) ? sum(grad * take_along(saved[0], places, {axis, true}), 3 - axis, true)
                                             : Tensor());
        }
        return grads;
    };
    const List<TensorRef> all = operands;
    return record(total, {.name = "grid_sample", .inputs = all.part(0, 1 + taps.size()), .saved = all}, rule);
}

void check_operands(const Tensor& input, const Tensor& grid, GridSampleMode mode) {
    const std::int64_t rank = input.dim();
    if (rank < 4 || rank > 5 || grid.dim() != rank || grid.size(0) != input.size(0) || grid.size(-1) != rank - 2) {
        fail("input ", input.shape(), " and grid ", grid.shape(),
             " are neither [N, C, H, W] and [N, h, w, 2], nor [N, C, D, H, W] and [N, d, h, w, 3]");
    }
    if (input.shape().part(2, rank).numel() == 0) fail("input ", input.shape(), " has no pixels");
    if (rank == 5 && mode == GridSampleMode::bicubic) fail("bicubic takes no volume, but the input is ", input.shape());
    if (autocast_up(input.dtype()) != autocast_up(grid.dtype()))
        fail("the input is ", input.dtype(), " and the grid ", grid.dtype());
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
    require_floating("grid_sample", input);
    return named("grid_sample", [&] {
        check_operands(input, grid, options.mode);
        const std::int64_t rank = input.dim(), count = input.size(0), channels = input.size(1);
        const Shape sizes = grid.shape().part(1, rank - 1);
        // Many channels are read a pixel at a time, and few a plane at a time, so that inner loops are long.
        const std::int64_t axis = channels >= 16 ? 1 : 2;

        const Tensors coordinates = unbind(regrouped(widened(grid), {count, sizes.numel(), rank - 2}), 2);
        std::vector<Tap> taps;
        for (std::int64_t along = 2; along < rank; ++along) {
            const Tensor x = coordinates[rank - 1 - along].unsqueeze(3 - axis);
            const std::vector<Tap> own = taps_along(x, input.size(along), options);
            taps = taps.empty() ? own : crossed(taps, own, input.size(along));
        }

        const std::int64_t area = input.shape().part(2, rank).numel();
        const Tensor planes = regrouped(input, {count, channels, area}).transpose(2, axis);
        Shape padded = planes.shape();
        ++padded[axis];
        const Tensor pixels = zeros(padded, {.dtype = compute_type(input.dtype()), .device = input.device()});
        pixels.narrow(axis, 0, area).copy_(planes);

        Shape shape{count, channels};
        shape.append(sizes);
        return regrouped(blend(pixels, taps, axis).transpose(2, axis), shape).to(autocast_up(input.dtype()));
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
