// `sort` and `topk`. Each element becomes one unsigned key, with its value's rank above its position. All keys then
// differ, so Highway's vectorised quicksort is stable on them. Threads share the lines, and one line is one thread's.
#include <optional>
#include <span>

#include "sort_keys.hpp"

namespace tenon::onednn {
namespace {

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

/// Up to this many are selected by putting each new candidate in its place.
constexpr std::int64_t most_inserted = 16;

/// While selecting, this many elements at a time are compared with the worst that is still in.
constexpr std::int64_t screened = 64;

template <class T>
class SortPlan : public Plan {
public:
    explicit SortPlan(const Problem& problem)
        : lines_(problem), inversion_(lines_.descends ? ~Ordinal{0} : 0), length_(lines_.length), kept_(lines_.kept) {
        room_ = std::min(length_, std::max(2 * kept_, screened) + screened);
        constexpr double bytes_per_element = 32;
        threads_ = lines_.others.count() == 1
                       ? 1
                       : threads_for(bytes_per_element * static_cast<double>(problem.input(0).numel()),
                                     problem.thread_count());
        parts_ = static_cast<int>(std::min<std::int64_t>(threads_, lines_.others.count()));
    }

    std::size_t workspace_size() const override { return parts_ * round_up(room_, 16) * sizeof(Key); }

    void run(const Launch& launch) const override {
        parallel(threads_, [&](int part) {
            if (part >= parts_) return;
            Key* keys = launch.workspace<Key>() + part * round_up(room_, 16);
            std::optional<hwy::Sorter> sorter;
            if (length_ > longest_counted && kept_ > most_inserted) sorter.emplace();
            const Range lines = share(lines_.others.count(), part, parts_);
            Cursor<3> cursor(lines_.others, lines.begin);
            for (std::int64_t left = lines.size(); left > 0; --left, cursor.advance()) {
                const T* line = launch.input<T>(0) + cursor.offset(0);
                if (sorter) {
                    select(line, keys, *sorter);
                } else {
                    length_ > longest_counted ? insert_best(line, keys) : count_ranks(line, keys);
                }
                lines_.write<T>(launch, cursor, {0, kept_},
                                [keys](std::int64_t rank) { return position_of(keys[rank]); });
            }
        });
    }

private:
    using Ordinal = decltype(ordinal_of(T()));
    using Key = decltype(key_of(Ordinal(), 0));

    Ordinal ordinal_at(const T* line, std::int64_t at) const {
        return ordinal_of(line[at * lines_.steps[0]]) ^ inversion_;
    }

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

    void insert_best(const T* line, Key* keys) const {
        const std::int64_t kept = kept_, length = length_;
        const auto insert = [keys](Key key, std::int64_t count) {
            for (std::int64_t at = 0; at < count; ++at) {
                const Key other = keys[at];
                const bool is_before = key < other;
                keys[at] = is_before ? key : other;
                key = is_before ? other : key;
            }
            return key;
        };
        for (std::int64_t at = 0; at < kept; ++at) keys[at] = insert(key_of(ordinal_at(line, at), at), at);
        for (std::int64_t start = kept; start < length; start += screened) {
            const std::int64_t stop = std::min(start + screened, length);
            if (start > kept * screened && !may_beat(line, start, stop, ordinal_in(keys[kept - 1]))) continue;
            for (std::int64_t at = start; at < stop; ++at) {
                const Ordinal ordinal = ordinal_at(line, at);
                if (ordinal < ordinal_in(keys[kept - 1])) insert(key_of(ordinal, at), kept);
            }
        }
    }

    /// Sorts a whole line of wide values as packed keys, which is three times as fast. It gives the keys their
    /// positions only.
    void sort_packed(const T* line, Key* keys, const hwy::Sorter& sorter) const {
        const std::span packed(reinterpret_cast<std::uint64_t*>(keys) + length_, length_);
        for (std::int64_t at = 0; at < std::ssize(packed); ++at) packed[at] = ordinal_at(line, at);
        const auto [least, most] = std::ranges::minmax(packed);
        const KeyPacking packing(least, most, length_);
        for (std::int64_t at = 0; at < std::ssize(packed); ++at) packed[at] = packing.key_of(packed[at], at);
        sorter(packed.data(), packed.size(), hwy::SortAscending());
        packing.settle_ties(packed, sorter, [&](std::int64_t at) { return ordinal_at(line, at); });
        for (std::int64_t at = 0; at < std::ssize(packed); ++at)
            keys[at] = key_of(Ordinal(), packing.position_of(packed[at]));
    }

    /// Leaves the first `kept_` keys in order. Whenever the room is full, the worse half of it goes.
    void select(const T* line, Key* keys, const hwy::Sorter& sorter) const {
        if constexpr (sizeof(T) == 8) {
            if (room_ == length_) return sort_packed(line, keys, sorter);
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
        if (lines_.steps[0] != 1) return true;
        Ordinal found = 0;
#pragma omp simd reduction(| : found)
        for (std::int64_t at = start; at < stop; ++at) found |= (ordinal_of(line[at]) ^ inversion_) < worst;
        return found != 0;
    }

    SortedLines lines_;
    Ordinal inversion_;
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
    return visit_dtype(problem.input(0).dtype, [&]<class T>(T) { return prepare_as<SortPlan<Sortable<T>>>(problem); });
}

}  // namespace tenon::onednn
