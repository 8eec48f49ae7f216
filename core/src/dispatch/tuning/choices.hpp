// The winners of earlier trials, in this process and on disk.
#pragma once

#include <optional>

#include "dispatch/request.hpp"

namespace tenon::internal {

/// Names all that a choice among `candidates` depends on. Similar sizes share a key.
std::string choice_key(const Request& request, const Layouts& outputs, const std::vector<const Kernel*>& candidates);

std::optional<std::string> recall_choice(const std::string& key);
void remember_choice(const std::string& key, const std::string& winner);

}  // namespace tenon::internal
