#pragma once

#include <tenon/core/formula.hpp>

#include <span>

namespace tenon::internal {

/// By Horner's rule, with the coefficients from the highest power down.
inline Value polynomial(std::span<const double> coefficients, Value t) {
    Value total = coefficients[0];
    for (const double coefficient : coefficients.subspan(1)) total = total * t + coefficient;
    return total;
}

}  // namespace tenon::internal
