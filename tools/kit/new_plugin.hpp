#pragma once

#include <string>
#include <vector>

namespace tenon::tools {

std::vector<std::string> plugin_kinds();

/// `tenon new-plugin`: writes the folder `name`, which must not exist, and prints how to build and test it.
void write_plugin(const std::string& name, const std::string& kind);

}  // namespace tenon::tools
