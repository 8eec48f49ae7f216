#include "case.hpp"
#include <tenon/plugin/element.hpp>

namespace tenon::differential {

// Defined here, so that the tables of ops, which make thousands of arguments, stay quick to compile.
Argument::Argument() = default;
Argument::Argument(const Argument& other) = default;
Argument& Argument::operator=(const Argument& other) = default;
Argument::~Argument() = default;

Argument::Argument(bool value) : kind(Kind::boolean), integer(value ? 1 : 0) {}
Argument::Argument(int value) : kind(Kind::integer), integer(value) {}
Argument::Argument(std::int64_t value) : kind(Kind::integer), integer(value) {}
Argument::Argument(double value) : kind(Kind::real), real(value) {}
Argument::Argument(const char* value) : kind(Kind::text), text(value) {}
Argument::Argument(std::string value) : kind(Kind::text), text(std::move(value)) {}
Argument::Argument(const Shape& values) : kind(Kind::list), items(values.begin(), values.end()) {}
Argument::Argument(std::vector<Argument> values) : kind(Kind::list), items(std::move(values)) {}

Argument::Argument(const Array& value) {
    if (!value.defined()) return;
    if (!value.is_immediate()) {
        kind = Kind::tensor;
        tensor = value;
    } else if (is_floating(value.dtype())) {
        *this = load_element<double>(value.dtype(), value.own_address());
    } else {
        *this = load_element<std::int64_t>(value.dtype(), value.own_address());
    }
}

std::vector<NamedArgument> internal_arguments(const std::vector<Array>& operands, std::size_t input_count,
                                              const Attributes& attributes) {
    const auto middle = operands.begin() + static_cast<std::ptrdiff_t>(input_count);
    std::vector<NamedArgument> args{{"inputs", std::vector<Argument>(operands.begin(), middle)},
                                    {"destinations", std::vector<Argument>(middle, operands.end())}};
    for (const Attribute& attribute : attributes.all()) {
        args.push_back({attribute.name, attribute.type == TENON_TEXT    ? Argument(attribute.text)
                                        : attribute.type == TENON_REALS ? Argument(attribute.real)
                                                                        : Argument(attribute.integers)});
    }
    return args;
}

}  // namespace tenon::differential
