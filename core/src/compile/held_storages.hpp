// The storages that a recording has met, numbered as the buffers of its graph.
#pragma once

#include "graph/interpret.hpp"

namespace tenon::internal {

class HeldStorages {
public:
    using Access = Storage::Access;

    std::size_t size() const { return held_.size(); }

    /// Its number, or `size()`.
    std::size_t find(const Storage& storage) const;

    /// Returns its number. A placeholder counts as made by the graph, and so does an op's new output.
    std::size_t hold(const std::shared_ptr<Storage>& storage, bool is_new_output = false);

    void note_write(std::size_t number);

    /// Whether the recorded work has to run before that access.
    bool stands_in_the_way(const Storage& storage, Access access) const;

    /// Whether another recording's work has to.
    bool is_claimed_by_others(const Storage& storage, Access access) const;

    /// Whether much memory is alive only because the work that reads it has yet to run.
    bool holds_too_much();

    /// While work is waiting, its inputs are kept alive, and all its storages are claimed against other threads.
    bool is_waiting() const { return is_waiting_; }

    /// Fills in the outputs, which are what the graph has made and something still holds.
    Bindings& bind();

    /// These need `bind` first.
    bool have_kinds_of(const Graph& graph) const;
    void set_kinds(Graph& graph) const;
    void mark_outputs_lost();

    /// The stand-in for a buffer, which is added to `graph` if it has none.
    const std::shared_ptr<Storage>& stand_in(Graph& graph, std::size_t number) const;

    /// Call either once the work has run, after `bind`. With the first, what comes next is taken to run at once.
    void stop_waiting();
    void clear();

private:
    struct Held {
        const Storage* address;

        /// It keeps the address from being used again. Empty for an input that `bindings_` holds.
        std::weak_ptr<Storage> weak;

        std::size_t bytes;
        Device device;
        bool is_made;
        Access access;
        std::size_t slot = 0;
    };

    std::size_t slot_of(const Storage* address) const;
    GraphBuffer::Kind kind_of(std::size_t number) const;
    void drop_claims();

    std::vector<Held> held_;
    Bindings bindings_;
    bool is_waiting_ = true;
    std::size_t unchecked_bytes_ = 0;

    /// A hash table by address, of numbers plus one.
    std::vector<std::uint32_t> slots_ = std::vector<std::uint32_t>(64);
};

}  // namespace tenon::internal
