// `grid_sample` and its gradients. A team finds a point's taps, `taps_along` each of the `axes`, and its members take
// turns with the channels. The limit is the latency of the pixels, or backwards the atomics.
#include "arithmetic.cuh"
#include "nest.cuh"
#include "vision_parameters.hpp"

using Wide = WideOf<Element>;

struct Buffers {
    const Element* x;
    const Element* grid;
    /// Backwards, its gradient.
    Element* y;
    /// Either may be null.
    Wide* x_grad;
    Wide* grid_grad;
};

constexpr int tap_count = taps_along * taps_along * (axes == 3 ? taps_along : 1);

/// A place in pixels, with its derivative by the grid's coordinate.
struct Position {
    Wide x;
    Wide slope;

    Position within(Wide low, Wide high) const { return {min(max(x, low), high), x > low && x < high ? slope : 0}; }
};

/// A point's taps along one axis. A pixel of -1 is outside.
class AxisTaps {
public:
    i32 pixels[taps_along];
    Wide weights[taps_along];
    Wide slopes[taps_along];

    void find(Wide coordinate, u64 size) {
        size_ = Wide(size);
        const Position position = taps_along == 4 ? position_of(coordinate) : padded(position_of(coordinate));
        const Wide whole = floor(position.x), part = position.x - whole;
#pragma unroll
        for (int at = 0; at < taps_along; ++at) {
            const Wide offset = taps_along == 4 ? at - 1 : at, distance = offset > 0 ? offset - part : part - offset;
            const Wide pixel = taps_along == 1   ? rint(position.x)
                               : taps_along == 2 ? whole + offset
                                                 : rint(padded({whole + offset, 0}).x);
            pixels[at] = pixel >= 0 && pixel < size_ ? i32(pixel) : -1;
            const Position weight = weight_at(distance, at == 1 || at == 2);
            weights[at] = taps_along == 2 && at == 1 ? part : weight.x;
            slopes[at] = weight.slope * (offset > 0 ? -position.slope : position.slope);
        }
    }

private:
    /// The pixel that a coordinate of -1 stands for.
    static constexpr Wide low = aligns_corners ? 0 : -0.5;

    /// The interpolation's kernel and its derivative. The cubic one is Keys', with a = -0.75.
    static Position weight_at(Wide d, bool is_near) {
        if (taps_along < 4) return taps_along == 1 ? Position{1, 0} : Position{1 - d, -1};
        if (is_near) return {(Wide(1.25) * d - Wide(2.25)) * d * d + 1, (Wide(3.75) * d - Wide(4.5)) * d};
        return {Wide(-0.75) * (d - 1) * (d - 2) * (d - 2), Wide(-0.75) * (d - 2) * (3 * d - 4)};
    }

    Wide span() const { return aligns_corners ? size_ - 1 : size_; }

    Position position_of(Wide coordinate) const {
        const Wide slope = span() / 2, scaled = rounded_product(coordinate + 1, slope);
        if (reflects ? !(fabs(scaled) < infinity()) : scaled != scaled) return {low, 0};
        const Position position{scaled + low, slope};
        return reflects ? position : position.within(-3, size_ + 2);
    }

    Position padded(Position position) const {
        if (pads_with_zeros) return position;
        if (reflects && span() > 0) {
            const Wide along = fmod(fabs(position.x - low), 2 * span());
            const bool rises = (position.x > low) == (along < span());
            position = {min(along, 2 * span() - along) + low, rises ? position.slope : -position.slope};
        }
        return position.within(0, size_ - 1);
    }

    Wide size_;
};

class Point {
public:
    /// Of the grid, the result, and the number of the image.
    Offsets<3> offsets;
    Index number;
    Index first_channel;

