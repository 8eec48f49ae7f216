// Bound by memory. Rows move as whole vectors; a transposition goes through 4 x 4 blocks in registers, in bands of 16
// rows, so that each cache line is used up while it is in L1.
#include "block_copy.hpp"

#include <algorithm>
#include <cstring>

#include "targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/block_copy.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::onednn::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t cache_line = 64;

template <class T>
void copy_elements(T* to, Steps to_steps, const T* from, Steps from_steps, std::int64_t rows, std::int64_t columns) {
    if (columns < 8 && rows > columns) {
        return copy_elements(to, to_steps.transposed(), from, from_steps.transposed(), columns, rows);
    }
    for (std::int64_t row = 0; row < rows; ++row, to += to_steps.row, from += from_steps.row) {
        if (to_steps.column == 1 && from_steps.column == 2) {  // one part of complex numbers or of pairs
#pragma omp simd
            for (std::int64_t column = 0; column < columns; ++column) to[column] = from[2 * column];
            continue;
        }
#pragma GCC unroll 4
        for (std::int64_t column = 0; column < columns; ++column)
            to[column * to_steps.column] = from[column * from_steps.column];
    }
}

/// At least one vector. The last overlaps the one before it.
template <class Tag>
HWY_INLINE void copy_vectors(Tag d, std::uint8_t* to, const std::uint8_t* from, std::int64_t bytes) {
    const std::int64_t last = bytes - static_cast<std::int64_t>(hn::Lanes(d));
    for (std::int64_t at = 0; at < last; at += hn::Lanes(d)) hn::StoreU(hn::LoadU(d, from + at), d, to + at);
    hn::StoreU(hn::LoadU(d, from + last), d, to + last);
}

/// At least 16 bytes.
HWY_INLINE void copy_bytes(void* to, const void* from, std::int64_t bytes) {
    auto* target = static_cast<std::uint8_t*>(to);
    const auto* source = static_cast<const std::uint8_t*>(from);
    if (bytes < 32) return copy_vectors(hn::CappedTag<std::uint8_t, 16>(), target, source, bytes);
    if (bytes <= 256) return copy_vectors(hn::CappedTag<std::uint8_t, 32>(), target, source, bytes);
    // The C library's string instruction is ten times slower on Zen where the two are aligned differently.
    const auto skew = (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from)) % cache_line;
    if (skew == 0 || hn::MaxLanes(hn::ScalableTag<std::uint8_t>()) == 1)
        return static_cast<void>(std::memmove(to, from, bytes));
    const auto head = static_cast<std::int64_t>(cache_line - reinterpret_cast<std::uintptr_t>(to) % cache_line);
    copy_vectors(hn::ScalableTag<std::uint8_t>(), target, source, cache_line);
    copy_vectors(hn::ScalableTag<std::uint8_t>(), target + head, source + head, bytes - head);
}

/// Each row of the source runs backwards from where it starts, and has at least 8 elements.
template <class T>
void reverse_rows(T* to, std::int64_t to_step, const T* from, std::int64_t from_step, std::int64_t rows,
                  std::int64_t columns) {
    const hn::CappedTag<T, sizeof(T) == 1 ? 1 : 8> d;
    constexpr std::int64_t lanes = hn::MaxLanes(d);
    for (std::int64_t row = 0; row < rows; ++row, to += to_step, from += from_step) {
        if constexpr (lanes == 1) {  // Highway cannot reverse bytes, but compilers can
#pragma omp simd
            for (std::int64_t at = 0; at < columns; ++at) to[at] = from[-at];
            continue;
        }
        const auto reverse = [&](std::int64_t at) HWY_ATTR {
            hn::StoreU(hn::Reverse(d, hn::LoadU(d, from - at - (lanes - 1))), d, to + at);
        };
        // The source is read forwards, which the processor's prefetching follows from one row into the next.
        for (std::int64_t at = columns - lanes; at > 0; at -= lanes) reverse(at);
        reverse(0);
    }
}

/// Streams the cache lines that the row covers in full.
void stream_bytes(void* to, const void* from, std::int64_t bytes) {
    const hn::ScalableTag<std::uint8_t> d;
    auto* target = static_cast<std::uint8_t*>(to);
    const auto* source = static_cast<const std::uint8_t*>(from);
    if (hn::MaxLanes(d) == 1 || bytes < 8 * cache_line) return copy_bytes(to, from, bytes);
    const auto head = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(to) % cache_line);
    const std::int64_t end = bytes - (bytes - head) % cache_line;
    if (head != 0) std::memmove(target, source, head);
    for (std::int64_t at = head; at < end; at += hn::Lanes(d)) hn::Stream(hn::LoadU(d, source + at), d, target + at);
    if (end != bytes) std::memmove(target + end, source + end, bytes - end);
}

template <class T>
HWY_INLINE void transpose_4x4(T* to, std::int64_t to_step, const T* from, std::int64_t from_step) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(T) == 4) {
        const hn::Full128<T> d;
        const auto a = hn::LoadU(d, from), b = hn::LoadU(d, from + from_step);
        const auto c = hn::LoadU(d, from + 2 * from_step), e = hn::LoadU(d, from + 3 * from_step);
        const auto low_even = hn::InterleaveLower(d, a, c), low_odd = hn::InterleaveLower(d, b, e);
        const auto high_even = hn::InterleaveUpper(d, a, c), high_odd = hn::InterleaveUpper(d, b, e);
        hn::StoreU(hn::InterleaveLower(d, low_even, low_odd), d, to);
        hn::StoreU(hn::InterleaveUpper(d, low_even, low_odd), d, to + to_step);
        hn::StoreU(hn::InterleaveLower(d, high_even, high_odd), d, to + 2 * to_step);
        hn::StoreU(hn::InterleaveUpper(d, high_even, high_odd), d, to + 3 * to_step);
        return;
    }
