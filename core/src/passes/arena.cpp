#include "arena.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <set>

namespace tenon::internal {
namespace {

// The search ends within this much of the peak, which padding needs, or when it has taken some tens of milliseconds.
constexpr std::size_t slack_bytes = 1024;
constexpr std::size_t work_limit = 10'000'000;
constexpr std::size_t most_rounds = 64;

/// Beyond this many, placing each by a look at all others would take too long.
constexpr std::size_t most_searched = 3000;

/// Gives each lifetime in turn the lowest gap that is free for all its life.
ArenaLayout place_in_order(const std::vector<Lifetime>& lifetimes, const std::vector<std::size_t>& order) {
    const auto may_share = [](const Lifetime& a, const Lifetime& b) { return a.last < b.first || b.last < a.first; };
    ArenaLayout layout{std::vector<std::size_t>(lifetimes.size())};
    std::vector<std::size_t> placed;  // by offset
    for (const std::size_t next : order) {
        const Lifetime& wanted = lifetimes[next];
        std::size_t offset = 0;
        for (const std::size_t other : placed) {
            if (may_share(lifetimes[other], wanted)) continue;
            if (offset + wanted.bytes <= layout.offsets[other]) break;
            const std::size_t end = layout.offsets[other] + lifetimes[other].bytes;
            offset = std::max(offset, (end + wanted.alignment - 1) / wanted.alignment * wanted.alignment);
        }
        layout.offsets[next] = offset;
        layout.bytes = std::max(layout.bytes, offset + wanted.bytes);
        const auto by_offset = [&](auto a, auto b) { return layout.offsets[a] < layout.offsets[b]; };
        placed.insert(std::upper_bound(placed.begin(), placed.end(), next, by_offset), next);
    }
    return layout;
}

/// Goes through the steps as an allocator would, with the smallest gap that fits.
class Sweep {
public:
    ArenaLayout place(const std::vector<Lifetime>& lifetimes, std::vector<std::size_t> order) {
        std::ranges::stable_sort(order, {}, [&](std::size_t at) { return lifetimes[at].first; });
        ArenaLayout layout{std::vector<std::size_t>(lifetimes.size())};
        const auto padded = [&](std::size_t at) { return (lifetimes[at].bytes + 255) / 256 * 256; };
        std::multimap<std::size_t, std::size_t> alive;  // by last step
        add_gap(0, SIZE_MAX);
        for (const std::size_t next : order) {
            for (auto dead = alive.begin(); dead != alive.end() && dead->first < lifetimes[next].first;
                 dead = alive.erase(dead))
                release(layout.offsets[dead->second], padded(dead->second));
            const auto [size, offset] = *by_size_.lower_bound({padded(next), 0});
            remove_gap(by_offset_.find(offset));
            if (size > padded(next)) add_gap(offset + padded(next), size - padded(next));
            layout.offsets[next] = offset;
            layout.bytes = std::max(layout.bytes, offset + lifetimes[next].bytes);
            alive.emplace(lifetimes[next].last, next);
        }
        return layout;
    }

private:
    using Gaps = std::map<std::size_t, std::size_t>;

    void add_gap(std::size_t offset, std::size_t size) {
        by_offset_.emplace(offset, size);
        by_size_.emplace(size, offset);
    }

    std::size_t remove_gap(Gaps::iterator gap) {
        const std::size_t size = gap->second;
        by_size_.erase({size, gap->first});
        by_offset_.erase(gap);
        return size;
    }

    void release(std::size_t offset, std::size_t size) {
        if (const auto after = by_offset_.find(offset + size); after != by_offset_.end()) size += remove_gap(after);
        auto before = by_offset_.lower_bound(offset);
        if (before != by_offset_.begin() && (--before, before->first + before->second == offset)) {
            offset = before->first;
            size += remove_gap(before);
        }
        add_gap(offset, size);
    }

    Gaps by_offset_;
    std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

std::vector<std::size_t> largest_first(const std::vector<Lifetime>& lifetimes) {
    std::vector<std::size_t> order;
    for (std::size_t at = 0; at < lifetimes.size(); ++at) {
        if (lifetimes[at].bytes > 0) order.push_back(at);
    }
    std::ranges::stable_sort(order, std::greater(), [&](std::size_t at) { return lifetimes[at].bytes; });
    return order;
}

}  // namespace

Peak peak_of(const std::vector<Lifetime>& lifetimes) {
    std::vector<std::size_t> loads(1);
    for (const Lifetime& lifetime : lifetimes) {
        loads.resize(std::max(loads.size(), lifetime.last + 2));
        loads[lifetime.first] += lifetime.bytes;
        loads[lifetime.last + 1] -= lifetime.bytes;
    }
    std::partial_sum(loads.begin(), loads.end(), loads.begin());
    const auto highest = std::ranges::max_element(loads);
    return {static_cast<std::size_t>(highest - loads.begin()), *highest};
}

ArenaLayout plan_arena(const std::vector<Lifetime>& lifetimes) {
    const std::vector<std::size_t> order = largest_first(lifetimes);
    if (order.empty() || order.size() > most_searched) return Sweep().place(lifetimes, order);

    const Peak peak = peak_of(lifetimes);
    const std::size_t enough = peak.bytes + slack_bytes;
    const std::size_t rounds = std::clamp<std::size_t>(work_limit / (order.size() * order.size()), 1, most_rounds);

    ArenaLayout best{{}, SIZE_MAX};
    const auto try_order = [&](auto&& key) {
        std::vector<std::size_t> other = order;
        std::ranges::stable_sort(other, std::greater(), [&](std::size_t at) { return key(lifetimes[at]); });
        for (std::size_t round = 0; round < rounds && best.bytes > enough; ++round) {
            const ArenaLayout layout = place_in_order(lifetimes, other);
            if (layout.bytes < best.bytes) best = layout;
            // What sticks out above the peak chooses first in the next round.
            std::ranges::stable_partition(
                other, [&](std::size_t at) { return layout.offsets[at] + lifetimes[at].bytes > enough; });
        }
    };
    try_order([](const Lifetime& each) { return each.bytes; });
    const auto is_at_peak = [&](const Lifetime& each) { return each.first <= peak.step && peak.step <= each.last; };
    // What is alive at the peak leaves no gap if it comes first. Stacked with the last to die at the bottom, as
    // backward frees what forward saved, it leaves one gap for all that comes later.
    try_order([&](const Lifetime& each) { return is_at_peak(each) ? each.last + 1 : 0; });
    try_order([&](const Lifetime& each) { return is_at_peak(each) ? each.last - each.first + 1 : 0; });
    try_order([&](const Lifetime& each) { return is_at_peak(each); });
    try_order([](const Lifetime& each) { return each.last - each.first; });
    return best;
}

}  // namespace tenon::internal
