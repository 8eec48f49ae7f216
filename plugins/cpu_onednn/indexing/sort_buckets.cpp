// `sort` and a large `topk` of a few long lines, on which all threads work together. They deal the keys into buckets by
// their leading bits, and then take one bucket at a time, which fits the cache. It is bound by scattered stores.
#include <atomic>
#include <numeric>
#include <utility>

#include "batches.hpp"
#include "sort_keys.hpp"

namespace tenon::onednn {
namespace {

using Keys = std::span<std::uint64_t>;

constexpr std::int64_t shortest_line = 1 << 14;
constexpr int most_digit_bits = 11;

/// The keys in a thread's scratch memory. A larger bucket is left to quicksort.
constexpr std::int64_t most_in_scratch = 1 << 18;

/// Sorts keys that are nearly in order. It gives up, and says so, if they turn out not to be.
bool sort_by_insertion(Keys keys) {
    std::int64_t moves_left = 4 * std::ssize(keys);
    for (std::int64_t next = 1; next < std::ssize(keys) && moves_left >= 0; ++next) {
        const std::uint64_t key = keys[next];
        if (keys[next - 1] < key) continue;
        std::int64_t at = next;
        for (; at > 0 && key < keys[at - 1]; --at) keys[at] = keys[at - 1];
        keys[at] = key;
        moves_left -= next - at;
    }
    return moves_left >= 0;
}

/// Counts each key under its digit. With `to`, the counts are places there, to which the keys go.
template <class KeyAt, class Digit>
void count_keys(Range range, KeyAt key_at, Digit digit_of, std::uint32_t* counts, std::uint64_t* to = nullptr) {
    const auto count = [=](std::uint64_t key) { return counts[digit_of(key)]++; };
    if (to == nullptr) return in_batches(range, key_at, count, [](auto...) {});
    in_batches(range, key_at, count, [to](std::int64_t, std::uint64_t key, std::uint32_t place) { to[place] = key; });
}

/// Orders keys by the two leading digits of their lowest `bits`, which are chosen to tell most of them apart.
void sort_by_two_digits(Keys keys, int bits, std::uint64_t* scratch) {
    const int digit_bits = std::min({static_cast<int>(std::bit_width(keys.size())) / 2 + 3, most_digit_bits, bits / 2});
    const std::uint64_t digits = std::uint64_t{1} << digit_bits;
    std::uint64_t *from = keys.data(), *to = scratch;
    for (const int shift : {bits - 2 * digit_bits, bits - digit_bits}) {
        const auto key_at = [from](std::int64_t at) { return from[at]; };
        const auto digit_of = [shift, digits](std::uint64_t key) { return key >> shift & (digits - 1); };
        std::uint32_t places[1 << most_digit_bits];
        std::fill_n(places, digits, 0);
        count_keys({0, std::ssize(keys)}, key_at, digit_of, places);
        std::exclusive_scan(places, places + digits, places, 0U);
        count_keys({0, std::ssize(keys)}, key_at, digit_of, places, to);
        std::swap(from, to);
    }
}

/// The keys differ only in their lowest `bits`.
void sort_bucket(Keys keys, int bits, std::uint64_t* scratch, const hwy::Sorter& sorter) {
    const bool fits = std::ssize(keys) <= most_in_scratch;
    if (fits) sort_by_two_digits(keys, bits, scratch);
    if (!fits || !sort_by_insertion(keys)) sorter(keys.data(), keys.size(), hwy::SortAscending());
}

template <class T>
class BucketsPlan : public Plan {
public:
    BucketsPlan(const Problem& problem, const SortedLines& lines)
        : lines_(lines),
          bucket_bits_(std::min(static_cast<int>(std::bit_width<std::uint64_t>(lines.length)) - 11, most_digit_bits)),
          threads_(problem.thread_count()) {}

    std::size_t workspace_size() const override {
        return (lines_.length + threads_ * scratch_size()) * sizeof(std::uint64_t);
    }