    Point(const Element* grid, const GridSampling& sampling, const Nest<3>& nest)
        : number(thread_position() >> sampling.team_bits),
          first_channel(threadIdx.x & ((1U << sampling.team_bits) - 1)) {
        offsets = nest.locate(number < sampling.points ? number : 0);
        if (number >= sampling.points) first_channel = sampling.channels;
#pragma unroll
        for (int axis = 0; axis < axes; ++axis)
            taps_[axis].find(convert<Wide>(grid[offsets.of[0] + axis * sampling.coordinate_stride]),
                             sampling.sizes[axis]);
    }

    bool has(int tap) const {
        i32 signs = 0;
#pragma unroll
        for (int axis = 0; axis < axes; ++axis) signs |= taps_[axis].pixels[choice(tap, axis)];
        return signs >= 0;
    }

    Index offset(int tap, Index channel, const ImageStrides& strides) const {
        Index offset = offsets.of[2] * Index(strides.image) + channel * Index(strides.channel);
#pragma unroll
        for (int axis = 0; axis < axes; ++axis)
            offset += taps_[axis].pixels[choice(tap, axis)] * Index(strides.pixel[axis]);
        return offset;
    }

    /// Or its derivative by the coordinate `by`.
    Wide weight(int tap, int by = -1) const {
        Wide weight = 1;
#pragma unroll
        for (int axis = 0; axis < axes; ++axis)
            weight *= (axis == by ? taps_[axis].slopes : taps_[axis].weights)[choice(tap, axis)];
        return weight;
    }

private:
    static int choice(int tap, int axis) {
        return tap / (axis == 0 ? 1 : axis == 1 ? taps_along : taps_along * taps_along) % taps_along;
    }

    AxisTaps taps_[axes];
};

KERNEL grid_sample(CONSTANT Buffers buffers, CONSTANT GridSampling sampling, CONSTANT Nest<3> nest) {
    const Point point(buffers.grid, sampling, nest);
#pragma unroll 1
    for (Index channel = point.first_channel; channel < sampling.channels; channel += 1U << sampling.team_bits) {
        Wide sum = 0;
#pragma unroll
        for (int tap = 0; tap < tap_count; ++tap) {
            const Wide pixel = point.has(tap) ? convert<Wide>(buffers.x[point.offset(tap, channel, sampling.x)]) : 0;
            sum += pixel * point.weight(tap);
        }
        buffers.y[point.offsets.of[1] + channel * Index(sampling.channel_stride)] = convert<Element>(sum);
    }
}

KERNEL grid_sample_backward(CONSTANT Buffers buffers, CONSTANT GridSampling sampling, CONSTANT Nest<3> nest) {
    const Point point(buffers.grid, sampling, nest);
    Wide totals[axes] = {};
#pragma unroll 1
    for (Index channel = point.first_channel; channel < sampling.channels; channel += 1U << sampling.team_bits) {
        const Wide grad = convert<Wide>(buffers.y[point.offsets.of[1] + channel * Index(sampling.channel_stride)]);
#pragma unroll
        for (int tap = 0; tap < tap_count && taps_along > 1 && buffers.grid_grad != nullptr; ++tap) {
            const Wide effect =
                point.has(tap) ? grad * convert<Wide>(buffers.x[point.offset(tap, channel, sampling.x)]) : 0;
#pragma unroll
            for (int axis = 0; axis < axes; ++axis) totals[axis] += effect * point.weight(tap, axis);
        }
#pragma unroll
        for (int tap = 0; tap < tap_count && buffers.x_grad != nullptr; ++tap) {
            if (point.has(tap))
                atomicAdd(buffers.x_grad + point.offset(tap, channel, sampling.x_grad), grad * point.weight(tap));
        }
    }
#pragma unroll
    for (int axis = 0; axis < axes && buffers.grid_grad != nullptr; ++axis) {
        for (u32 distance = 1; distance >> sampling.team_bits == 0; distance *= 2)
            totals[axis] += __shfl_xor_sync(~0U, totals[axis], distance);
        if (point.first_channel == 0) buffers.grid_grad[point.number * axes + axis] = totals[axis];
    }
}
