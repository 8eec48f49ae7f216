// Rearrangements that are a few views and one copy.
#include <tenon/ops.hpp>

#include "ops/along_axis.hpp"
#include "tensor/axes.hpp"
#include "tensor/image_order.hpp"

namespace tenon {
namespace {

using internal::regrouped;
using internal::wrap_axis;

/// `tensor` with another shape, in memory that it does not share.
Tensor copied_as(const Tensor& tensor, const Shape& shape) {
    const Tensor result = regrouped(tensor, shape);
    return result.array().storage() == tensor.array().storage() ? result.clone() : result;
}

/// Splits the last three axes into the five of `parts`, puts those in `order`, and merges them into `sizes`.
Tensor shuffled(const Tensor& input, const Shape& parts, const Axes& order, const Shape& sizes) {
    const Shape batch = input.shape().part(0, input.dim() - 3);
    Shape split_shape = batch.numel(), shape = batch;
    split_shape.append(parts);
    shape.append(sizes);
    Axes axes{0};
    for (const std::int64_t axis : order) axes.push_back(axis + 1);
    return copied_as(regrouped(input, split_shape).permute(axes), shape);
}

void check_images(const char* name, const Tensor& input, std::int64_t factor) {
    if (input.dim() < 3) fail(name, ": the input must be [..., c, h, w], but is ", input.shape());
    if (factor < 1 || factor > INT32_MAX) fail(name, ": the factor is ", factor);
}

}  // namespace

Tensor movedim(const Tensor& input, const Axes& source, const Axes& destination) {
    if (source.size() != destination.size()) fail("movedim: ", source, " and ", destination, " differ in length");
    if (source.empty()) return input;
    const Axes moved = internal::wrap_axes("movedim", source, input.shape());
    internal::wrap_axes("movedim", destination, input.shape());
    if (input.dim() == 0) return input;
    Axes order = Axes::filled(input.dim(), -1);
    for (std::size_t at = 0; at < source.size(); ++at)
        order[wrap_axis("movedim", destination[at], input.shape())] = wrap_axis("movedim", source[at], input.shape());
    for (std::int64_t axis = 0; axis < input.dim(); ++axis) {
        if (std::ranges::count(moved, axis) == 0) *std::ranges::find(order, -1) = axis;
    }
    return input.permute(order);
}

Tensor roll(const Tensor& input, const Shape& shifts, const Axes& dims) {
    if (dims.empty() && shifts.size() == 1)
        return regrouped(roll(regrouped(input, input.numel()), shifts, 0), input.shape());
    if (shifts.size() != dims.size() || dims.empty()) fail("roll: there are shifts ", shifts, " for the axes ", dims);
    Tensor result = input;
    for (std::size_t at = 0; at < dims.size(); ++at) {
        const std::int64_t axis = wrap_axis("roll", dims[at], input.shape());
        if (input.numel() <= 1) continue;
        const std::int64_t size = input.size(axis), tail = (shifts[at] % size + size) % size;
        const Tensors parts = split(result, {size - tail, tail}, axis);
        result = cat({parts[1], parts[0]}, axis);
    }
    return input.numel() <= 1 ? input.clone() : result;
}

Tensor rot90(const Tensor& input, std::int64_t k, const Axes& dims) {
    if (dims.size() != 2 || internal::wrap_axes("rot90", dims, input.shape()).size() != 2)
        fail("rot90: ", dims, " are not two axes of ", input.shape());
    const std::int64_t quarters = (k % 4 + 4) % 4;
    if (quarters == 0) return input.clone();
    if (quarters == 2) return flip(input, dims);
    return flip(input, dims[quarters == 1 ? 1 : 0]).transpose(dims[0], dims[1]);
}

Tensor tile(const Tensor& input, const Shape& repeats) {
    Shape all = Shape::filled(std::max<std::int64_t>(input.dim() - std::ssize(repeats), 0), 1);
    all.append(repeats);
    return named("tile", [&] { return repeat(input, all); });
}

Tensor repeat_interleave(const Tensor& input, std::int64_t repeats, std::optional<std::int64_t> dim) {
    const std::int64_t axis = wrap_axis("repeat_interleave", dim.value_or(0), input.shape());
    if (!dim || input.dim() == 0) return repeat_interleave(regrouped(input, input.numel()), repeats, 0);
    if (repeats < 0) fail("repeat_interleave: repeats is ", repeats);
    const Tensor single = input.unsqueeze(axis + 1);
    Shape spread = single.shape(), shape = input.shape();
    spread[axis + 1] = repeats;
    const Tensor repeated = named("repeat_interleave", [&] { return single.expand(spread); });
    shape[axis] *= repeats;
    return copied_as(repeated, shape);
}

Tensor repeat_interleave(const Tensor& input, const Tensor& repeats, std::optional<std::int64_t> dim) {
    const std::int64_t axis = wrap_axis("repeat_interleave", dim.value_or(0), input.shape());
    if (!dim || input.dim() == 0) return repeat_interleave(regrouped(input, input.numel()), repeats, 0);
    return named("repeat_interleave", [&] {
        const std::int64_t size = input.size(axis);
        if (repeats.dim() > 1 || (repeats.numel() != 1 && repeats.numel() != size))
            fail("axis ", axis, " of ", input.shape(), " needs 1 or ", size, " counts, not ", repeats.shape());
        const Tensor counts = internal::as_index(repeats).reshape(repeats.numel()).expand(size).to(input.device());
        std::int64_t total = 0;
        for (const std::int64_t count : counts.to_vector<std::int64_t>()) {
            if (count < 0 || count >= INT64_MAX - total) fail("a count is ", count);
            total += count;
        }
        return index_select(input, axis, internal::bounds_passed(cumsum(counts, 0), total));
    });
}

Tensors meshgrid(const Tensors& vectors, GridIndexing indexing) {
    if (vectors.empty()) fail("meshgrid: there are no vectors");
    const bool swaps = indexing == GridIndexing::xy && vectors.size() > 1;
    Shape shape;
    for (const Tensor& vector : vectors) {
        if (vector.dim() > 1) fail("meshgrid: a tensor of shape ", vector.shape(), " is no vector");
        shape.push_back(vector.numel());
    }
    if (swaps) std::swap(shape[0], shape[1]);
    Tensors grids;
    for (std::int64_t at = 0; at < std::ssize(vectors); ++at) {
        const std::int64_t axis = swaps && at < 2 ? 1 - at : at;
        grids.push_back(
            regrouped(vectors[at], internal::along_axis(std::ssize(shape), axis, shape[axis])).expand(shape));
    }
    return grids;
}

Tensor diag(const Tensor& input, std::int64_t diagonal) {
    if (input.dim() != 1 && input.dim() != 2) fail("diag: the input must be 1-d or 2-d, but is ", input.shape());
    if (diagonal < -INT32_MAX || diagonal > INT32_MAX) fail("diag: the diagonal is ", diagonal);
    const std::int64_t row = std::max<std::int64_t>(-diagonal, 0), column = std::max<std::int64_t>(diagonal, 0);
    if (input.dim() == 2) {
        const Tensor corner = input.slice(0, row).slice(1, column);
        const std::int64_t count = std::min(corner.size(0), corner.size(1));
        const Tensor places = arange(count, {.device = input.device()}).unsqueeze(1);
        return regrouped(gather(corner, 1, places), count);
    }
    const std::int64_t side = input.numel() + row + column;
    const Tensor places = arange(input.numel(), {.device = input.device()}) * (side + 1) + (row * side + column);
    const Tensor blank =
        regrouped(zeros({}, {.dtype = input.dtype(), .device = input.device()}).expand({side, side}), side * side);
    return regrouped(scatter(blank, 0, places, input), {side, side});
}

Tensor pixel_shuffle(const Tensor& input, std::int64_t upscale_factor) {
    check_images("pixel_shuffle", input, upscale_factor);
    const std::int64_t factor = upscale_factor, height = input.size(-2), width = input.size(-1);
    const std::int64_t channels = input.size(-3) / (factor * factor);
    if (channels * factor * factor != input.size(-3))
        fail("pixel_shuffle: the channels of ", input.shape(), " are no multiple of ", factor * factor);
    return shuffled(input, {channels, factor, factor, height, width}, {0, 3, 1, 4, 2},
                    {channels, height * factor, width * factor});
}

Tensor pixel_unshuffle(const Tensor& input, std::int64_t downscale_factor) {
    check_images("pixel_unshuffle", input, downscale_factor);
    const std::int64_t factor = downscale_factor, channels = input.size(-3);
    const std::int64_t height = input.size(-2) / factor, width = input.size(-1) / factor;
    if (height * factor != input.size(-2) || width * factor != input.size(-1))
        fail("pixel_unshuffle: the sides of ", input.shape(), " are no multiples of ", factor);
    return shuffled(input, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3},
                    {channels * factor * factor, height, width});
}

}  // namespace tenon
