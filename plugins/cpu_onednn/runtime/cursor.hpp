// Walks a loop nest without dividing at each step.
#pragma once

#include <tenon/plugin/loop.hpp>

namespace tenon::onednn {

/// A position in a Loop, with the offset of each of its operands, of which there may be up to `capacity`.
template <int capacity>
class Cursor {
public:
    Cursor(const plugin::Loop& loop, std::int64_t position)
        : loop_(loop), rank_(loop.rank()), operands_(static_cast<int>(loop.strides.size())) {
        for (int axis = rank_ - 1; axis >= 0; --axis) {
            coordinates_[axis] = position % loop.shape[axis];
            position /= loop.shape[axis];
        }
        for (int operand = 0; operand < operands_; ++operand) {
            std::int64_t offset = 0;
            for (int axis = 0; axis < rank_; ++axis) offset += coordinates_[axis] * loop.strides[operand][axis];
            offsets_[operand] = offset;
        }
    }

    std::int64_t offset(int operand) const { return offsets_[operand]; }

    /// The coordinate along an axis, counted from the innermost, which is 0.
    std::int64_t inner_coordinate(int level) const { return coordinates_[rank_ - 1 - level]; }

    void advance() {
        for (int axis = rank_ - 1; axis >= 0; --axis) {
            const bool wraps = coordinates_[axis] + 1 == loop_.shape[axis];
            const std::int64_t change = wraps ? -coordinates_[axis] : 1;
            coordinates_[axis] += change;
            for (int operand = 0; operand < operands_; ++operand) {
                offsets_[operand] += change * loop_.strides[operand][axis];
            }
            if (!wraps) return;
        }
    }

private:
    // The axes of a coalesced loop are at least 2 long, so it has fewer than 63; tiling adds at most two.
    static constexpr int most_axes = 64;

    const plugin::Loop& loop_;
    int rank_;
    int operands_;
    std::int64_t coordinates_[most_axes];
    std::int64_t offsets_[capacity];
};

inline int longest_axis(const plugin::Loop& loop) {
    return static_cast<int>(std::ranges::max_element(loop.shape) - loop.shape.begin());
}

/// Makes `loop` step along `axis` in tiles of `size` iterations. The last tile may be short.
inline void tile_axis(plugin::Loop& loop, int axis, std::int64_t size) {
    loop.shape[axis] = (loop.shape[axis] + size - 1) / size;
    for (plugin::Dims& strides : loop.strides) strides[axis] *= size;
}

}  // namespace tenon::onednn
