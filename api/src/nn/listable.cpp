#include <tenon/nn/listable.hpp>

#include <array>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace tenon::internal {
namespace {

/// Every Listable, by its address.
struct Census {
    struct Entry {
        /// Rises as they are made, and goes along when one is moved.
        std::uint64_t birth = 0;
        bool was_listed = false;
    };

    std::mutex mutex;
    std::map<std::uintptr_t, Entry> entries;
    std::uint64_t count = 0;
};

Census& census() {
    static auto* const instance = new Census;
    return *instance;
}

/// The parts of `object` that no member covers.
std::vector<Bytes> gaps_in(Bytes object, List<Bytes> accounted) {
    std::vector<Bytes> members(accounted.begin(), accounted.end()), gaps;
    std::erase_if(members, [&](const Bytes& each) { return each.begin < object.begin || each.end > object.end; });
    std::ranges::sort(members, {}, &Bytes::begin);
    members.push_back({object.end, object.end});
    for (const Bytes& member : members) {
        if (object.begin < member.begin) gaps.push_back({object.begin, member.begin});
        object.begin = std::max(object.begin, member.end);
    }
    return gaps;
}

}  // namespace

Listable::Listable() noexcept {
    const std::lock_guard lock(census().mutex);
    census().entries[bytes_of(*this).begin] = {++census().count};
}

Listable::Listable(const Listable& other) noexcept {
    const std::lock_guard lock(census().mutex);
    census().entries[bytes_of(*this).begin] = {census().entries[bytes_of(other).begin].birth};
}

Listable::~Listable() {
    const std::lock_guard lock(census().mutex);
    census().entries.erase(bytes_of(*this).begin);
}

void mark_listed(const Listable& listable) {
    const std::lock_guard lock(census().mutex);
    census().entries[bytes_of(listable).begin].was_listed = true;
}

bool holds_unlisted(const Listable& owner, Bytes object, List<Bytes> accounted) {
    const std::lock_guard lock(census().mutex);
    const auto& entries = census().entries;
    return std::ranges::any_of(gaps_in(object, accounted), [&](const Bytes& gap) {
        return std::any_of(entries.lower_bound(gap.begin), entries.lower_bound(gap.end),
                           [&](const auto& entry) { return entry.first != bytes_of(owner).begin; });
    });
}

// A container's elements lie elsewhere, so it is known by its pointers to them. Bytes that the module has never written
// may hold stale ones. Those lead to nothing, to what is older than the module, or to what another module lists.
const char* find_unlisted_container(const Listable& owner, Bytes object, List<Bytes> accounted) {
    const std::lock_guard lock(census().mutex);
    const auto& entries = census().entries;
    const std::uint64_t birth = entries.at(bytes_of(owner).begin).birth;
    const auto is_orphan = [&](std::uintptr_t address) {
        const auto found = entries.find(address);
        return found != entries.end() && found->second.birth > birth && !found->second.was_listed;
    };
    std::array<std::uintptr_t, 3> words;
    for (const Bytes& gap : gaps_in(object, accounted)) {
        for (std::uintptr_t at = (gap.begin + sizeof at - 1) / sizeof at * sizeof at; at + sizeof words <= gap.end;
             at += sizeof at) {
            std::memcpy(&words, reinterpret_cast<const void*>(at), sizeof words);
            // A vector is its begin, its end, and the end of its capacity.
            if (words[0] < words[1] && words[1] <= words[2] && is_orphan(words[0])) return "vector";
            // A map points at its root, its first node and its last. A node holds four words, the key, and the value.
            for (const std::size_t key : {sizeof(std::int64_t), sizeof(std::string)}) {
                if (std::ranges::all_of(words, [&](auto node) { return is_orphan(node + 4 * sizeof node + key); }))
                    return "map";
            }
        }
    }
    return nullptr;
}

}  // namespace tenon::internal
