// Fingerprints of how values were computed, by which two runs of a function can be compared without reading any.
#pragma once

#include <tenon/core/op.hpp>

#include <map>

namespace tenon::internal {

/// For each storage, a hash of the ops, numbers and outside tensors that its content has come from.
class Lineage {
public:
    /// While it lives, `lineage` follows this thread's work, as do those of the scopes around it.
    class Scope {
    public:
        explicit Scope(Lineage& lineage) : lineage_(lineage), outer_(std::exchange(innermost_, this)) {}
        ~Scope() { innermost_ = outer_; }
        Scope(const Scope&) = delete;
        Scope& operator=(const Scope&) = delete;

    private:
        friend class Lineage;
        Lineage& lineage_;
        const Scope* outer_;
    };

    static bool is_followed() { return innermost_ != nullptr; }

    /// `outputs` have been written by an op. Those that were not its destinations lose any earlier history.
    static void note(const Op& op, const Signature& signature, List<Array> outputs);

    /// Starts an array's history afresh from a hash of its content.
    static void note_content(const Array& array, std::size_t hash);

    /// Makes an array stand for the function's input at `position`, whichever memory it has.
    void name_input(const Array& array, std::size_t position);

    std::size_t fingerprint_of(const Array& array);

    /// Forgets what is gone. Of outside tensors it keeps the addresses taken, so that no other passes for one.
    void prune();

private:
    struct Entry {
        std::size_t hash = 0;
        bool is_outside = false;
    };

    static inline thread_local const Scope* innermost_ = nullptr;
    std::map<std::weak_ptr<Storage>, Entry, std::owner_less<>> entries_;
};

}  // namespace tenon::internal
