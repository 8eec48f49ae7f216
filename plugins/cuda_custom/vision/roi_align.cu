// `roi_align` and its gradient. A thread has `width` channels of one bin, and walks its samples. The limit is the
// cache's bandwidth, or backwards the atomics.
#include "arithmetic.cuh"
#include "nest.cuh"
#include "vision_parameters.hpp"

using Wide = WideOf<Element>;
using Channels = Pack<Wide, width>;

/// A bin along one axis of the image.
struct Side {
    Wide start;
    Wide length;
    Wide samples;
    Wide size;
    Index stride;

    Side(const Wide* box, int axis, Index bin, const RoiPooling& pooling)
        : size(Wide(pooling.sizes[axis])), stride(Index(pooling.image.pixel[axis])) {
        const auto edge = [&](int column) {
            return rounded_product(box[column * pooling.boxes.column], Wide(pooling.scale)) -
                   Wide(pooling.is_aligned ? 0.5 : 0);
        };
        const Wide whole = edge(3 + axis) - edge(1 + axis);
        length = (pooling.is_aligned ? whole : maximum(whole, Wide(1))) / Wide(pooling.bins[axis].value);
        start = edge(1 + axis) + rounded_product(Wide(bin), length);
        samples = pooling.ratio > 0 ? Wide(pooling.ratio) : maximum(ceil(length), Wide(0));
    }

    /// Calls `visit(offsets, weights)` with both pixels of each sample that is near enough to the image.
    template <class Visit>
    void for_each_pair(Visit visit) const {
#pragma unroll 1
        for (u32 sample = 0; sample < samples; ++sample) {
            const Wide x = start + (Wide(sample) + Wide(0.5)) * length / samples;
            if (!(x >= -1 && x <= size)) continue;
            const Wide place = min(max(x, Wide(0)), size - 1), low = floor(place), part = place - low;
            visit(Pack<Index, 2>{Index(low) * stride, Index(min(low + 1, size - 1)) * stride},
                  Pack<Wide, 2>{1 - part, part});
        }
    }
};

/// Calls `visit(offset, weight)` for each tap of this thread's bin, in which weights add up to 1 at most.
template <class Visit>
void for_each_tap(const Wide* box, Index channel, const Index (&bin)[2], const RoiPooling& pooling, ErrorRecord* errors,
                  Visit visit) {
    const i64 image = i64(box[0]);
    const Side across(box, 0, bin[0], pooling), down(box, 1, bin[1], pooling);
    const Wide samples = across.samples * down.samples;
    if (u64(image) >= u64(pooling.images)) return report(errors, Fault::index, image, pooling.images);
    if (!(samples < Wide(0x1p31))) return report(errors, Fault::index, i64(~0ULL >> 1), i64{1} << 31);
    if (samples == 0) return;
    const Index origin = Index(image) * Index(pooling.image.image) + channel * Index(pooling.image.channel);
    const Wide share = 1 / samples;
    down.for_each_pair([&](const auto& rows, const auto& row_weights) {
        across.for_each_pair([&](const auto& columns, const auto& weights) {
#pragma unroll
            for (int at = 0; at < 4; ++at)
                visit(origin + rows[at / 2] + columns[at % 2], row_weights[at / 2] * weights[at % 2] * share);
        });
    });
}

struct Seat {
    Index box = thread_position();
    Index channel;
    Index bin[2];
    Index offset;

    explicit Seat(const RoiPooling& pooling) : channel(take_remainder(box, pooling.packs) * width) {
        bin[0] = take_remainder(box, pooling.bins[0]);
        bin[1] = take_remainder(box, pooling.bins[1]);
        const ImageStrides& strides = pooling.pooled;
        offset =
            box * strides.image + channel * strides.channel + bin[0] * strides.pixel[0] + bin[1] * strides.pixel[1];
    }
};

template <class Target>
struct Buffers {
    ErrorRecord* errors;
    const Element* source;
    const Wide* boxes;
    Target* target;
};

KERNEL roi_align(CONSTANT Buffers<Element> buffers, CONSTANT RoiPooling pooling) {
    if (thread_position() >= pooling.count) return;
    const Seat seat(pooling);
    Channels sums{};
    for_each_tap(buffers.boxes + seat.box * pooling.boxes.row, seat.channel, seat.bin, pooling, buffers.errors,
                 [&](Index offset, Wide weight) {
                     const Channels pixel = load_as<Wide, width>(buffers.source + offset);
#pragma unroll
                     for (int lane = 0; lane < width; ++lane) sums[lane] += pixel[lane] * weight;
                 });
    store(buffers.target + seat.offset, make_pack<Element, width>([&](int lane) { return sums[lane]; }));
}

KERNEL roi_align_backward(CONSTANT Buffers<Wide> buffers, CONSTANT RoiPooling pooling) {
    if (thread_position() >= pooling.count) return;
    const Seat seat(pooling);
    const Wide grad = convert<Wide>(buffers.source[seat.offset]);
    for_each_tap(buffers.boxes + seat.box * pooling.boxes.row, seat.channel, seat.bin, pooling, buffers.errors,
                 [&](Index offset, Wide weight) { atomicAdd(buffers.target + offset, grad * weight); });
}
