#pragma once

#include <string>

namespace tenon::tools {

/// `tenon inspect`: prints the name, dtype, shape and sum of each tensor in a file, or else its metadata.
/// Returns the exit status.
int inspect(const std::string& path, bool shows_metadata);

}  // namespace tenon::tools
