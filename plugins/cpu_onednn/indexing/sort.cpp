// `sort` and `topk`. Each element becomes one unsigned key, with its value's rank above its position. All keys then
// differ, so Highway's vectorised quicksort is stable on them. Threads share the lines, and one line is one thread's.
#include <tenon/plugin/element.hpp>

#include <hwy/contrib/sort/vqsort.h>

#include <optional>
#include <span>

#include "runtime/cursor.hpp"
#include "runtime/kernels.hpp"
#include "runtime/threads.hpp"

namespace tenon::onednn {
namespace {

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

std::uint64_t key_of(std::uint32_t ordinal, std::int64_t position) {
    return std::uint64_t{ordinal} << 32 | position;
}

hwy::uint128_t key_of(std::uint64_t ordinal, std::int64_t position) {
    return {static_cast<std::uint64_t>(position), ordinal};
}

std::int64_t position_of(std::uint64_t key) {
    return static_cast<std::uint32_t>(key);
}

std::int64_t position_of(hwy::uint128_t key) {
    return static_cast<std::int64_t>(key.lo);
}

std::uint32_t ordinal_in(std::uint64_t key) {
    return key >> 32;
}

std::uint64_t ordinal_in(hwy::uint128_t key) {
    return key.hi;
}

/// Up to this length, comparing all pairs without a branch is faster than sorting.
constexpr std::int64_t longest_counted = 12;

/// While selecting, this many elements at a time are compared with the worst that is still in.
constexpr std::int64_t screened = 64;

template <class T>
class SortPlan : public Plan {
public:
    explicit SortPlan(const Problem& problem)
        : has_values_(problem.op() == "sort"), inversion_(problem.integer("descending") != 0 ? ~Ordinal{0} : 0) {
        const std::int64_t axis = problem.integer("axis");
        const TensorInfo input = problem.input(0), positions = problem.output(has_values_ ? 1 : 0);
        const Loop all{input.shape, {input.strides, problem.output(0).strides, positions.strides}};
        lines_ = all.without({axis}).coalesced();
        for (int operand = 0; operand < 3; ++operand) steps_[operand] = all.strides[operand][axis];
        length_ = input.shape[axis];
        kept_ = positions.shape[axis];
        room_ = std::min(length_, std::max(2 * kept_, screened) + screened);
        constexpr double bytes_per_element = 32;
        threads_ = lines_.count() == 1
                       ? 1
                       : threads_for(bytes_per_element * static_cast<double>(input.numel()), problem.thread_count());
        parts_ = static_cast<int>(std::min<std::int64_t>(threads_, lines_.count()));
    }

    std::size_t workspace_size() const override { return parts_ * round_up(room_, 16) * sizeof(Key); }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            if (part >= parts_) return;
            Key* keys = launch.workspace<Key>() + part * round_up(room_, 16);
            std::optional<hwy::Sorter> sorter;
            if (length_ > longest_counted) sorter.emplace();
            const Range lines = share(lines_.count(), part, parts_);
            Cursor<3> cursor(lines_, lines.begin);
            for (std::int64_t left = lines.size(); left > 0; --left, cursor.advance()) {
                const T* line = launch.input<T>(0) + cursor.offset(0);
                sorter ? select(line, keys, *sorter) : count_ranks(line, keys);
                std::int64_t* positions = launch.output<std::int64_t>(has_values_ ? 1 : 0) + cursor.offset(2);
                for (std::int64_t at = 0; at < kept_; ++at) positions[at * steps_[2]] = position_of(keys[at]);
                if (!has_values_) continue;
                T* values = launch.output<T>(0) + cursor.offset(1);
                for (std::int64_t at = 0; at < kept_; ++at)
                    values[at * steps_[1]] = line[position_of(keys[at]) * steps_[0]];
            }
        });
    }

