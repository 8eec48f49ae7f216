// The commands for bringing up a backend: new-plugin, check and coverage.
#pragma once

#include <span>

namespace CLI {
class App;
}  // namespace CLI

namespace tenon::tools {

/// Each runs while `app` parses `words`, which are the program's arguments.
void add_kit_commands(CLI::App& app, std::span<char*> words);

}  // namespace tenon::tools
