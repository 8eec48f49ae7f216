// `group_norm`, tiled as group_sums.cuh says. Squares are summed about a value from the data, so a large mean costs no
// accuracy: within a thread about its own first element, and from there on, in f64, about the group's first.
#include "group_sums.cuh"

/// `weight` and `bias` may be null.
struct Buffers {
    const Element* x;
    const Wide* weight;
    const Wide* bias;
    Element* y;
    Wide* mean;
    Wide* rstd;
    Sums* partials;
};

inline Wide pivot_of(Element element) {
    const Wide value = convert<Wide>(element);
    return fabs(value) < infinity() ? value : Wide(0);
}

inline f64 group_pivot(const Element* x, Index sample, Index group, const GroupNorm& norm) {
    return pivot_of(x[sample * norm.pixels * norm.channels + group * norm.group_size.value]);
}

KERNEL sum_chunks(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const SampleSeat seat(lines, norm);
    const Index first_row = min(seat.begin + seat.member, seat.end - 1);
    const Pack<Element, width> own_first = load<width>(buffers.x + first_row * Index(lines.count) + seat.line);
    const Channels pivot = make_pack<Wide, width>([&](int lane) { return pivot_of(own_first[lane]); });

    Channels sum{};
    Channels squares{};
    int count = 0;
    for_each_row(seat, lines, buffers.x, buffers.x, [&](Index, const auto& x, const auto&) {
        ++count;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            const Wide distance = convert<Wide>(x[lane]) - pivot[lane];
            sum[lane] += distance;
            squares[lane] += distance * distance;
        }
    });
    const auto sums = make_pack<Sums, width>([&](int lane) {
        const f64 shift = pivot[lane] - group_pivot(buffers.x, seat.sample, (seat.line + lane) / norm.group_size, norm);
        return Sums{sum[lane] + count * shift, squares[lane] + shift * (2.0 * sum[lane] + count * shift)};
    });
    store_partials(sums, buffers.partials, seat, lines);
}

KERNEL sum_groups(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const Seat seat(lines);
    const f64 pivot = group_pivot(buffers.x, seat.line / Index(norm.groups), seat.line % Index(norm.groups), norm);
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
    for_each_row(seat, lines, buffers.x, buffers.x, [&](Index offset, const auto& x, const auto&) {
        const auto y = make_pack<Element, width>(
            [&](int lane) { return (convert<Wide>(x[lane]) - mean[lane]) * (rstd[lane] * weight[lane]) + bias[lane]; });
        store(buffers.y + offset, y);
    });
}
