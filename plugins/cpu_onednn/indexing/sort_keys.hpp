// What the kernels of `sort` and `topk` share: their lines, and elements as unsigned numbers that sort as they do.
#pragma once

#include <tenon/plugin/element.hpp>

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <span>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {

struct SortedLines {
    explicit SortedLines(const Problem& problem)
        : has_values(problem.op() == "sort"), descends(problem.integer("descending") != 0) {
        const std::int64_t axis = problem.integer("axis");
        const TensorInfo input = problem.input(0), positions = problem.output(has_values ? 1 : 0);
        const Loop all{input.shape, {input.strides, problem.output(0).strides, positions.strides}};
        others = all.without({axis}).coalesced();
        for (int operand = 0; operand < 3; ++operand) steps[operand] = all.strides[operand][axis];
        length = input.shape[axis];
        kept = positions.shape[axis];
    }

    /// Writes some of the results of the line at `cursor`.
    template <class T, class PositionAt>
    void write(const Launch& launch, const Cursor<3>& cursor, Range ranks, PositionAt position_at) const {
        const auto [line_step, value_step, position_step] = steps;
        std::int64_t* positions = launch.output<std::int64_t>(has_values ? 1 : 0) + cursor.offset(2);
        for (std::int64_t rank = ranks.begin; rank < ranks.end; ++rank)
            positions[rank * position_step] = position_at(rank);
        if (!has_values) return;
        const T* line = launch.input<T>(0) + cursor.offset(0);
        T* values = launch.output<T>(0) + cursor.offset(1);
        for (std::int64_t rank = ranks.begin; rank < ranks.end; ++rank)
            values[rank * value_step] = line[position_at(rank) * line_step];
    }

    bool has_values;
    bool descends;
    /// Over the input, the values and the positions.
    Loop others;
    std::int64_t steps[3];
    std::int64_t length;
    std::int64_t kept;
};

template <class T>
using Sortable = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

/// An unsigned number that is ordered as the values are. NaN is the largest, and -0 equals 0.
template <class T>
auto ordinal_of(T value) {
    using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
    constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
    if constexpr (is_half<T>) {
        return ordinal_of(static_cast<float>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
        const auto bits = std::bit_cast<Bits>(value);
        const Bits magnitude = bits & ~sign, flips = -(bits >> (8 * sizeof(Bits) - 1));
        const Bits ordinal = sign + ((magnitude ^ flips) - flips);
        return magnitude > std::bit_cast<Bits>(std::numeric_limits<T>::infinity()) ? ~Bits{0} : ordinal;
    } else {
        return std::is_signed_v<T> ? static_cast<Bits>(value) ^ sign : static_cast<Bits>(value);
    }
}

/// Keys of 64 bits for one line: as many leading bits of the ordinals' range as fit, above the position.
class KeyPacking {
public:
    KeyPacking(std::uint64_t least, std::uint64_t most, std::uint64_t length)
        : least_(least),
          position_bits_(static_cast<int>(std::bit_width(length))),
          wanted_bits_(static_cast<int>(std::bit_width(most - least)) + position_bits_),
          dropped_(std::max(wanted_bits_ - 64, 0)) {}

    /// No key has more.
    int bits() const { return wanted_bits_ - dropped_; }

    std::uint64_t key_of(std::uint64_t ordinal, std::int64_t position) const {
        return (ordinal - least_) >> dropped_ << position_bits_ | position;
    }

    std::int64_t position_of(std::uint64_t key) const {
        return static_cast<std::int64_t>(low_bits(key, position_bits_));
    }

    /// Orders by their dropped bits the sorted keys that agree in all others. Only the positions stay meaningful.
    template <class OrdinalAt>
    void settle_ties(std::span<std::uint64_t> keys, const hwy::Sorter& sorter, const OrdinalAt& ordinal_at) const {
        const auto are_tied = [bits = position_bits_](std::uint64_t a, std::uint64_t b) {
            return (a ^ b) >> bits == 0;
        };
        for (auto start = keys.begin(); dropped_ > 0 && start != keys.end();) {
            start = std::adjacent_find(start, keys.end(), are_tied);
            const std::span tied(start,
                                 std::find_if(start, keys.end(), [&](auto key) { return !are_tied(key, *start); }));
            for (std::uint64_t& key : tied)
                key = low_bits(ordinal_at(position_of(key)) - least_, dropped_) << position_bits_ | position_of(key);
            if (!std::ranges::is_sorted(tied)) sorter(tied.data(), tied.size(), hwy::SortAscending());
            start += std::ssize(tied);
        }
    }

private:
    static std::uint64_t low_bits(std::uint64_t number, int count) {
        return number & ((std::uint64_t{1} << count) - 1);
    }

    std::uint64_t least_;
    int position_bits_;
    int wanted_bits_;
    int dropped_;
};

}  // namespace tenon::onednn