private:
    using Ordinal = decltype(ordinal_of(T()));
    using Key = decltype(key_of(Ordinal(), 0));

    Ordinal ordinal_at(const T* line, std::int64_t at) const { return ordinal_of(line[at * steps_[0]]) ^ inversion_; }

    void count_ranks(const T* line, Key* keys) const {
        Ordinal ordinals[longest_counted];
        const std::int64_t length = length_;
        for (std::int64_t at = 0; at < length; ++at) ordinals[at] = ordinal_at(line, at);
        for (std::int64_t at = 0; at < length; ++at) {
            std::int64_t rank = 0;
            for (std::int64_t other = 0; other < at; ++other) rank += ordinals[other] <= ordinals[at];
            for (std::int64_t other = at + 1; other < length; ++other) rank += ordinals[other] < ordinals[at];
            keys[rank] = key_of(ordinals[at], at);
        }
    }

    /// Sorts a whole line of wide values by as many leading bits of their range as fit beside a position in 64, which
    /// is three times as fast, and then settles what those leave open. It gives the keys their positions only.
    void sort_by_leading_bits(const T* line, Key* keys, const hwy::Sorter& sorter) const {
        const std::int64_t length = length_;
        std::uint64_t* packed = reinterpret_cast<std::uint64_t*>(keys) + length;
        for (std::int64_t at = 0; at < length; ++at) packed[at] = ordinal_at(line, at);
        const auto [least, most] = std::ranges::minmax(std::span(packed, length));
        const int position_bits = std::bit_width(static_cast<std::uint64_t>(length));
        const int dropped = std::max(static_cast<int>(std::bit_width(most - least)) + position_bits - 64, 0);
        for (std::int64_t at = 0; at < length; ++at) packed[at] = (packed[at] - least) >> dropped << position_bits | at;
        sorter(packed, length, hwy::SortAscending());

        const std::uint64_t mask = (std::uint64_t{1} << position_bits) - 1;
        for (std::int64_t start = 0, stop = 0; start < length; start = stop) {
            const std::uint64_t lead = packed[start] | mask;
            for (; stop < length && (packed[stop] | mask) == lead; ++stop) keys[stop] = {packed[stop] & mask, 0};
            if (dropped == 0 || stop == start + 1) continue;
            for (std::int64_t at = start; at < stop; ++at) keys[at].hi = ordinal_at(line, position_of(keys[at]));
            if (!std::is_sorted(keys + start, keys + stop)) sorter(keys + start, stop - start, hwy::SortAscending());
        }
    }

    /// Leaves the first `kept_` keys in order. Whenever the room is full, the worse half of it goes.
    void select(const T* line, Key* keys, const hwy::Sorter& sorter) const {
        if constexpr (sizeof(T) == 8) {
            if (room_ == length_) return sort_by_leading_bits(line, keys, sorter);
        }
        std::int64_t count = room_;
        for (std::int64_t at = 0; at < count; ++at) keys[at] = key_of(ordinal_at(line, at), at);
        for (std::int64_t start = count;;) {
            sorter(keys, count, hwy::SortAscending());
            if (start == length_) return;
            count = kept_;
            const Ordinal worst = ordinal_in(keys[count - 1]);
            while (start < length_ && count + screened <= room_) {
                const std::int64_t stop = std::min(start + screened, length_);
                for (std::int64_t at = may_beat(line, start, stop, worst) ? start : stop; at < stop; ++at) {
                    const Ordinal ordinal = ordinal_at(line, at);
                    keys[count] = key_of(ordinal, at);
                    count += ordinal < worst;
                }
                start = stop;
            }
        }
    }

    bool may_beat(const T* line, std::int64_t start, std::int64_t stop, Ordinal worst) const {
        if (steps_[0] != 1) return true;
        Ordinal found = 0;
#pragma omp simd reduction(| : found)
        for (std::int64_t at = start; at < stop; ++at) found |= (ordinal_of(line[at]) ^ inversion_) < worst;
        return found != 0;
    }

    bool has_values_;
    Ordinal inversion_;

    /// Over the input, the values and the positions.
    Loop lines_;
    std::int64_t steps_[3];

    std::int64_t length_;
    std::int64_t kept_;

    /// The keys that a thread holds at once.
    std::int64_t room_;

    int threads_;
    int parts_;
};

}  // namespace

std::unique_ptr<Plan> prepare_sort(const Problem& problem) {
    if (problem.input(0).shape[problem.integer("axis")] > UINT32_MAX) return nullptr;
    return visit_dtype(problem.input(0).dtype, [&]<class T>(T) {
        return prepare_as<SortPlan<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>>>(problem);
    });
}

}  // namespace tenon::onednn