    void run(const Launch& launch) const override {
        Cursor<3> cursor(lines_.others, 0);
        for (std::int64_t left = lines_.others.count(); left > 0; --left, cursor.advance()) sort_line(launch, cursor);
    }

private:
    struct Line {
        auto operator()(std::int64_t at) const { return ordinal_of(elements[at * step]) ^ inversion; }

        const T* elements;
        std::int64_t step;
        decltype(ordinal_of(T())) inversion;
    };

    std::int64_t scratch_size() const { return std::min(lines_.length, most_in_scratch); }

    void sort_line(const Launch& launch, const Cursor<3>& cursor) const {
        Line line{launch.input<T>(0) + cursor.offset(0), lines_.steps[0], 0};
        if (lines_.descends) line.inversion = ~line.inversion;
        const KeyPacking packing = packing_of(line);
        auto* const keys = launch.workspace<std::uint64_t>();
        const std::vector<std::uint32_t> ends = deal(line, packing, keys);
        std::atomic<std::size_t> next = 0;
        parallel(threads_, [&](int part) {
            const hwy::Sorter sorter;
            for (std::size_t bucket = next++; bucket < ends.size(); bucket = next++) {
                const Range ranks{bucket == 0 ? 0 : ends[bucket - 1], ends[bucket]};
                if (ranks.begin >= lines_.kept || ranks.size() == 0) continue;
                const Keys own(keys + ranks.begin, ranks.size());
                sort_bucket(own, packing.bits() - bucket_bits_, keys + lines_.length + part * scratch_size(), sorter);
                packing.settle_ties(own, sorter, line);
                lines_.write<T>(launch, cursor, {ranks.begin, std::min(ranks.end, lines_.kept)},
                                [packing, keys](std::int64_t rank) { return packing.position_of(keys[rank]); });
            }
        });
    }

    KeyPacking packing_of(const Line line) const {
        std::vector<std::uint64_t> extremes(2 * static_cast<std::size_t>(threads_));
        parallel(threads_, [&](int part) {
            const Range range = share(lines_.length, part, threads_);
            auto least = line(0), most = least;
            for (std::int64_t at = range.begin; at < range.end; ++at) {
                least = std::min(least, line(at));
                most = std::max(most, line(at));
            }
            extremes[part] = least;
            extremes[threads_ + part] = most;
        });
        return KeyPacking(std::ranges::min(extremes), std::ranges::max(extremes), lines_.length);
    }

    /// Fills `keys` bucket after bucket, and returns where each ends.
    std::vector<std::uint32_t> deal(const Line line, const KeyPacking packing, std::uint64_t* keys) const {
        const std::int64_t buckets = std::int64_t{1} << bucket_bits_;
        std::vector<std::uint32_t> places(threads_ * buckets);
        const auto count_all = [&](std::uint64_t* to) {
            parallel(threads_, [&](int part) {
                count_keys(
                    share(lines_.length, part, threads_), [=](std::int64_t at) { return packing.key_of(line(at), at); },
                    [shift = packing.bits() - bucket_bits_](std::uint64_t key) { return key >> shift; },
                    places.data() + part * buckets, to);
            });
        };
        count_all(nullptr);
        std::uint32_t total = 0;
        for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
            for (int part = 0; part < threads_; ++part) total += std::exchange(places[part * buckets + bucket], total);
        }
        count_all(keys);
        return {places.end() - buckets, places.end()};
    }

    SortedLines lines_;
    int bucket_bits_;
    int threads_;
};

}  // namespace

std::unique_ptr<Plan> prepare_sort_buckets(const Problem& problem) {
    const SortedLines lines(problem);
    // Many lines are better shared out whole, once each thread's part of one would be short.
    const bool is_long =
        lines.length >= shortest_line * std::min<std::int64_t>(lines.others.count(), problem.thread_count());
    if (!is_long || lines.length > UINT32_MAX || 16 * lines.kept < lines.length) return nullptr;
    return visit_dtype(problem.input(0).dtype, [&]<class T>(T) -> std::unique_ptr<Plan> {
        return std::make_unique<BucketsPlan<Sortable<T>>>(problem, lines);
    });
}

}  // namespace tenon::onednn
