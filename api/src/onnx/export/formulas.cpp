// A formula has two free numbers, and has to hold in all traces, of which at least four differ.
#include "formulas.hpp"

#include <bit>
#include <cmath>
#include <utility>

namespace tenon::onnx {
namespace {

/// Beyond this, products of atoms would be slow to search, and could overflow.
constexpr std::size_t most_atoms = 40;
constexpr double largest_product = 0x1p40;

bool is_moderate(const Size& size) {
    return is_at_most(size, std::int64_t{1} << 40) && is_at_most(-(std::int64_t{1} << 40), size);
}

[[noreturn]] void fail_for(const std::string& values) {
    fail("a number in the function follows its dynamic axes in a way that cannot be told: it was ", values);
}

}  // namespace

void Formulas::learn(const Item& item) {
    for (std::int64_t axis = 0; axis < std::ssize(item.shape); ++axis) {
        const Size& size = item.shape[axis];
        if (size.is_fixed() || std::ranges::count(atoms_, size, &Atom::size) > 0) continue;
        atoms_.push_back({size, writer_.node("Shape", {item.name}, {{"start", axis}, {"end", axis + 1}})});
    }
}

const std::vector<Formulas::Product>& Formulas::products() {
    std::vector<Product>& all = products_;
    if (std::exchange(atoms_in_products_, atoms_.size()) == atoms_.size()) return all;
    all.clear();
    const std::size_t count = std::min(atoms_.size(), most_atoms);
    for (std::size_t atom = 0; atom < atoms_.size(); ++atom) all.push_back({atom});
    for (std::size_t at = 0; at < all.size() && all[at].size() < 3; ++at) {
        for (std::size_t atom = all[at].back(); atom < count; ++atom) {
            const auto largest = [](const Size& size) { return static_cast<double>(std::ranges::max(size.each)); };
            if (largest(size_of(all[at])) * largest(atoms_[atom].size) > largest_product) continue;
            all.emplace_back(Product(all[at])).push_back(atom);
        }
    }
    return all;
}

Size Formulas::size_of(const Product& product) const {
    Size size = 1;
    for (const std::size_t atom : product) size = size * atoms_[atom].size;
    return size;
}

Name Formulas::name_of(const Product& product) {
    Name name;
    for (const std::size_t atom : product)
        name = name.empty() ? atoms_[atom].name : writer_.node("Mul", {name, atoms_[atom].name});
    return name;
}

Name Formulas::affine(Name value, std::int64_t factor, std::int64_t shift, std::int64_t divisor) {
    if (factor != 1) value = writer_.node("Mul", {value, writer_.integers(factor)});
    if (shift != 0) value = writer_.node("Add", {value, writer_.integers(shift)});
    return divisor != 1 ? writer_.node("Div", {value, writer_.integers(divisor)}) : value;
}

std::optional<Name> Formulas::as_scaled_product(const Size& size, bool may_shift) {
    constexpr std::int64_t largest_factor = 1 << 22;
    for (const Product& product : products()) {
        const Size base = size_of(product);
        const std::size_t other =
            std::ranges::find_if(base.each, [&](auto value) { return value != base[0]; }) - base.each.begin();
        if (other == trace_count) continue;
        const std::int64_t rise = size[other] - size[0], run = base[other] - base[0];
        const std::int64_t common = run > 0 ? std::gcd(rise, run) : -std::gcd(rise, run), factor = rise / common,
                           divisor = run / common;
        if (std::abs(factor) > largest_factor || divisor > largest_factor) continue;
        const Size shift = size * divisor - base * factor;
        if (shift.is_fixed() && (may_shift || shift == 0)) return affine(name_of(product), factor, shift[0], divisor);
    }
    return std::nullopt;
}

std::optional<Name> Formulas::as_sum(const Size& size) {
    for (const Atom& first : atoms_) {
        for (const Atom& second : atoms_) {
            for (const std::int64_t sign : {1, -1}) {
                const Size shift = size - first.size - second.size * sign;
                if (shift.is_fixed())
                    return affine(writer_.node(sign > 0 ? "Add" : "Sub", {first.name, second.name}), 1, shift[0], 1);
            }
        }
    }
    return std::nullopt;
}

/// Only where the traces leave one formula, since a quotient stays the same over many sizes.
std::optional<Name> Formulas::as_quotient(const Size& size) {
    constexpr std::int64_t largest_divisor = 64;
    for (const Atom& atom : atoms_) {
        std::vector<std::pair<std::int64_t, std::int64_t>> fitting;
        for (std::int64_t divisor = 2; divisor <= largest_divisor; ++divisor) {
            const Size least = size * divisor - atom.size;
            for (std::int64_t shift = std::ranges::max(least.each); shift < std::ranges::min(least.each) + divisor;
                 ++shift)
                fitting.emplace_back(shift, divisor);
        }
        if (fitting.size() == 1 && is_at_most(0, size))
            return affine(atom.name, 1, fitting[0].first, fitting[0].second);
    }
    return std::nullopt;
}

std::optional<Name> Formulas::find(const Size& size) {
    if (size.is_fixed()) return writer_.integers(size[0]);
    for (const std::vector<Atom>* list : {&atoms_, &found_}) {
        if (const auto atom = std::ranges::find(*list, size, &Atom::size); atom != list->end()) return atom->name;
    }
    if (!is_moderate(size)) return std::nullopt;
    std::optional<Name> name = as_scaled_product(size, false);
    const bool is_product = name.has_value();
    if (!name) name = as_scaled_product(size, true);
    if (!name) name = as_sum(size);
    if (!name) name = as_quotient(size);
    if (name) (is_product || !is_at_most(0, size) ? found_ : atoms_).push_back({size, *name});
    return name;
}

Name Formulas::vector(const Sizes& sizes) {
    Shape first;
    for (const Size& size : sizes) first.push_back(size[0]);
    if (std::ranges::all_of(sizes, &Size::is_fixed)) return writer_.integers(first);
    // A later size may be the atom that an earlier one needs.
    for (const Size& size : sizes) find(size);
    std::vector<Name> parts;
    for (const Size& size : sizes) {
        const std::optional<Name> part = find(size);
        if (!part) fail_for(to_string(size.samples()));
        parts.push_back(*part);
    }
    return parts.size() == 1 ? parts[0] : writer_.node("Concat", parts, {{"axis", 0}});
}

Name Formulas::integer(const Size& size) {
    return size.is_fixed() ? writer_.number(size[0], DType::i64) : writer_.node("Squeeze", {vector({size})});
}

/// A count, its inverse, or the root of either, as means and scales have them.
Name Formulas::real(const Size& bits, DType dtype) {
    const auto value = [&](std::size_t trace) { return std::bit_cast<double>(bits[trace]); };
    if (bits.is_fixed()) return writer_.number(value(0), dtype);
    for (const double power : {1, -1, 2, -2}) {
        bool is_whole = true;
        const Size count = Size::of([&](std::size_t trace) {
            const double exact = std::pow(value(trace), power), whole = std::round(exact);
            is_whole &= std::abs(exact - whole) <= 1e-12 * std::abs(whole) && std::abs(whole) <= largest_product &&
                        (power == 1 || value(trace) > 0);
            return is_whole ? static_cast<std::int64_t>(whole) : 0;
        });
        if (!is_whole || count.is_fixed() || !find(count)) continue;
        Name name = writer_.cast(integer(count), DType::f64);
        if (std::abs(power) == 2) name = writer_.node("Sqrt", {name});
        return writer_.cast(power < 0 ? writer_.node("Reciprocal", {name}) : name, dtype);
    }
    fail_for(text_of(value(0), ", ", value(1), ", ", value(2)));
}

}  // namespace tenon::onnx
