#pragma once

#include <string>

namespace tenon::tools {

/// `tenon ops`: prints the contract of the op of that name, or of all if it is empty.
void print_contracts(const std::string& name, bool as_json);

}  // namespace tenon::tools
