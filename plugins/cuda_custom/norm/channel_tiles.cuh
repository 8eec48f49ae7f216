// What batch norm and its gradient share. Each is one launch of a block per multiprocessor, which sums, waits for the
// other blocks, and writes. The limit is memory bandwidth, so what was summed waits in shared memory as far as it fits.
//
// The images are a matrix [row][channel]. A tile is `across` threads of `width` channels wide, and its rows are dealt
// out to `splits` blocks. In each step a thread has `unroll` rows in flight. Tiles are independent, so a large image
// takes several rounds of as many tiles as fit on the chip. Both passes start with what the cache has seen last: the
// first step has the last rows, and the steps are written in reverse.
// Needs `Element`, `across`, `unroll`, and what plane.cuh needs.
#pragma once

#include "grid_barrier.cuh"
#include "norm_parameters.hpp"
#include "plane.cuh"

using Wide = WideOf<Element>;
using Channels = Pack<Wide, width>;

/// A thread's channels of a row as they lie in memory. Held as whole words, they move in one access and are not taken
/// apart before they are used.
template <class T>
class Packed {
public:
    Packed() = default;
    explicit Packed(const T* address) : words_(load<count>(reinterpret_cast<const Word*>(address))) {}

    template <class From>
    explicit Packed(const Pack<From, width>& values) {
        const auto pack = make_pack<T, width>([&](int lane) { return values[lane]; });
        memcpy(&words_, &pack, sizeof pack);
    }

    auto operator[](int lane) const {
        if constexpr (width > 1 && is_same<T, bf16>) {
            return __uint_as_float(lane % 2 == 0 ? words_[lane / 2] << 16 : words_[lane / 2] & 0xffff0000U);
        } else {
            Pack<T, width> pack;
            memcpy(&pack, &words_, sizeof pack);
            return convert<WideOf<T>>(pack[lane]);
        }
    }

private:
    using Word = Choose<width == 1, T, u32>;
    static constexpr int count = width * sizeof(T) / sizeof(Word);

    Pack<Word, count> words_;
};

using Elements = Packed<Element>;

constexpr int tile_channels = across * width;
constexpr int members = norm_threads / across;
constexpr int warps = norm_threads / 32;

/// A row of an image. One that does not exist has the number of some other row, so that it can still be read.
struct Row {
    Index number;
    bool exists;
};

/// One thread's share of a round.
struct Seat {
    const NormTiling& tiling;
    Index channels;
    Index split;
    Index member;
    Index tile_start;
    /// The first of its channels, or 0 if they lie beyond the last.
    Index channel;
    bool has_channels;

    Seat(const NormTiling& given, u32 round)
        : tiling(given),
          channels(tiling.channels),
          split(blockIdx.x / tiling.tiles_per_round),
          member(threadIdx.x / across),
          tile_start(Index(round * tiling.tiles_per_round + blockIdx.x % tiling.tiles_per_round) * tile_channels),
          channel(tile_start + threadIdx.x % across * width),
          has_channels(channel < channels) {
        if (!has_channels) channel = 0;
    }

    /// One of `count` rows or sites, of which a thread has `per_step` in each step.
    Row share_of(Index count, int per_step, u32 step, int at) const {
        const Index from_end = ((Index(step) * tiling.splits + split) * per_step + at) * members + member;
        const bool exists = has_channels && from_end < count;
        return {exists ? count - 1 - from_end : 0, exists};
    }

    Row row_at(u32 step, int at) const { return share_of(tiling.rows, unroll, step, at); }
    Row site_at(u32 step) const { return share_of(tiling.sites, 1, step, 0); }

    Index offset(Row row) const { return row.number * channels + channel; }
    Place place(Row row) const { return {row.number, channel}; }

    /// The first threads each finish one channel of the tile.
    Index own_channel() const { return tile_start + threadIdx.x; }
    bool finishes() const { return threadIdx.x < tile_channels && own_channel() < channels; }

    /// Its channels of a vector that covers the tile.
    Channels part_of(const Wide* vector) const { return load<width>(vector + threadIdx.x % across * width); }
};

/// Where a thread keeps a row of one of `Images` images.
template <int Images>
Elements& kept(u32 step, int at, int image = 0) {
    extern __shared__ Elements kept_rows[];
    return kept_rows[((step * unroll + at) * Images + image) * norm_threads + threadIdx.x];
}

using Sums = Pack<Wide, 2>;

inline Sums operator+(Sums a, Sums b) {
    return {a[0] + b[0], a[1] + b[1]};
}

inline Sums sum_of_column(const Sums (&table)[warps][tile_channels], int count) {
    Sums total{};
#pragma unroll
    for (int at = 0; at < count; ++at) total = total + table[at][threadIdx.x % tile_channels];
    return total;
}

/// Adds up two sums for each channel over all rows, in a fixed order, and gives them to the threads that finish. All
/// threads of the grid must call this. `partials` is [split][channel].
inline Sums total_of(Channels first, Channels second, Sums* partials, const Seat& seat) {
    __shared__ Sums table[warps][tile_channels];
#pragma unroll
    for (int lane = 0; lane < width; ++lane) {
#pragma unroll
        for (int distance = across; distance < 32; distance *= 2) {
            first[lane] += __shfl_xor_sync(~0U, first[lane], distance);
            second[lane] += __shfl_xor_sync(~0U, second[lane], distance);
        }
        if (threadIdx.x % 32 < across)
            table[threadIdx.x / 32][threadIdx.x % 32 * width + lane] = {first[lane], second[lane]};
    }
    __syncthreads();
    const Sums own = seat.finishes() ? sum_of_column(table, warps) : Sums{};
    const u32 splits = seat.tiling.splits;
    if (splits == 1) return own;

    if (seat.finishes()) partials[seat.split * seat.channels + seat.own_channel()] = own;
    synchronize_grid();

    // Every block adds the partial sums up for itself, which is sooner done than a second wait.
    constexpr int parts = norm_threads / tile_channels < warps ? norm_threads / tile_channels : warps;
    constexpr int in_flight = 18;
    const u32 part = threadIdx.x / tile_channels;
    const Index channel = seat.tile_start + threadIdx.x % tile_channels;
    if (part < parts && channel < seat.channels) {
        Sums total{};
#pragma unroll 1
        for (u32 start = part; start < splits; start += in_flight * parts) {
            Sums terms[in_flight];
#pragma unroll
            for (int at = 0; at < in_flight; ++at) {
                const u32 split = start + at * parts;
                terms[at] = split < splits ? partials[Index(split) * seat.channels + channel] : Sums{};
            }
#pragma unroll
            for (const Sums& term : terms) total = total + term;
        }
        table[part][threadIdx.x % tile_channels] = total;
    }
    __syncthreads();
    return seat.finishes() ? sum_of_column(table, parts) : Sums{};
}

/// The word of `pack_bits` that holds a thread's channels of a row.
inline Index word_of(const Seat& seat, Row row) {
    return seat.channel / 32 * Index(seat.tiling.rows) + row.number;
}
