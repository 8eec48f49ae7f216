// A pickle is a program for a stack machine: each opcode is a byte, followed by its argument if it has one.
#include "pickle.hpp"

#include <tenon/core/error.hpp>

#include <bit>

namespace tenon::internal {
namespace {

using Kind = PickleValue::Kind;

constexpr std::size_t most_opcodes = 1 << 22;
constexpr std::size_t longest_global = 200;

/// By the names of Python's `pickletools`.
enum class Opcode : std::uint8_t {
    append = 'a',
    appends = 'e',
    additems = 0x90,
    binbytes = 'B',
    binfloat = 'G',
    binget = 'h',
    binint = 'J',
    binint1 = 'K',
    binint2 = 'M',
    binpersid = 'Q',
    binput = 'q',
    binstring = 'T',
    binunicode = 'X',
    build = 'b',
    empty_dict = '}',
    empty_list = ']',
    empty_set = 0x8F,
    empty_tuple = ')',
    frame = 0x95,
    global = 'c',
    long1 = 0x8A,
    long_binget = 'j',
    long_binput = 'r',
    mark = '(',
    memoize = 0x94,
    newfalse = 0x89,
    newtrue = 0x88,
    none = 'N',
    proto = 0x80,
    reduce = 'R',
    setitem = 's',
    setitems = 'u',
    short_binbytes = 'C',
    short_binstring = 'U',
    short_binunicode = 0x8C,
    stack_global = 0x93,
    stop = '.',
    tuple = 't',
    tuple1 = 0x85,
    tuple2 = 0x86,
    tuple3 = 0x87,
};

/// All the others, each with its byte in front of its name.
constexpr const char* refused_opcodes[] = {
    "IINT",
    "LLONG",
    "SSTRING",
    "VUNICODE",
    "FFLOAT",
    "lLIST",
    "dDICT",
    "0POP",
    "2DUP",
    "1POP_MARK",
    "gGET",
    "pPUT",
    "iINST",
    "oOBJ",
    "PPERSID",
    "\201NEWOBJ",
    "\202EXT1",
    "\203EXT2",
    "\204EXT4",
    "\213LONG4",
    "\215BINUNICODE8",
    "\216BINBYTES8",
    "\221FROZENSET",
    "\222NEWOBJ_EX",
    "\226BYTEARRAY8",
    "\227NEXT_BUFFER",
    "\230READONLY_BUFFER",
};

}  // namespace

class Pickle::Parser {
public:
    Parser(Pickle& pickle, std::string_view bytes, void (*check_global)(std::string_view))
        : pickle_(pickle), bytes_(bytes), check_global_(check_global) {}

    void parse() {
        for (std::size_t count = 0; count < most_opcodes; ++count) {
            const auto opcode = static_cast<Opcode>(number(1));
            if (opcode == Opcode::stop) {
                if (stack_.size() != 1 || !marks_.empty()) reject("it does not end with one value");
                pickle_.root_ = stack_[0];
                pickle_.size_ = at_;
                return;
            }
            if (!read_plain_value(opcode) && !read_structure(opcode) && !read_bookkeeping(opcode)) refuse(opcode);
        }
        fail("its pickle has more than ", most_opcodes, " opcodes, which is the limit");
    }

private:
    bool read_plain_value(Opcode opcode) {
        using enum Opcode;
        switch (opcode) {
            case none: push(Kind::none); break;
            case newfalse: push(Kind::boolean); break;
            case newtrue: push(Kind::boolean).integer = 1; break;
            case binint1: push(Kind::integer).integer = number(1); break;
            case binint2: push(Kind::integer).integer = number(2); break;
            case binint: push_signed(4); break;
            case long1: push_signed(number(1)); break;
            case binfloat: push(Kind::real).real = std::bit_cast<double>(__builtin_bswap64(number(8))); break;
            case short_binstring:
            case short_binunicode: push(Kind::text).text = take(number(1)); break;
            case binstring:
            case binunicode: push(Kind::text).text = take(number(4)); break;
            case short_binbytes:
            case binbytes: take(number(opcode == binbytes ? 4 : 1)); [[fallthrough]];
            case empty_set: push(Kind::opaque); break;
            default: return false;
        }
        return true;
    }

    bool read_structure(Opcode opcode) {
        using enum Opcode;
        switch (opcode) {
            case empty_dict: push(Kind::dict); break;
            case empty_list:
            case empty_tuple: push(Kind::sequence); break;
            case tuple1: gather(Kind::sequence, 1); break;
            case tuple2: gather(Kind::sequence, 2); break;
            case tuple3: gather(Kind::sequence, 3); break;
            case tuple: gather(Kind::sequence, close_mark()); break;
            case append: extend(Kind::sequence, 1); break;
            case appends: extend(Kind::sequence, close_mark()); break;
            case setitem: extend(Kind::dict, 2); break;
            case setitems: extend(Kind::dict, close_mark()); break;
            case additems: extend(Kind::opaque, close_mark()); break;
            case binpersid: gather(Kind::persistent, 1); break;
            case reduce: {
                const auto& items = gather(Kind::call, 2).items;
                if (items[0]->kind != Kind::global || items[1]->kind != Kind::sequence) reject("a call is malformed");
                break;
            }
            // An object's attributes, such as the versions of the layers that a state dict carries.
            case build: pop(1); break;
            case global: {
                const std::string_view module = line();
                push_global(module, line());
                break;
            }
            case stack_global: {
                const auto names = pop(2);
                push_global(names[0]->text, names[1]->text);
                break;
            }
            default: return false;
        }
        return true;
    }

