// The plan cache. A hit allocates nothing, and mostly compares pointers, since results share their plan's layouts.
#include <list>
#include <mutex>
#include <unordered_map>

#include "plan.hpp"
#include "process/hash.hpp"
#include "tuning/rehearsal.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t capacity = 4096;

/// Calls `visit(layout, detail)` for each operand, until it returns false. `detail` holds alignment and aliasing.
template <class Visit>
bool visit_operands(const Request& request, Visit&& visit) {
    const auto one = [&](ArrayRef operand, int alias) {
        return operand ? visit(&operand->layout_ptr(), alignment_of(*operand) + 32 * alias) : visit(nullptr, alias);
    };
    for (const ArrayRef input : request.signature.inputs) {
        if (!one(input, 0)) return false;
    }
    for (std::size_t at = 0; at < request.signature.destinations.size(); ++at) {
        if (!one(request.signature.destinations[at], request.aliases[at] + 2)) return false;
    }
    return true;
}

std::size_t hash_of(const Request& request) {
    std::size_t hash = mix(reinterpret_cast<std::uintptr_t>(&request.op), request.signature.attributes.hash());
    visit_operands(request, [&](const LayoutPtr* layout, int detail) {
        hash = mix(hash, (layout != nullptr ? (*layout)->hash() : 0) + detail);
        return true;
    });
    return hash;
}

/// An owning copy of a request.
class Key {
public:
    explicit Key(const Request& request)
        : op_(&request.op), dispatch_(request.dispatch), attributes_(request.signature.attributes) {
        visit_operands(request, [&](const LayoutPtr* layout, int detail) {
            operands_.push_back({layout != nullptr ? *layout : nullptr, detail});
            return true;
        });
    }

    bool matches(const Request& request) const {
        const Signature& signature = request.signature;
        if (op_ != &request.op || dispatch_ != request.dispatch || attributes_ != signature.attributes ||
            operands_.size() != signature.inputs.size() + signature.destinations.size()) {
            return false;
        }
        const Operand* next = operands_.data();
        return visit_operands(request, [&](const LayoutPtr* layout, int detail) {
            const Operand& ours = *next++;
            if (ours.detail != detail || (layout != nullptr) != (ours.layout != nullptr)) return false;
            return layout == nullptr || *layout == ours.layout || **layout == *ours.layout;
        });
    }

private:
    struct Operand {
        LayoutPtr layout;
        int detail;
    };

    const Op* op_;
    Dispatch dispatch_;
    Attributes attributes_;
    std::vector<Operand> operands_;
};

}  // namespace

class PlanCache {
public:
    std::shared_ptr<const Plan> find(std::size_t hash, const Request& request) {
        const std::lock_guard lock(mutex_);
        const Entry* entry = look_up(hash, request);
        return entry != nullptr ? entry->plan : nullptr;
    }

    /// Returns `plan`, or one that another thread has made meanwhile. The evicted one is destroyed outside the lock.
    std::shared_ptr<const Plan> keep(std::size_t hash, const Request& request,
                                     const std::shared_ptr<const Plan>& plan) {
        Entries evicted;
        const std::lock_guard lock(mutex_);
        if (const Entry* entry = look_up(hash, request)) return entry->plan;
        entries_.push_front({hash, Key(request), plan});
        by_hash_.emplace(hash, entries_.begin());
        if (entries_.size() > capacity) evict_oldest(evicted);
        return plan;
    }

private:
    struct Entry {
        std::size_t hash;
        Key key;
        std::shared_ptr<const Plan> plan;
    };

    using Entries = std::list<Entry>;

    const Entry* look_up(std::size_t hash, const Request& request) {
        for (auto at = by_hash_.find(hash); at != by_hash_.end() && at->first == hash; ++at) {
            if (!at->second->key.matches(request)) continue;
            entries_.splice(entries_.begin(), entries_, at->second);
            return &*at->second;
        }
        return nullptr;
    }

    void evict_oldest(Entries& evicted) {
        const auto oldest = std::prev(entries_.end());
        auto at = by_hash_.equal_range(oldest->hash).first;
        while (at->second != oldest) ++at;
        by_hash_.erase(at);
        evicted.splice(evicted.begin(), entries_, oldest);
    }

    std::mutex mutex_;
    Entries entries_;  // the most recently used first
    std::unordered_multimap<std::size_t, Entries::iterator> by_hash_;
};

std::shared_ptr<const Plan> find_plan(const Request& request) {
    static auto* const cache = new PlanCache;
    const std::size_t hash = hash_of(request);
    if (auto plan = cache->find(hash, request)) return plan;
    Rehearsal* const rehearsal = Rehearsal::active;
    if (rehearsal == nullptr) return cache->keep(hash, request, std::make_shared<const Plan>(request));

    if (!rehearsal->plans) rehearsal->plans = std::make_shared<PlanCache>();
    if (auto plan = rehearsal->plans->find(hash, request)) return plan;
    const auto plan = std::make_shared<const Plan>(request);
    if (plan->is_tentative()) rehearsal->tentative.push_back(plan);
    return (plan->is_tentative() ? *rehearsal->plans : *cache).keep(hash, request, plan);
}

}  // namespace tenon::internal
