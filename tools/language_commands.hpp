// The commands that run a language model: generate, perplexity, quantize, and bench of a folder.
#pragma once

#include <tenon/language/generate.hpp>

#include "bench.hpp"

namespace CLI {
class App;
}  // namespace CLI

namespace tenon::tools {

/// `--dtype` and `--quantize`.
void add_model_options(CLI::App& command, LanguageModelOptions& options);

/// `--temperature` and its kin.
void add_sampling_options(CLI::App& command, Sampling& sampling);

/// Those, with `--max-new-tokens`, `--seed` and `--stop`.
void add_generate_options(CLI::App& command, GenerateOptions& options);

/// Each runs while `app` parses.
void add_language_commands(CLI::App& app);

/// Prints the lines of the workloads `prompt` and `decode`.
void time_language_model(const std::string& folder, const LanguageModelOptions& options, const Sampling& sampling,
                         const BenchArguments& arguments);

}  // namespace tenon::tools
