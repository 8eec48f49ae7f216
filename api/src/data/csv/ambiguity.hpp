// Refusing CSV text that can be read in two ways. Each error names the option that settles it.
#pragma once

#include <span>

#include "sample.hpp"

namespace tenon::internal::csv {

/// Throws if a line above a table of `width` columns, which is about to be passed over, may be a row of data.
void reject_row_among_titles(std::span<const Line> titles, std::size_t width, bool has_header);

/// Throws if the first of `lines`, which holds numbers, looks like a header: "0,1,2" or "2019,2020".
void reject_header_of_numbers(std::span<const Line> lines, char separator, const data::CsvOptions& options);

/// Throws if all `rows`, which have two cells and no header, may as well be one number with a decimal comma.
void reject_decimal_pairs(RecordReader rows);

}  // namespace tenon::internal::csv
