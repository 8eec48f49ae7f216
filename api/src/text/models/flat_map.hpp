#pragma once

#include <cstdint>
#include <vector>

namespace tenon::text {

/// A hash table in one array, whose look-up usually reads one cache line. No key may have all bits set.
template <class Key, class Value>
class FlatMap {
public:
    /// Null if it is absent.
    const Value* find(Key key) const {
        const Slot& slot = slots_[place_of(key)];
        return slot.key == key ? &slot.value : nullptr;
    }

    void set(Key key, Value value) {
        if (2 * ++count_ > slots_.size()) grow();
        slots_[place_of(key)] = {key, value};
    }

private:
    static constexpr Key vacant = ~Key{};

    struct Slot {
        Key key = vacant;
        Value value = {};
    };

    std::size_t place_of(Key key) const {
        std::size_t place = (key * 0x9E3779B97F4A7C15) >> shift_;
        while (slots_[place].key != key && slots_[place].key != vacant) place = (place + 1) & (slots_.size() - 1);
        return place;
    }

    void grow() {
        std::vector<Slot> old(2 * slots_.size());
        old.swap(slots_);
        --shift_;
        for (const Slot& slot : old) {
            if (slot.key != vacant) slots_[place_of(slot.key)] = slot;
        }
    }

    std::vector<Slot> slots_ = std::vector<Slot>(16);
    int shift_ = 60;
    std::size_t count_ = 0;
};

}  // namespace tenon::text
