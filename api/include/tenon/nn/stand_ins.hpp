// The machinery of nn::clone. Nothing here is for users.
//
// A module has no copy constructor, so a clone is made by moving: each listed member is swapped for a deep copy, the
// module is moved from, and its own members are swapped back. Its other members must be unchanged by the move.
#pragma once

#include <tenon/tensor.hpp>

#pragma GCC visibility push(default)
namespace tenon::internal {

/// The tensors and shared modules that one clone has copied so far, so that what is tied stays tied.
class Copies;

/// Copies of the members of one object, which take their places for a while.
class StandIns {
public:
    /// For the object that `clone` was given, and for one inside it.
    StandIns(const void* object, std::size_t size);
    StandIns(const void* object, std::size_t size, const StandIns& outer);

    /// Puts the object's own members back.
    ~StandIns();
    StandIns(const StandIns&) = delete;
    StandIns& operator=(const StandIns&) = delete;

    /// Notes that `copy` is to stand in for `member`.
    template <class T>
    void add(T& member, T copy) {
        add({&member, sizeof(T), std::make_shared<T>(std::move(copy)),
             [](void* a, void* b) { std::swap(*static_cast<T*>(a), *static_cast<T*>(b)); }});
    }

    /// A leaf with a copy of the tensor's elements; the same one each time.
    Tensor copy_of(const Tensor& tensor) const;

    /// Where the one copy of a shared module is kept; null at first.
    std::shared_ptr<void>& shared_copy_of(const void* original) const;

    /// Swaps the copies in, and moves them out again with the rest of the object.
    template <class T>
    T move_out_of(T& object) {
        swap_in();
        T copy(std::move(object));
        if (others_are_unchanged()) return copy;
        std::destroy_at(&object);  // NOLINT(bugprone-use-after-move)
        std::construct_at(&object, std::move(copy));
        fail_for_unlisted_member();
    }

private:
    struct StandIn {
        void* member;
        std::size_t size;
        std::shared_ptr<void> copy;
        void (*swap)(void*, void*);
    };

    void add(StandIn stand_in);
    void swap_in();
    bool others_are_unchanged() const;
    [[noreturn]] static void fail_for_unlisted_member();

    const std::byte* object_;
    std::size_t size_;
    std::shared_ptr<Copies> copies_;
    std::vector<StandIn> stand_ins_;
    /// The object as it was before the move; empty until the copies are swapped in.
    std::vector<std::byte> before_;
};

}  // namespace tenon::internal
#pragma GCC visibility pop
