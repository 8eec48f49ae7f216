// How threads find their elements: loop nests, the width of accesses, and teams on lines.
#pragma once

#include <tenon/plugin/loop.hpp>

#include "recipe.hpp"

namespace tenon::cuda_custom {

/// Below this many elements a launch costs more than its work, so such problems all share the plainest kernel.
constexpr i64 small_count = 1 << 14;

constexpr i64 ceil_divide(i64 number, i64 divisor) {
    return (number + divisor - 1) / divisor;
}

/// The blocks that hold `threads`.
constexpr i64 blocks_for(i64 threads) {
    return ceil_divide(threads, block_size);
}

Divisor make_divisor(i64 value);

/// Whether a position or an offset in any of `tensors` reaches 2^31.
bool needs_wide_index(std::span<const TensorInfo> tensors);

/// The same for all operands that a problem has.
bool needs_wide_index(const Problem& problem);

/// The `Index` and `max_rank` of a kernel that includes nest.cuh. Loops of up to four axes share a kernel.
class Addressing {
public:
    explicit Addressing(bool is_wide, int rank = 1) : is_wide_(is_wide), max_rank_((rank + 3) / 4 * 4) {}

    bool is_wide() const { return is_wide_; }
    Source source(const char* file) const;
    /// `loop`, which must have an axis, as a `Nest` parameter. `origin` holds the offsets at which it starts.
    Words nest(const Loop& loop, const Dims& origin = {}) const;

private:
    bool is_wide_;
    int max_rank_;
};

/// The unsigned type of the same size, in which elements are copied and integers wrap.
constexpr const char* bits_type(DType dtype) {
    const std::size_t size = size_of(dtype);
    return size == 1 ? "u8" : size == 2 ? "u16" : size == 4 ? "u32" : "u64";
}

/// The elements of `dtype` in the widest access.
constexpr int full_width(DType dtype) {
    return static_cast<int>(16 / size_of(dtype));
}

/// Whether `operand`, which is `tensor`, starts a pack of `width` at a properly aligned address in every iteration over
/// the first `axes` axes of `loop`.
bool keeps_alignment(const Loop& loop, int axes, int operand, const TensorInfo& tensor, int width);

/// Whether `operand`, which is `tensor`, can move in packs of `width` along the innermost axis of `loop`.
bool is_packed(const Loop& loop, int operand, const TensorInfo& tensor, int width);

/// The channels that one access can move in all of `images`, or nothing unless they are channels-last of one dtype.
std::optional<int> channel_width(std::span<const TensorInfo> images);

/// Operands that agree in shape on all axes but one, seen as lines along that axis.
struct AxisLayout {
    /// The first element of each line, in the first operand's memory order.
    Loop starts;
    AxisStrides strides{};
    /// Of the first operand's lines.
    i64 length = 0;

    AxisLayout(std::span<const TensorInfo> operands, i64 axis);

    /// Whether the first operand's elements lie closer along a line than from line to line.
    bool runs_along() const;

    /// Whether the lines of all `operands`, which it was made from, can move in packs of `width`, and are worth it.
    bool is_packed(std::span<const TensorInfo> operands, int width) const;
};

/// What a kernel that includes teams.cuh does with its lines.
struct LineWork {
    i64 count = 1;
    i64 length = 1;
    /// Whether neighbouring threads should go along one line, and not across lines.
    bool runs_along = true;
    /// A thread takes `along` elements of each of `across` lines at once.
    int along = 1;
    int across = 1;
    int element_size = 4;
    bool may_split = false;
    /// Whether a line is gone through several times, from registers if they suffice.
    bool has_passes = false;
};

/// Chooses teams that read whole sectors and fill the GPU, and splits lines only where that is worth a second launch.
Lines share_lines(const LineWork& work, const Gpu& gpu);

inline i64 blocks_for(const Lines& lines) {
    return static_cast<i64>(lines.groups.value * lines.splits);
}

}  // namespace tenon::cuda_custom
