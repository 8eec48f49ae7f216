// Choosing which of many thousand kernels to compile.
#pragma once

#include <set>

#include "planned_device.hpp"

namespace tenon::gpu_limits {

/// A source, and the card that it is compiled for.
using Compilation = std::pair<const Card*, std::string>;

/// The file of the kernels folder that a source specialises.
std::string file_of(const std::string& source);

/// Few compilations that between them have
///
/// - for each card: every kernel, with the most shared memory that it is given; every element type of those with
/// dynamic
///   shared memory, whose instructions depend on both; and every function that maps call;
/// - for any card: every value of each of a file's settings, except for settings such as sizes that have very many.
std::set<Compilation> select_compilations(const std::vector<PlannedLaunch>& launches);

}  // namespace tenon::gpu_limits
