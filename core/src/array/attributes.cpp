#include <tenon/core/attributes.hpp>
#include <tenon/core/error.hpp>

#include <bit>

#include "process/hash.hpp"

namespace tenon {

Attributes::Attributes(std::vector<Attribute> attributes) {
    if (attributes.empty()) return;
    std::size_t hash = 1;
    for (const Attribute& attribute : attributes) {
        for (const std::int64_t value : attribute.integers) hash = internal::mix(hash, value);
        for (const char letter : attribute.text) hash = internal::mix(hash, letter);
        hash = internal::mix(hash, std::bit_cast<std::uint64_t>(attribute.real));
    }
    data_ = std::make_shared<const Data>(Data{std::move(attributes), hash});
}

Attributes Attributes::with(Attribute attribute) const {
    std::vector<Attribute> attributes;
    attributes.reserve(all().size() + 1);
    for (const Attribute& each : all()) {
        if (each.name != attribute.name) attributes.push_back(each);
    }
    attributes.push_back(std::move(attribute));
    return Attributes(std::move(attributes));
}

const Shape& Attributes::integers(std::string_view name) const {
    return find(name, TENON_INTEGERS).integers;
}

std::int64_t Attributes::integer(std::string_view name) const {
    const Shape& values = integers(name);
    if (values.size() != 1) fail("attribute '", name, "' must be one integer, but is ", values);
    return values[0];
}

double Attributes::real(std::string_view name) const {
    return find(name, TENON_REALS).real;
}

const std::string& Attributes::text(std::string_view name) const {
    return find(name, TENON_TEXT).text;
}

const Attribute& Attributes::find(std::string_view name, int type) const {
    for (const Attribute& attribute : all()) {
        if (attribute.name == name && attribute.type == type) return attribute;
    }
    fail("attribute '", name, "' is missing or has the wrong type");
}

bool Attributes::has_same_values(const Attributes& other) const {
    const auto same = [](const Attribute& a, const Attribute& b) {
        return a.name == b.name && a.type == b.type && a.integers == b.integers && a.text == b.text &&
               std::bit_cast<std::uint64_t>(a.real) == std::bit_cast<std::uint64_t>(b.real);
    };
    return hash() == other.hash() &&
           std::equal(all().begin(), all().end(), other.all().begin(), other.all().end(), same);
}

}  // namespace tenon
