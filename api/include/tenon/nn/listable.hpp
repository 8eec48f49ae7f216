// How a member that TENON_MEMBERS lacks is noticed. Nothing here is for users.
//
// C++ cannot list a struct's members. But modules, parameters and buffers can note where they live, and one that lives
// inside a module is a member of it.
#pragma once

#include <tenon/core/small_vector.hpp>

#include <cstdint>

#pragma GCC visibility push(default)
namespace tenon::internal {

/// The base of all that TENON_MEMBERS lists.
class Listable {
public:
    Listable() noexcept;
    Listable(const Listable& other) noexcept;
    Listable& operator=(const Listable&) = default;
    ~Listable();
};

/// The addresses from `begin` up to `end`.
struct Bytes {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
};

template <class T>
Bytes bytes_of(const T& object) {
    const auto begin = reinterpret_cast<std::uintptr_t>(std::addressof(object));
    return {begin, begin + sizeof(T)};
}

/// From the lowest address of the two to the highest.
inline Bytes joined(Bytes a, Bytes b) {
    return {std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

/// Notes that some module lists it.
void mark_listed(const Listable& listable);

/// Whether a Listable lies within `owner`, which takes up `object`, and outside the members that are `accounted` for.
bool holds_unlisted(const Listable& owner, Bytes object, List<Bytes> accounted);

/// "vector" or "map" if the same bytes hold one whose elements nothing has ever listed; else null. Ask once a walk has
/// ended.
const char* find_unlisted_container(const Listable& owner, Bytes object, List<Bytes> accounted);

}  // namespace tenon::internal
#pragma GCC visibility pop
