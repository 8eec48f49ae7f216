// The commands tokenize, chat and finetune.
#pragma once

namespace CLI {
class App;
}  // namespace CLI

namespace tenon::tools {

/// Each runs while `app` parses.
void add_text_commands(CLI::App& app);

}  // namespace tenon::tools
