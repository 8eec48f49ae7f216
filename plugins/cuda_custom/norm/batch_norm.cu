// `batch_norm`, with the maps, the max pooling and the packing of bits that follow it, tiled as channel_tiles.cuh says.
// The maps receive the normalised image. They hand over RESULT, which is pooled, and BITS.
#include "pooled_rows.cuh"

struct Buffers {
    const Element* x;
    const Wide* weight;
    const Wide* bias;
    /// From here to `running_variance`, each may be null.
    const Wide* old_running_mean;
    const Wide* old_running_variance;
    Wide* mean;
    Wide* rstd;
    Wide* running_mean;
    Wide* running_variance;
    Sums* partials;
    /// RESULT after the pooling, or as it is if the op `is_alone`.
    Pooled* result;
    u8* argmax;
    u32* bits;
    MapBuffers maps;
};

/// Squares are summed about the median of three of a channel's elements, so that neither a large mean nor an outlier
/// costs accuracy. The three are spread so that they seldom lie at like places of their images.
template <int Count>
Pack<Wide, Count> pivots_of(const Element* first, const Seat& seat) {
    const auto sample = [&](u64 share) {
        return load_as<Wide, Count>(first + Index(seat.tiling.rows * share >> 16) * seat.channels);
    };
    const auto a = sample(15'473);
    const auto b = sample(31'259);
    const auto c = sample(55'609);
    return make_pack<Wide, Count>([&](int lane) {
        const Wide median = fmax(fmin(a[lane], b[lane]), fmin(fmax(a[lane], b[lane]), c[lane]));
        return fabs(median) < infinity() ? median : Wide(0);
    });
}

inline void sum_rows(const Buffers& buffers, const Seat& seat, Channels& sum, Channels& squares) {
    const Channels pivot = pivots_of<width>(buffers.x + seat.channel, seat);
#pragma unroll 1
    for (u32 step = 0; step < seat.tiling.steps; ++step) {
        Elements x[unroll];
#pragma unroll
        for (int at = 0; at < unroll; ++at) x[at] = Elements(buffers.x + seat.offset(seat.row_at(step, at)));
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            if (step < seat.tiling.kept_steps) kept<1>(step, at) = x[at];
            if (!seat.row_at(step, at).exists) continue;
#pragma unroll
            for (int lane = 0; lane < width; ++lane) {
                const Wide distance = x[at][lane] - pivot[lane];
                sum[lane] += distance;
                squares[lane] += distance * distance;
            }
        }
    }
}

struct Normalizer {
    Channels mean;
    Channels scale;
    Channels bias;

    Channels operator()(const Elements& x) const {
        return make_pack<Wide, width>([&](int lane) { return (x[lane] - mean[lane]) * scale[lane] + bias[lane]; });
    }
};

inline Normalizer find_normalizer(const Buffers& buffers, const Seat& seat, const NormOptions& options) {
    const Index channel = seat.finishes() ? seat.own_channel() : 0;
    const bool reports = seat.finishes() && seat.split == 0;
    const bool tracks = reports && buffers.running_mean != nullptr;
    Channels sum{};
    Channels squares{};
    sum_rows(buffers, seat, sum, squares);
    const Wide pivot = pivots_of<1>(buffers.x + channel, seat)[0];
    const Wide weight = buffers.weight[channel];
    const Wide bias = buffers.bias[channel];
    const Wide old_mean = tracks ? buffers.old_running_mean[channel] : 0;
    const Wide old_variance = tracks ? buffers.old_running_variance[channel] : 0;
    const Sums total = total_of(sum, squares, buffers.partials, seat);

    __shared__ alignas(16) Wide vectors[3][tile_channels];
    if (threadIdx.x < tile_channels) {
        const Wide rows = Wide(seat.tiling.rows);
        const Wide shift = total[0] / rows;
        Wide variance = total[1] / rows - shift * shift;
        if (variance < 0) variance = 0;
        const Wide mean = pivot + shift;
        const Wide rstd = 1 / sqrt(variance + Wide(options.eps));
        vectors[0][threadIdx.x] = mean;
        vectors[1][threadIdx.x] = rstd * weight;
        vectors[2][threadIdx.x] = bias;
        if (reports && buffers.mean != nullptr) buffers.mean[channel] = mean;
        if (reports && buffers.rstd != nullptr) buffers.rstd[channel] = rstd;
        if (tracks) {
            const auto moved = [&](f64 old, f64 target) {
                return (1 - options.momentum) * old + options.momentum * target;
            };
            buffers.running_mean[channel] = Wide(moved(old_mean, mean));
            buffers.running_variance[channel] = Wide(moved(old_variance, variance * (rows / (rows - 1))));
        }
    }
    __syncthreads();
    return {seat.part_of(vectors[0]), seat.part_of(vectors[1]), seat.part_of(vectors[2])};
}

/// Stores what the maps made of a row. All threads of a warp must call this.
inline void write_row(const Item& item, const Buffers& buffers, const Seat& seat, Row row) {
    if (row.exists) write_item(item, buffers.maps, seat.place(row));
    if (is_alone && row.exists)
        store(buffers.result + seat.offset(row), make_pack<Pooled, width>([&](int lane) { return item.RESULT[lane]; }));
    if constexpr (has_bits) {
        u32 word = 0;
#pragma unroll
        for (int lane = 0; lane < width; ++lane) word |= u32(convert<bool>(item.BITS[lane])) << lane;
        word <<= seat.channel % 32;
#pragma unroll
        for (int distance = 1; distance < 32 / width; distance *= 2) word |= __shfl_xor_sync(~0U, word, distance);
        if (row.exists && seat.channel % 32 == 0) buffers.bits[word_of(seat, row)] = word;
    }
}

inline void write_rows(const Buffers& buffers, const Seat& seat, const Normalizer& normalize) {
#pragma unroll 1
    for (u32 step = seat.tiling.steps; step-- > 0;) {
        Item items[unroll];
        Elements x[unroll];
#pragma unroll
        for (int at = 0; at < unroll; ++at) read_item(items[at], buffers.maps, seat.place(seat.row_at(step, at)));
        if (step < seat.tiling.kept_steps) {
#pragma unroll
            for (int at = 0; at < unroll; ++at) x[at] = kept<1>(step, at);
        } else {
#pragma unroll
            for (int at = 0; at < unroll; ++at) x[at] = Elements(buffers.x + seat.offset(seat.row_at(step, at)));
        }
#pragma unroll
        for (int at = 0; at < unroll; ++at) {
            items[at].operand0 = normalize(x[at]);
            evaluate(items[at], buffers.maps.errors);
            write_row(items[at], buffers, seat, seat.row_at(step, at));
        }
    }
}

/// A thread computes every row of its window, and stores those that the window owns.
inline void write_window(const Buffers& buffers, const Seat& seat, const Normalizer& normalize, Row site) {
    Item items[taps];
    Elements x[taps];
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
        const Row row = tap_of(site, tap).row;
        read_item(items[tap], buffers.maps, seat.place(row));
        x[tap] = Elements(buffers.x + seat.offset(row));
    }
    PooledChannels best;
    Pack<u32, width> argmax;
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) {
        const auto [row, position] = tap_of(site, tap);
        items[tap].operand0 = normalize(x[tap]);
        evaluate(items[tap], buffers.maps.errors);
        if (is_owned(tap)) write_row(items[tap], buffers, seat, row);
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
            const auto value = items[tap].RESULT[lane];
            const bool wins = tap == 0 || (!(value <= best[lane]) & (best[lane] == best[lane]));
            best[lane] = wins ? value : best[lane];
            argmax[lane] = wins ? position : argmax[lane];
        }
    }
    const Row output = pooled_row(site, own_window);
    if (!output.exists) return;
    store(buffers.result + seat.offset(output), make_pack<Pooled, width>([&](int lane) { return best[lane]; }));
    if constexpr (has_argmax)
        store(buffers.argmax + seat.offset(output), make_pack<u8, width>([&](int lane) { return argmax[lane]; }));
}

inline void write_windows(const Buffers& buffers, const Seat& seat, const Normalizer& normalize) {
    const Index sites = seat.tiling.sites;
#pragma unroll 1
    for (Index first = seat.split * members; first < sites; first += seat.tiling.splits * members) {
        const Index site = first + seat.member;
        write_window(buffers, seat, normalize, {min(site, sites - 1), seat.has_channels && site < sites});
    }
}

KERNEL_OF(norm_threads, 1)
batch_norm(CONSTANT Buffers buffers, CONSTANT NormTiling tiling, CONSTANT NormOptions options) {
#pragma unroll 1
    for (u32 round = 0; round < tiling.rounds; ++round) {
        const Seat seat(tiling, round);
        const Normalizer normalize = find_normalizer(buffers, seat, options);
        if constexpr (is_pooled) {
            write_windows(buffers, seat, normalize);
        } else {
            write_rows(buffers, seat, normalize);
        }
    }
}
