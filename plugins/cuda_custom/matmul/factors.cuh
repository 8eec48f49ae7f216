// How thin_product.cu reads a factor: `Count` of its rows or columns, the outer axis, by `step_depth`, straight into
// registers, with zeros beyond its ends.
#pragma once

template <int Count>
using Fragment = WideOf<Element>[Count][step_depth];

/// The part of an axis from a thread's position on.
struct Rest {
    Index first;
    Index end;

    bool has(int at) const { return first + at < end; }
};

/// The axis along which a matrix has a stride of 1.
enum class Unit { none, outer, depth };

/// A strided matrix, of which a load takes `Width` elements along the unit axis.
template <Unit unit, int Width>
struct Matrix {
    const Element* data;
    const FactorStrides& strides;

    template <int Count>
    void read(Fragment<Count>& values, Rest outer, Rest depth) const {
        constexpr bool is_across = unit == Unit::outer;
        const Index outer_stride = is_across ? 1 : Index(strides.outer);
        const Index depth_stride = unit == Unit::depth ? 1 : Index(strides.depth);
        const Element* corner = data + (outer.first * outer_stride + depth.first * depth_stride);
#pragma unroll
        for (int line = 0; line < Count; line += is_across ? Width : 1) {
#pragma unroll
            for (int at = 0; at < step_depth; at += is_across ? 1 : Width) {
                Pack<Element, Width> pack{};
                if (outer.has(line) & depth.has(at))
                    pack = load<Width>(corner + line * outer_stride + at * depth_stride);
#pragma unroll
                for (int lane = 0; lane < Width; ++lane) {
                    values[is_across ? line + lane : line][is_across ? at : at + lane] =
                        convert<WideOf<Element>>(pack[lane]);
                }
            }
        }
    }
};

#ifdef WINDOW_AXES
/// Channels-last images with `channels`, as the matrix of a convolution's patches: one axis runs over the output's
/// pixels, and the other over a filter's weights.
template <bool OuterIsPixel>
struct Patches {
    const Element* images;

    template <int Count>
    void read(Fragment<Count>& values, Rest outer, Rest depth) const {
#pragma unroll
        for (int line = 0; line < Count; ++line) {
#pragma unroll
            for (int at = 0; at < step_depth; ++at) {
                const Index pixel = OuterIsPixel ? outer.first + line : depth.first + at;
                const Index tap = OuterIsPixel ? depth.first + at : outer.first + line;
                values[line][at] = convert<WideOf<Element>>(element(pixel, tap, outer.has(line) & depth.has(at)));
            }
        }
    }

    /// The pixel's and the tap's parts of the offset are kept apart, so that the compiler can share them.
    Element element(Index pixel, Index tap, bool is_inside) const {
        constexpr WindowAxis axes[] = {WINDOW_AXES};
        i32 corner = 0;
        i32 shift = tap % channels;
        i32 pitch = channels;
        tap /= channels;
#pragma unroll
        for (const WindowAxis& axis : axes) {
            const i32 first = i32(pixel % axis.output) * axis.stride - axis.padding;
            const i32 within = i32(tap % axis.window) * axis.dilation;
            is_inside &= u32(first + within) < u32(axis.input);
            corner += first * pitch;
            shift += within * pitch;
            pitch *= axis.input;
            pixel /= axis.output;
            tap /= axis.window;
        }
        const Element* patch = images + i32(corner + pixel * pitch);
        return is_inside ? patch[shift] : Element{};
    }
};
#endif