#endif
    for (int row = 0; row < 4; ++row) {
#pragma GCC unroll 4
        for (int column = 0; column < 4; ++column) to[row * to_step + column] = from[column * from_step + row];
    }
}

/// The target's rows and the source's columns are contiguous.
template <class T>
void transpose(T* to, std::int64_t to_step, const T* from, std::int64_t from_step, std::int64_t rows,
               std::int64_t columns) {
    const std::int64_t whole_rows = rows / 4 * 4;
    const std::int64_t whole_columns = columns / 4 * 4;
    for (std::int64_t band = 0; band < whole_rows; band += 16) {
        const std::int64_t band_end = std::min(band + 16, whole_rows);
        for (std::int64_t column = 0; column < whole_columns; column += 4) {
            // The source's rows are too many for the processor to follow.
            for (int each = 0; each < 4; ++each) hwy::Prefetch(from + (column + each) * from_step + band + 32);
            for (std::int64_t row = band; row < band_end; row += 4) {
                transpose_4x4(to + row * to_step + column, to_step, from + column * from_step + row, from_step);
            }
        }
    }
    if (whole_columns < columns) {
        copy_elements(to + whole_columns, {to_step, 1}, from + whole_columns * from_step, {1, from_step}, whole_rows,
                      columns - whole_columns);
    }
    if (whole_rows < rows) {
        copy_elements(to + whole_rows * to_step, {to_step, 1}, from + whole_rows, {1, from_step}, rows - whole_rows,
                      columns);
    }
}

template <class T, bool streams>
void copy_block(void* target, Steps to_steps, const void* source, Steps from_steps, std::int64_t rows,
                std::int64_t columns) {
    if (rows > 1 && (columns == 1 || (to_steps.column != 1 && to_steps.row == 1))) {
        to_steps = to_steps.transposed();
        from_steps = from_steps.transposed();
        std::swap(rows, columns);
    }
    if (to_steps.row == columns * to_steps.column && from_steps.row == columns * from_steps.column) {
        columns *= rows;
        rows = 1;
    }
    T* to = static_cast<T*>(target);
    const T* from = static_cast<const T*>(source);
    const auto row_bytes = static_cast<std::int64_t>(columns * sizeof(T));
    if (to_steps.column == 1 && from_steps.column == 1 && row_bytes >= 16) {
        for (std::int64_t row = 0; row < rows; ++row) {
            (streams ? stream_bytes : copy_bytes)(to + row * to_steps.row, from + row * from_steps.row, row_bytes);
        }
    } else if (to_steps.column == 1 && from_steps.column == 0 && columns >= 8) {
        for (std::int64_t row = 0; row < rows; ++row) {
            const T value = from[row * from_steps.row];
#pragma omp simd
            for (std::int64_t column = 0; column < columns; ++column) to[row * to_steps.row + column] = value;
        }
    } else if (to_steps.column == 1 && from_steps.column == -1 && columns >= 8) {
        reverse_rows(to, to_steps.row, from, from_steps.row, rows, columns);
    } else if (to_steps.column == 1 && from_steps.row == 1) {
        transpose(to, to_steps.row, from, from_steps.column, rows, columns);
    } else {
        copy_elements(to, to_steps, from, from_steps, rows, columns);
    }
}

/// Bound by the latency of memory, so each row asks for the first lines of one that comes later.
void collect(void* to, std::int64_t to_step, std::span<const void* const> rows, std::int64_t bytes) {
    constexpr std::int64_t lines_in_flight = 24;
    const std::int64_t fetched = std::min(bytes, 8 * cache_line), count = std::ssize(rows);
    const std::int64_t ahead = lines_in_flight * cache_line / std::max(fetched, cache_line);
    for (std::int64_t at = -std::min(ahead, count), next = 0; at < count; ++at, ++next) {
        for (std::int64_t byte = 0; next < count && byte < fetched; byte += cache_line)
            hwy::Prefetch(static_cast<const std::uint8_t*>(rows[next]) + byte);
        if (at >= 0) copy_bytes(static_cast<std::uint8_t*>(to) + at * to_step, rows[at], bytes);
    }
}

template <class T>
CopyBlock copier_of(bool streams) {
    return streams ? copy_block<T, true> : copy_block<T, false>;
}

CopyBlock find_copier(std::size_t element_size, bool streams) {
    switch (element_size) {
        case 1: return copier_of<std::uint8_t>(streams);
        case 2: return copier_of<std::uint16_t>(streams);
        case 4: return copier_of<std::uint32_t>(streams);
        default: return copier_of<std::uint64_t>(streams);
    }
}

}  // namespace
}  // namespace tenon::onednn::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenon::onednn {

HWY_EXPORT(collect);
HWY_EXPORT(find_copier);

void collect_rows(void* to, std::int64_t to_step, std::span<const void* const> rows, std::int64_t bytes) {
    HWY_DYNAMIC_DISPATCH(collect)(to, to_step, rows, bytes);
}

CopyBlock block_copier(std::size_t element_size) {
    return HWY_DYNAMIC_DISPATCH(find_copier)(element_size, false);
}

CopyBlock streaming_block_copier(std::size_t element_size) {
    return HWY_DYNAMIC_DISPATCH(find_copier)(element_size, true);
}

void finish_streaming() {
    hwy::FlushStream();
}

}  // namespace tenon::onednn
#endif
