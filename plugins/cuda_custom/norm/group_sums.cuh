// What group norm and its gradient share. Each sample is tiled as channel_sums.cuh says, and the
// partial sums, [sample][split][channel], are then added up by group.
#pragma once

#include "channel_sums.cuh"
#include "layer_parameters.hpp"

/// A seat whose rows lie within one sample, and are counted from the start of the batch.
struct SampleSeat : Seat {
    Index sample;

    SampleSeat(const Lines& lines, const GroupNorm& norm) : Seat(lines, width), sample(split) {
        const Index first = take_remainder(sample, norm.splits) * Index(lines.chunk);
        begin = sample * Index(norm.pixels) + first;
        end = begin + min(Index(lines.chunk), Index(norm.pixels) - first);
    }

    /// For each of its channels, the element of `statistic`, which is [sample][group].
    Channels of_groups(const Wide* statistic, const GroupNorm& norm) const {
        return make_pack<Wide, width>(
            [&](int lane) { return statistic[sample * Index(norm.groups) + (line + lane) / norm.group_size]; });
    }

    /// Its channels of an optional vector.
    Channels parameter(const Wide* vector, Wide otherwise) const {
        return make_pack<Wide, width>([&](int lane) { return vector != nullptr ? vector[line + lane] : otherwise; });
    }
};

/// The total of a group's partial sums, each times its channel's element of `weight` unless that is null. Here each
/// group of each sample is a line.
inline Sums group_total(const Sums* partials, const Wide* weight, const Seat& seat, const Lines& lines,
                        const GroupNorm& norm) {
    const Index first_split = seat.line / Index(norm.groups) * Index(norm.splits.value);
    const Index first_channel = seat.line % Index(norm.groups) * Index(norm.group_size.value);
    const auto partial = [&](Index split) {
        const Index channel = first_channel + take_remainder(split, norm.group_size);
        const Sums sums = partials[(first_split + split) * norm.channels + channel];
        const f64 factor = weight != nullptr ? weight[channel] : 1;
        return Sums{sums.first * factor, sums.second * factor};
    };
    return sum_team(sum_over(seat.member, lines.team_size, seat.end, partial), lines);
}
