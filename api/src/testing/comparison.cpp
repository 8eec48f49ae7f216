#include "comparison.hpp"
#include <tenon/core/error.hpp>
#include <tenon/plugin/element.hpp>
#include "host_array.hpp"

#include "rounding.hpp"

namespace tenon::differential {
namespace {

Shape position_of(std::int64_t index, const Shape& shape) {
    Shape position = shape;
    for (std::size_t axis = shape.size(); axis-- > 0;) {
        position[axis] = index % shape[axis];
        index /= shape[axis];
    }
    return position;
}

/// A bool is read as the byte that it is, since one left unwritten would pass for true.
std::int64_t integer_at(const Array& packed, std::int64_t index) {
    return load_element<std::int64_t>(packed.dtype() == DType::boolean ? DType::u8 : packed.dtype(),
                                      packed.own_address(), index);
}

double real_at(const Array& packed, std::int64_t index) {
    return load_element<double>(packed.dtype(), packed.own_address(), index);
}

double error_at(const Array& actual, const Array& expected, std::int64_t index) {
    if (is_floating(actual.dtype())) return distance(real_at(actual, index), real_at(expected, index));
    const std::int64_t got = integer_at(actual, index);
    const std::int64_t wanted = integer_at(expected, index);
    return got == wanted ? 0 : std::max(1.0, distance(static_cast<double>(got), static_cast<double>(wanted)));
}

std::string text_at(const Array& packed, std::int64_t index) {
    return is_floating(packed.dtype()) ? text_of(real_at(packed, index)) : text_of(integer_at(packed, index));
}

}  // namespace

std::optional<std::string> find_mismatch(const Array& actual, const Estimate& expected) {
    if (actual.dtype() != expected.dtype || actual.shape() != expected.values.shape()) {
        return text_of("it is ", actual.layout(), ", but should be ", expected.dtype, expected.values.shape());
    }
    const Array got = packed_copy(actual);
    const Array wanted = packed_copy(expected.values);
    std::int64_t wrong = 0;
    std::int64_t first = 0;
    for (std::int64_t at = 0; at < got.numel(); ++at) {
        if (error_at(got, wanted, at) <= expected.bounds[at]) continue;
        if (wrong++ == 0) first = at;
    }
    if (wrong == 0) return std::nullopt;
    return text_of(wrong, " of ", got.numel(), " elements of ", actual.layout(), " differ; at ",
                   position_of(first, got.shape()), " it is ", text_at(got, first), ", but should be ",
                   text_at(wanted, first), " +- ", expected.bounds[first]);
}

}  // namespace tenon::differential
