// `group_norm_backward`, tiled as group_sums.cuh says. The two sums are of the gradient, and of it times the normalised
// input. Added up by channel, they are the gradients of the bias and the weight.
#include "group_sums.cuh"

/// `weight` and the two vectors' gradients may be null.
struct Buffers {
    const Wide* weight;
    const Wide* mean;
    const Wide* rstd;
    Wide* weight_grad;
    Wide* bias_grad;
    /// The means over each group of the two weighted terms.
    Wide* levels;
    Wide* derivatives;
    Sums* partials;
    MapBuffers maps;
};

KERNEL sum_chunks(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const SampleSeat seat(lines, norm);
    const Channels mean = seat.of_groups(buffers.mean, norm);
    Channels sum{};
    Channels products{};
    for_each_row(seat, lines, buffers.maps, [&](const Item& item, Place) {
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            sum[lane] += item.GRAD[lane];
            products[lane] += item.GRAD[lane] * (item.INPUT[lane] - mean[lane]);
        }
    });
    const Channels rstd = seat.of_groups(buffers.rstd, norm);
    const auto sums = make_pack<Sums, width>([&](int lane) { return Sums{sum[lane], products[lane] * rstd[lane]}; });
    store_partials(sums, buffers.partials, seat, lines);
}

KERNEL sum_groups(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const Seat seat(lines);
    const Sums total = group_total(buffers.partials, buffers.weight, seat, lines, norm);
    if (!seat.leads()) return;
    const f64 count = f64(norm.pixels * norm.group_size.value);
    buffers.levels[seat.line] = Wide(total.first / count);
    buffers.derivatives[seat.line] = Wide(total.second / count);
}

KERNEL sum_channels(CONSTANT Buffers buffers, CONSTANT Lines lines) {
    const Seat seat(lines);
    const Sums total = total_of(buffers.partials, seat, lines);
    if (!seat.leads()) return;
    if (buffers.bias_grad != nullptr) buffers.bias_grad[seat.line] = Wide(total.first);
    if (buffers.weight_grad != nullptr) buffers.weight_grad[seat.line] = Wide(total.second);
}

KERNEL write_rows(CONSTANT Buffers buffers, CONSTANT Lines lines, CONSTANT GroupNorm norm) {
    const SampleSeat seat(lines, norm);
    const Channels mean = seat.of_groups(buffers.mean, norm);
    const Channels rstd = seat.of_groups(buffers.rstd, norm);
    const Channels level = seat.of_groups(buffers.levels, norm);
    const Channels derivative = seat.of_groups(buffers.derivatives, norm);
    const Channels weight = seat.parameter(buffers.weight, 1);
    write_results(seat, lines, buffers.maps, [&](const Item& item, int lane) {
        const Wide normalised = (item.INPUT[lane] - mean[lane]) * rstd[lane];
        return (item.GRAD[lane] * weight[lane] - level[lane] - normalised * derivative[lane]) * rstd[lane];
    });
}
