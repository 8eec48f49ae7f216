// The named settings of one use of an op.
#pragma once

#include <tenon/core/layout.hpp>

#include <string_view>

#pragma GCC visibility push(default)
namespace tenon {

/// A named list of integers, a real number, or text.
struct Attribute {
    Attribute(std::string name, Shape values) : name(std::move(name)), integers(std::move(values)) {}
    Attribute(std::string name, const char* value) : name(std::move(name)), type(TENON_TEXT), text(value) {}

    template <std::integral Integer>  // or a literal 0 would be taken for a null text
    Attribute(std::string name, Integer value) : name(std::move(name)), integers(static_cast<std::int64_t>(value)) {}

    template <std::floating_point Real>
    Attribute(std::string name, Real value) : name(std::move(name)), type(TENON_REALS), real(value) {}

    std::string name;
    int type = TENON_INTEGERS;
    Shape integers;
    double real = 0;
    std::string text;
};

/// An immutable set of attributes, cheap to copy: `{{"axis", 1}, {"kind", "sum"}}`. Each distinct set costs a plan, so
/// a number that changes from step to step should be an input instead.
class Attributes {
public:
    Attributes() = default;
    Attributes(std::initializer_list<Attribute> attributes) : Attributes(std::vector<Attribute>(attributes)) {}
    explicit Attributes(std::vector<Attribute> attributes);

    /// These attributes and one more, which replaces any of the same name.
    Attributes with(Attribute attribute) const;

    List<Attribute> all() const { return data_ ? List<Attribute>(data_->attributes) : List<Attribute>(); }

    /// The getters throw if there is no attribute of that name and type.
    const Shape& integers(std::string_view name) const;
    std::int64_t integer(std::string_view name) const;
    double real(std::string_view name) const;
    const std::string& text(std::string_view name) const;

    std::size_t hash() const { return data_ ? data_->hash : 0; }
    bool operator==(const Attributes& other) const { return data_ == other.data_ || has_same_values(other); }

private:
    struct Data {
        std::vector<Attribute> attributes;
        std::size_t hash = 0;
    };

    const Attribute& find(std::string_view name, int type) const;
    bool has_same_values(const Attributes& other) const;

    std::shared_ptr<const Data> data_;
};

}  // namespace tenon
#pragma GCC visibility pop
