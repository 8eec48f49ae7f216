// The numbers in the cells of CSV text, and whether a dtype holds them.
#pragma once

#include <tenon/scalar.hpp>

#include <optional>

namespace tenon::internal::csv {

/// The number that fills a cell. Digits may be grouped in threes by whichever of '.' and ',' is not `decimal`, by
/// apostrophes, or by spaces; by plain spaces only if `separator` is no comma, as "1 234,5" would then be two cells.
std::optional<Scalar> parse_number(std::string_view cell, char decimal, char separator);

/// With either decimal mark.
bool is_number(std::string_view cell, char separator);

/// A floating dtype may round it, but not overflow. An integer one must hold it exactly.
bool is_in_range(Scalar number, DType dtype);

/// False if rounding `number` to `dtype` changes a digit that `cell` spells out before the decimal mark, as it may of
/// an identifier or a timestamp. "6.022e23" does not spell those out.
bool keeps_whole_part(std::string_view cell, Scalar number, DType dtype);

}  // namespace tenon::internal::csv
