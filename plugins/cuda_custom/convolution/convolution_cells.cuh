// A convolution as matrix products. Needs PASS, `rank`, `tile_rows` and `tile_columns`.
//
// The left factor is never stored: its element for a pixel and a tap (a channel at one place in the window) lies in the
// *source* image, which is the input, or for backward_data the output's gradient.
//
//   pass             rows    depth   right factor       result
//   forward          pixels  taps    weight             output
//   backward_data    pixels  taps    weight             input's gradient
//   backward_weight  taps    pixels  output's gradient  weight's gradient
//
// There is one product for each group and *cell*: a box of pixels, in all samples, that meet the same weights. A cell
// of output pixels is a region, which in an ordinary convolution is the whole image. A cell of input pixels takes
// every stride-th one, so that no tap is multiplied in vain, and ends wherever a tap would cross into another region.
#pragma once

#include "convolution_parameters.hpp"
#include "nest.cuh"

constexpr Pass pass = Pass::PASS;
constexpr bool is_for_data = pass == Pass::backward_data;
constexpr bool is_for_weight = pass == Pass::backward_weight;

/// A pixel's or a tap's part of a place in the source. The parts add up, modulo 2^32.
struct alignas(16) Site {
    u32 offset;
    u32 coordinates[3];
};

/// An offset that no tensor has. It is aligned, as the address of a copy must be even if nothing is read.
constexpr u32 nowhere = 1U << 31;

/// A pixel or a tap, with its offset in the other tensor that it indexes.
struct Entry {
    Site site;
    u32 offset;

    /// One that lies beyond the matrix, whatever is added to it.
    static Entry outside() { return {{0, {1U << 30}}, nowhere}; }
};

inline bool is_in_source(const Convolution& problem, const Site& a, const Site& b) {
    bool is_inside = true;
#pragma unroll
    for (int at = 0; at < rank; ++at) {
        const ConvolutionAxis& axis = problem.axes[at];
        is_inside &= a.coordinates[at] + b.coordinates[at] < u32(is_for_data ? axis.output : axis.input);
    }
    return is_inside;
}

/// One block's tile of one product.
struct Tile {
    u32 family;
    u32 group;
    u32 first_row;
    u32 first_column;
    u32 split;
    u32 tap_count;
    /// Cells are laid out regularly, so some at the border hold no pixel.
    bool is_empty;

    struct {
        i32 first_pixel;
        i32 first_tap;
        u32 taps;
        /// Where in the source those two meet.
        i32 anchor;
    } along[rank];

    static Tile of_block(const Convolution& problem) {
        Tile tile{};
#pragma unroll
        for (int at = 1; at < most_cell_families; ++at) tile.family += blockIdx.x >= problem.families[at].first_block;
        const CellFamily& family = problem.families[tile.family];
        Index rest = blockIdx.x - family.first_block;
        tile.first_column = take_remainder(rest, problem.column_tiles) * tile_columns;
        tile.group = take_remainder(rest, problem.groups);
        tile.first_row = take_remainder(rest, family.row_tiles) * tile_rows;
        tile.tap_count = u32(problem.channels.value);
#pragma unroll
        for (int at = 0; at < rank; ++at) {
            const Cells& cells = family.axes[at];
            const i32 within_run = take_remainder(rest, cells.run);
            tile.place(at, problem.axes[at], cells, within_run + take_remainder(rest, cells.repeats) * cells.spacing);
        }
        tile.split = rest;
        return tile;
    }

    Entry pixel(const Convolution& problem, Index number) const {
        const CellFamily& cells = problem.families[family];
        bool is_inside = number < cells.pixels;
        Entry entry{{group * u32(problem.channels.value)}, group * problem.columns};
#pragma unroll
        for (int at = 0; at < rank; ++at) {
            const ConvolutionAxis& axis = problem.axes[at];
            const u32 step = take_remainder(number, cells.axes[at].extent);
            const u32 own = along[at].first_pixel + step * (is_for_data ? axis.stride : 1);
            if (is_for_data) is_inside &= own < u32(axis.input);
            entry.offset += own * (is_for_data ? axis.input_pitch : axis.output_pitch);
            move(entry.site, at, axis, along[at].anchor + step * (is_for_data ? 1 : axis.stride));
        }
        entry.site.offset += number * (is_for_data ? problem.output_sample_pitch : problem.input_sample_pitch);
        entry.offset += number * (is_for_data ? problem.input_sample_pitch : problem.output_sample_pitch);
        return is_inside ? entry : Entry::outside();
    }

    Entry tap(const Convolution& problem, Index number) const {
        if (number >= tap_count) return Entry::outside();
        const u32 channel = take_remainder(number, problem.channels);
        Entry entry{{channel}, group * problem.group_pitch + channel * problem.channel_pitch};
#pragma unroll
        for (int at = 0; at < rank; ++at) {
            const ConvolutionAxis& axis = problem.axes[at];
            const i32 step = at == rank - 1 ? number : number % along[at].taps;
            number /= along[at].taps;
            const i32 shift = step * (is_for_data ? -axis.output_period : axis.dilation);
            const u32 output =
                is_for_data ? min(max(along[at].anchor + shift, 0), axis.output - 1) : along[at].first_pixel;
            entry.offset += (is_for_data ? along[at].first_tap + step * axis.tap_period : step) * axis.tap_pitch;
            entry.offset += output / axis.region * axis.region_pitch;
            move(entry.site, at, axis, shift);
        }
        return entry;
    }

    Entry row(const Convolution& problem, Index number) const {
        return is_for_weight ? tap(problem, first_row + number) : pixel(problem, first_row + number);
    }

    Entry depth(const Convolution& problem, Index number) const {
        return is_for_weight ? pixel(problem, number) : tap(problem, number);
    }

    u32 depth_count(const Convolution& problem) const { return is_for_weight ? problem.families[0].pixels : tap_count; }

private:
    static void move(Site& site, int at, const ConvolutionAxis& axis, u32 coordinate) {
        site.coordinates[at] = coordinate;
        site.offset += coordinate * (is_for_data ? axis.output_pitch : axis.input_pitch);
    }

    void place(int at, const ConvolutionAxis& axis, const Cells& cells, i32 start) {
        const i32 first = cells.origin + start;
        if constexpr (is_for_data) {
            const auto reach = [&](i32 tap) { return first + axis.padding - tap * axis.dilation; };
            const i32 candidates = min(axis.tap_period, axis.window);
            i32 tap = 0;
#pragma unroll 1
            while (tap < candidates && reach(tap) % axis.stride != 0) ++tap;
            const u32 taps = tap < candidates ? u32(axis.window - 1 - tap) / u32(axis.tap_period) + 1 : 0;
            along[at] = {first, tap, taps, reach(tap) / axis.stride};
            is_empty |= first >= axis.input || first + i32(cells.extent.value - 1) * axis.stride < 0;
        } else {
            along[at] = {first, 0, u32(axis.window), first * axis.stride - axis.padding};
        }
        tap_count *= along[at].taps;
    }
};
