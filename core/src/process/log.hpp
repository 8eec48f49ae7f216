// Tenon's logger. spdlog is slow to compile, so only log.cpp includes it.
#pragma once

#include <tenon/plugin/abi.h>

#include <string_view>

namespace tenon::internal {

/// Whether messages of a TENON_LOG level are shown.
bool logs(int level);

void log(int level, std::string_view message);

}  // namespace tenon::internal
