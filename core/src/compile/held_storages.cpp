#include "held_storages.hpp"

namespace tenon::internal {
namespace {

constexpr std::size_t most_orphaned_bytes = 256 << 20;

}  // namespace

std::size_t HeldStorages::slot_of(const Storage* address) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t slot = (reinterpret_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15 >> 32) & mask;
    while (slots_[slot] != 0 && held_[slots_[slot] - 1].address != address) slot = (slot + 1) & mask;
    return slot;
}

std::size_t HeldStorages::find(const Storage& storage) const {
    const std::size_t entry = slots_[slot_of(&storage)];
    return entry != 0 ? entry - 1 : size();
}

std::size_t HeldStorages::hold(const std::shared_ptr<Storage>& storage, bool is_new_output) {
    const std::size_t slot = slot_of(storage.get());
    if (slots_[slot] != 0) return slots_[slot] - 1;

    const bool is_made = is_new_output || storage->is_placeholder(), is_kept = is_waiting_ && !is_made;
    Held& held = held_.emplace_back(Held{
        storage.get(), {}, storage->bytes(), storage->device(), is_made, is_made ? Access::write : Access::read, slot});
    slots_[slot] = size();
    bindings_.push_back({is_kept ? storage : nullptr});
    if (is_kept) unchecked_bytes_ += held.bytes;
    if (!is_kept) held.weak = storage;
    if (is_waiting_) storage->claim(held.access);

    if (2 * size() > slots_.size()) {
        slots_.assign(4 * slots_.size(), 0);
        for (std::size_t number = 0; number < size(); ++number)
            slots_[held_[number].slot = slot_of(held_[number].address)] = number + 1;
    }
    return size() - 1;
}

void HeldStorages::note_write(std::size_t number) {
    if (std::exchange(held_[number].access, Access::write) == Access::write || !is_waiting_) return;
    bindings_[number].storage->claim(Access::write);
    bindings_[number].storage->drop_claim(Access::read);
}

bool HeldStorages::stands_in_the_way(const Storage& storage, Access access) const {
    const std::size_t number = find(storage);
    return number < size() && (access == Access::write || held_[number].access == Access::write);
}

bool HeldStorages::is_claimed_by_others(const Storage& storage, Access access) const {
    const std::size_t number = is_waiting_ ? find(storage) : size();
    return storage.is_claimed_against(access, number < size() ? std::optional(held_[number].access) : std::nullopt);
}

bool HeldStorages::holds_too_much() {
    if (unchecked_bytes_ < most_orphaned_bytes) return false;
    unchecked_bytes_ = 0;
    std::size_t orphaned = 0;
    for (const Binding& binding : bindings_)
        orphaned += binding.storage.use_count() == 1 ? binding.storage->bytes() : 0;
    return orphaned >= most_orphaned_bytes;
}

Bindings& HeldStorages::bind() {
    for (std::size_t number = 0; number < size(); ++number) {
        if (held_[number].is_made) bindings_[number].storage = held_[number].weak.lock();
    }
    return bindings_;
}

GraphBuffer::Kind HeldStorages::kind_of(std::size_t number) const {
    if (!held_[number].is_made) return GraphBuffer::Kind::input;
    return bindings_[number].storage ? GraphBuffer::Kind::output : GraphBuffer::Kind::temporary;
}

bool HeldStorages::have_kinds_of(const Graph& graph) const {
    if (graph.buffers.size() != size()) return false;
    for (std::size_t number = 0; number < size(); ++number) {
        if (graph.buffers[number].kind != kind_of(number)) return false;
    }
    return true;
}

void HeldStorages::set_kinds(Graph& graph) const {
    for (std::size_t number = 0; number < size(); ++number) {
        stand_in(graph, number);
        graph.buffers[number].kind = kind_of(number);
    }
}

void HeldStorages::mark_outputs_lost() {
    for (std::size_t number = 0; number < size(); ++number) {
        if (kind_of(number) == GraphBuffer::Kind::output) bindings_[number].storage->mark_lost();
    }
}

const std::shared_ptr<Storage>& HeldStorages::stand_in(Graph& graph, std::size_t number) const {
    if (number >= graph.buffers.size()) graph.buffers.resize(number + 1);
    std::shared_ptr<Storage>& storage = graph.buffers[number].stand_in;
    if (!storage) storage = Storage::stand_in(held_[number].device, held_[number].bytes, number);
    return storage;
}

void HeldStorages::drop_claims() {
    for (std::size_t number = 0; is_waiting_ && number < size(); ++number) {
        if (bindings_[number].storage) bindings_[number].storage->drop_claim(held_[number].access);
    }
}

void HeldStorages::stop_waiting() {
    drop_claims();
    is_waiting_ = false;
    unchecked_bytes_ = 0;
    for (std::size_t number = 0; number < size(); ++number) {
        if (bindings_[number].storage) held_[number].weak = std::exchange(bindings_[number].storage, nullptr);
    }
}

void HeldStorages::clear() {
    drop_claims();
    for (const Held& held : held_) slots_[held.slot] = 0;
    held_.clear();
    bindings_.resize(0);
    is_waiting_ = true;
    unchecked_bytes_ = 0;
}

}  // namespace tenon::internal
