// Reading environment variables.
#pragma once

#include <string_view>

namespace tenon::internal {

/// The value of an environment variable; empty if it is unset.
std::string_view environment(const char* name);

/// The number that another program's variable starts with, such as the 4 of "4,2"; else 0.
int leading_number(const char* name);

/// Warns of each variable that starts with TENON_ but that nothing reads.
void report_unknown_variables();

}  // namespace tenon::internal
