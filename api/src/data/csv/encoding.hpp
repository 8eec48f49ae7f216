// From the bytes of a text file to UTF-8.
#pragma once

#include <string>

namespace tenon::internal::csv {

/// UTF-8 without a byte-order mark. `encoding` is a name that iconv knows; if it is empty, uchardet gives one.
std::string decode_text(std::string bytes, std::string encoding);

}  // namespace tenon::internal::csv
