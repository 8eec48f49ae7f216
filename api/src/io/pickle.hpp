// Parsing Python's pickles. Nothing is run or looked up: a call is noted as a value like any other.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace tenon::internal {

/// Values may be shared, and may hold themselves.
struct PickleValue {
    enum class Kind {
        none,
        boolean,
        integer,
        real,
        text,
        /// Bytes, a set, or an integer beyond 64 bits, whose content is not kept.
        opaque,
        /// A tuple or a list.
        sequence,
        /// Its items are keys and values in turn.
        dict,
        /// A class or function, whose text is "module.name".
        global,
        /// Its items are a global, a sequence of arguments, and any keys and values that the result was given.
        call,
        /// Something that is stored outside the pickle. Its one item says what.
        persistent,
    };

    Kind kind;
    std::int64_t integer = 0;
    double real = 0;
    std::string_view text = {};
    std::vector<const PickleValue*> items = {};
};

/// One pickle of protocol 2 to 5. The bytes must outlive it.
class Pickle {
public:
    /// Parses the pickle that `bytes` starts with. `check_global` is given each "module.name", to throw if it likes.
    Pickle(std::string_view bytes, void (*check_global)(std::string_view));
    Pickle(const Pickle&) = delete;
    Pickle& operator=(const Pickle&) = delete;

    const PickleValue& root() const { return *root_; }
    const std::deque<PickleValue>& values() const { return values_; }

    /// How many of the bytes it took.
    std::size_t size() const { return size_; }

private:
    class Parser;

    std::deque<PickleValue> values_;
    std::deque<std::string> global_names_;
    const PickleValue* root_ = nullptr;
    std::size_t size_ = 0;
};

}  // namespace tenon::internal
