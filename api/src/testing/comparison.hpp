// What a result should be, and whether it is.
#pragma once

#include <tenon/core/array.hpp>

#include <optional>

namespace tenon::differential {

/// A result's right values, each with the furthest that a correct kernel may be from it.
struct Estimate {
    /// The dtype of the result. Floating `values` may be wider.
    DType dtype = DType::f64;
    /// On the CPU.
    Array values;
    /// Row-major. Infinity admits anything; under any other bound, NaN and infinities must be matched exactly.
    std::vector<double> bounds;
};

/// Says how `actual`, on any device, differs from `expected` in dtype, shape or value, if it does.
std::optional<std::string> find_mismatch(const Array& actual, const Estimate& expected);

}  // namespace tenon::differential
