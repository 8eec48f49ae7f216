// Tenon's version. The build reads it from here.
#pragma once

#include <string_view>

/// The version of these headers.
#define TENON_VERSION_MAJOR 1
#define TENON_VERSION_MINOR 1
#define TENON_VERSION_PATCH 0

#pragma GCC visibility push(default)
namespace tenon {

/// The version of the library that is running, such as "1.1.0".
std::string_view version();

}  // namespace tenon
#pragma GCC visibility pop
