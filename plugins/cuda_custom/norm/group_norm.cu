// `group_norm`, tiled as group_sums.cuh says. Squares are summed about a value from the data, so a large mean costs no
// accuracy: within a thread about its own first element, and from there on, in f64, about the group's first.
#include "group_sums.cuh"

/// `weight` and `bias` may be null.
struct Buffers {
    const Wide* weight;
    const Wide* bias;
    Wide* mean;
    Wide* rstd;
    Sums* partials;
    MapBuffers maps;
};

inline Wide pivot_of(Wide value) {
    return fabs(value) < infinity() ? value : Wide(0);
}

inline f64 group_pivot(const MapBuffers& maps, Index sample, Index group, const GroupNorm& norm) {
    const Index channel = group * Index(norm.group_size.value);
    const Item item = item_at(maps, {sample * Index(norm.pixels), channel / width * width});
    const Channels values = item.INPUT;
    return pivot_of(values[channel % width]);
}

KERNEL sum_chunks(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const SampleSeat seat(lines, norm);
    const Item own_first = item_at(buffers.maps, {min(seat.begin + seat.member, seat.end - 1), seat.line});
    const Channels pivot = make_pack<Wide, width>([&](int lane) { return pivot_of(own_first.INPUT[lane]); });

    Channels sum{};
    Channels squares{};
    int count = 0;
    for_each_row(seat, lines, buffers.maps, [&](const Item& item, Place) {
        ++count;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            const Wide distance = item.INPUT[lane] - pivot[lane];
            sum[lane] += distance;
            squares[lane] += distance * distance;
        }
    });
    const auto sums = make_pack<Sums, width>([&](int lane) {
        const f64 shift =
            pivot[lane] - group_pivot(buffers.maps, seat.sample, (seat.line + lane) / norm.group_size, norm);
        return Sums{sum[lane] + count * shift, squares[lane] + shift * (2.0 * sum[lane] + count * shift)};
    });
    store_partials(sums, buffers.partials, seat, lines);
}

KERNEL sum_groups(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const Seat seat(lines);
    const f64 pivot = group_pivot(buffers.maps, seat.line / Index(norm.groups), seat.line % Index(norm.groups), norm);
    const Sums total = group_total(buffers.partials, nullptr, seat, lines, norm);
    if (!seat.leads()) return;

    const f64 count = f64(norm.pixels * norm.group_size.value);
    const f64 shift = total.first / count;
    f64 variance = total.second / count - shift * shift;
    if (variance < 0) variance = 0;
    buffers.mean[seat.line] = Wide(pivot + shift);
    buffers.rstd[seat.line] = Wide(rsqrt(variance + norm.eps));
}

KERNEL write_rows(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const SampleSeat seat(lines, norm);
    const Channels mean = seat.of_groups(buffers.mean, norm);
    const Channels rstd = seat.of_groups(buffers.rstd, norm);
    const Channels weight = seat.parameter(buffers.weight, 1);
    const Channels bias = seat.parameter(buffers.bias, 0);
    write_results(seat, lines, buffers.maps, [&](const Item& item, int lane) {
        return (item.INPUT[lane] - mean[lane]) * (rstd[lane] * weight[lane]) + bias[lane];
    });
}