    bool read_bookkeeping(Opcode opcode) {
        using enum Opcode;
        switch (opcode) {
            case proto:
                if (const std::uint64_t version = number(1); version > 5)
                    fail("its pickle has protocol ", version, ", but only 2 to 5 are read");
                break;
            case frame: take(8); break;
            case mark: marks_.push_back(stack_.size()); break;
            case memoize: remember(memo_.size()); break;
            case binput: remember(number(1)); break;
            case long_binput: remember(number(4)); break;
            case binget: recall(number(1)); break;
            case long_binget: recall(number(4)); break;
            default: return false;
        }
        return true;
    }

    [[noreturn]] void reject(const char* reason) const { fail("its pickle is damaged at byte ", at_, ": ", reason); }

    [[noreturn]] void refuse(Opcode opcode) const {
        for (const char* entry : refused_opcodes) {
            if (entry[0] == static_cast<char>(opcode))
                fail("its pickle has the opcode ", entry + 1, " at byte ", at_ - 1, ", which no state dict needs");
        }
        reject("the opcode is unknown");
    }

    std::string_view take(std::size_t count) {
        if (count > bytes_.size() - at_) fail("it is truncated: its pickle ends early");
        at_ += count;
        return bytes_.substr(at_ - count, count);
    }

    /// Little-endian, of at most 8 bytes.
    std::uint64_t number(std::size_t count) {
        std::uint64_t value = 0;
        take(count).copy(reinterpret_cast<char*>(&value), count);
        return value;
    }

    std::string_view line() {
        const std::string_view text = take(bytes_.find('\n', at_) - at_);
        take(1);
        return text;
    }

    PickleValue& push(Kind kind) {
        stack_.push_back(&pickle_.values_.emplace_back(PickleValue{kind}));
        return *stack_.back();
    }

    void push_signed(std::size_t count) {
        if (count > 8) {
            take(count);
            push(Kind::opaque);
            return;
        }
        const std::size_t spare_bits = (64 - 8 * count) % 64;
        push(Kind::integer).integer = static_cast<std::int64_t>(number(count) << spare_bits) >> spare_bits;
    }

    void push_global(std::string_view module, std::string_view name) {
        if (module.size() + name.size() > longest_global) reject("the name of a global is too long");
        const std::string& whole = pickle_.global_names_.emplace_back(text_of(module, ".", name));
        check_global_(whole);
        push(Kind::global).text = whole;
    }

    /// What lies below the last mark is out of reach.
    void require_values(std::size_t count) const {
        if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) reject("a value is missing");
    }

    std::vector<const PickleValue*> pop(std::size_t count) {
        require_values(count);
        std::vector<const PickleValue*> values(stack_.end() - count, stack_.end());
        stack_.resize(stack_.size() - count);
        return values;
    }

    /// Gives the number of values above it.
    std::size_t close_mark() {
        if (marks_.empty()) reject("a mark is missing");
        const std::size_t count = stack_.size() - marks_.back();
        marks_.pop_back();
        return count;
    }

    PickleValue& gather(Kind kind, std::size_t count) {
        auto items = pop(count);
        PickleValue& value = push(kind);
        value.items = std::move(items);
        return value;
    }

    /// Moves the top values into the one below them.
    void extend(Kind kind, std::size_t count) {
        const auto items = pop(count);
        require_values(1);
        PickleValue& target = *stack_.back();
        const bool fits = target.kind == kind || (kind == Kind::dict && target.kind == Kind::call);
        if (!fits || (kind == Kind::dict && count % 2 != 0)) reject("items do not fit what they are added to");
        target.items.insert(target.items.end(), items.begin(), items.end());
    }

    void remember(std::size_t index) {
        require_values(1);
        // Python numbers the entries in order, from 0 or 1.
        if (index > pickle_.values_.size()) reject("an entry of the memo is out of order");
        if (index >= memo_.size()) memo_.resize(index + 1);
        memo_[index] = stack_.back();
    }

    void recall(std::size_t index) {
        if (index >= memo_.size() || memo_[index] == nullptr) reject("an entry of the memo is missing");
        stack_.push_back(memo_[index]);
    }

    Pickle& pickle_;
    std::string_view bytes_;
    void (*check_global_)(std::string_view);
    std::size_t at_ = 0;
    std::vector<PickleValue*> stack_;
    std::vector<std::size_t> marks_;
    std::vector<PickleValue*> memo_;
};

Pickle::Pickle(std::string_view bytes, void (*check_global)(std::string_view)) {
    Parser(*this, bytes, check_global).parse();
}

}  // namespace tenon::internal
