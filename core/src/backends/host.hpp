// Tenon's side of the ABI: the functions that plugins call, and the reading of their statuses.
#pragma once

#include <tenon/plugin/abi.h>

#include <string>
#include <string_view>

namespace tenon::internal {

const tenon_host& host_table();

/// The error that a plugin last reported on this thread, which is then forgotten.
std::string take_reported_error();

/// Keeps what was reported in a call that did not fail from being blamed for a later one.
void forget_reported_error();

/// Throws the error that belongs to a failed status, with `source` as the culprit.
[[noreturn]] void throw_status(tenon_status status, std::string_view source);

inline void check_status(tenon_status status, std::string_view source) {
    if (status != TENON_OK) throw_status(status, source);
}

}  // namespace tenon::internal
