// A max pooling next to batch norm, in terms of the rows of its two images. A thread takes a *site*: a window, and the
// rows that it owns. Windows may overlap but leave no gaps, and each row has one owner. Sites beyond the last window
// only own the rows that are left. Needs WINDOW_AXES, the `taps` of a window, and `covers`, the windows that meet a
// site's rows.
#pragma once

#include "channel_tiles.cuh"

using PooledChannels = Pack<WideOf<Pooled>, width>;

/// The position in its window of a site's row number `at`.
constexpr int owned_position(int at) {
    constexpr WindowAxis axes[] = {WINDOW_AXES};
    int position = 0;
    int pitch = 1;
    for (const WindowAxis& axis : axes) {
        position += (first_owned(axis) + at % axis.stride) * pitch;
        pitch *= axis.window;
        at /= axis.stride;
    }
    return position;
}

constexpr bool is_owned(int tap) {
    constexpr WindowAxis axes[] = {WINDOW_AXES};
    for (const WindowAxis& axis : axes) {
        const int within = tap % axis.window - first_owned(axis);
        if (within < 0 || within >= axis.stride) return false;
        tap /= axis.window;
    }
    return true;
}

/// A row in a window, and the window's position that holds it.
struct Tap {
    Row row;
    u32 position;
};

/// The row at `position` of a site. In the padding it does not exist and the nearest row stands in for it, which
/// changes neither the maximum nor which row comes first.
inline Tap tap_of(Row site, int position) {
    constexpr WindowAxis axes[] = {WINDOW_AXES};
    Tap tap{{0, site.exists}, 0};
    Index pitch = 1;
    u32 position_pitch = 1;
#pragma unroll
    for (const WindowAxis& axis : axes) {
        const i32 start = i32(site.number % sites_along(axis)) * axis.stride - axis.padding;
        const i32 wanted = start + position % axis.window;
        const i32 at = min(max(wanted, 0), axis.input - 1);
        tap.row.exists &= at == wanted;
        tap.row.number += at * pitch;
        tap.position += (at - start) * position_pitch;
        pitch *= axis.input;
        position_pitch *= axis.window;
        site.number /= sites_along(axis);
        position /= axis.window;
    }
    tap.row.number += site.number * pitch;
    return tap;
}

constexpr int own_window = -1;

/// The row in the pooled image of one of a site's covers, or of its `own_window`.
inline Row pooled_row(Row site, int cover) {
    constexpr WindowAxis axes[] = {WINDOW_AXES};
    const bool is_own = cover == own_window;
    Index number = 0;
    Index pitch = 1;
#pragma unroll
    for (const WindowAxis& axis : axes) {
        const Index window =
            site.number % sites_along(axis) + (is_own ? 0 : cover % covers_along(axis) - earlier_covers(axis));
        site.exists &= window < axis.output;
        number += window * pitch;
        pitch *= axis.output;
        site.number /= sites_along(axis);
        cover /= covers_along(axis);
    }
    return {site.exists ? number + site.number * pitch : 0, site.exists};
}

/// The position at which a cover holds a site's row number `at`, or -1 if it does not.
constexpr int position_in(int cover, int at) {
    constexpr WindowAxis axes[] = {WINDOW_AXES};
    int position = 0;
    int pitch = 1;
    for (const WindowAxis& axis : axes) {
        const int within =
            first_owned(axis) + at % axis.stride - (cover % covers_along(axis) - earlier_covers(axis)) * axis.stride;
        if (within < 0 || within >= axis.window) return -1;
        position += within * pitch;
        pitch *= axis.window;
        at /= axis.stride;
        cover /= covers_along(axis);
    }
    return position;
}
