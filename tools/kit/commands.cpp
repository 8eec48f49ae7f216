#include "commands.hpp"

#include <CLI/CLI.hpp>

#include "check/command.hpp"
#include "coverage.hpp"
#include "new_plugin.hpp"

namespace tenon::tools {
namespace {

struct CheckLine : check::CheckArguments {
    std::vector<std::string> workloads;
    bool in_process = false;
    bool is_worker = false;
};

void add_check_options(CLI::App& command, CheckLine& line) {
    command.add_option("files", line.files,
                       "Case files, ONNX's test folders, folders of either, or an ONNX model, instead of sampling");
    command.add_option("--inputs", line.inputs, "The tensors for an ONNX model, by name; by default they are made up");
    command.add_flag("--forward-only", line.forward_only, "Leave out an ONNX model's gradients");
    command
        .add_option("--models", line.workloads, "Train these workloads, or all, in a small size, instead of sampling")
        ->expected(0, -1);
    command.add_option("--against", line.against, "Compare with this backend, in place of cpu_reference");
    command.add_option("--op", line.ops, "Sample only this op; may be repeated")->allow_extra_args(false);
    command.add_option("--seed", line.seed, "Selects the samples")->check(CLI::Range(0.0, 1.8e19));
    command.add_option("--samples", line.samples, "Samples for each op")->capture_default_str();
    command.add_option("--shard", line.shard, "I/N: run only the Ith of N parts");
    command.add_flag("--tf32", line.tf32, "Allow TF32, with tolerances to match");
    command.add_flag("--no-guards", line.no_guards, "Leave out the guard bytes, for a sanitizer");
    command.add_option("--timeout", line.timeout, "Seconds after which a kernel counts as hung; 0 for never")
        ->check(CLI::Range(0.0, 1e9))
        ->capture_default_str();
    command.add_flag("--in-process", line.in_process, "Start no worker, for a debugger or a sanitizer")
        ->excludes("--timeout");
    command.add_option("--json", line.json, "Write the results to this file as JSON");
    command.add_option("--junit", line.junit, "Write them as JUnit XML");
    command.add_option("--html", line.html, "Write them as a page");
    command.add_flag("--verbose", line.verbose, "Name each sample before it runs");
    command.add_flag("--list", line.list, "Print the names of the ops");
    command.add_flag("--worker", line.is_worker)->group("");
}

void add_check(CLI::App& app, std::span<char*> words) {
    CLI::App* command =
        app.add_subcommand("check", "Test the backend against cpu_reference or another, or replay case files");
    const auto line = std::make_shared<CheckLine>();
    add_check_options(*command, *line);
    command->callback([=] {
        std::erase(line->workloads, "");
        if (command->count("--models") > 0) line->models = line->workloads;
        if (line->is_worker) return check::serve(*line);
        if (!line->in_process) {
            line->worker = {"/proc/self/exe", "check", "--worker"};
            line->worker.insert(line->worker.end(), words.begin() + 2, words.end());
        }
        if (const int status = check::run_command(*line); status != 0) throw CLI::RuntimeError(status);
    });
}

void add_coverage(CLI::App& app) {
    CLI::App* command =
        app.add_subcommand("coverage", "Say which of a model's ops the backend takes, the costliest first");
    const auto arguments = std::make_shared<CoverageArguments>();
    command->add_option("model", arguments->model, "A workload of `tenon bench`, or an ONNX model")->required();
    command->add_option("--inputs", arguments->inputs,
                        "The tensors for an ONNX model, by name; by default they are made up");
    command->add_flag("--compile", arguments->compiles, "Run it under compile(), as a graph compiler always has it");
    const std::map<std::string, Sizes> sizes{{"small", Sizes::small}, {"cpu", Sizes::cpu}, {"gpu", Sizes::gpu}};
    command
        ->add_option_function<std::string>(
            "--sizes", [=](const std::string& name) { arguments->sizes = sizes.at(name); },
            "A workload's sizes: those of `check --models`, or of `bench` on the CPU (the default) or a GPU")
        ->check(CLI::IsMember(sizes));
    command->add_option("--seconds", arguments->seconds, "Time spent measuring")->check(CLI::Range(0.0, 1e6));
    command->add_option("--json", arguments->json, "Write the list to this file as JSON");
    command->add_option("--html", arguments->html, "Write it as a page");
    command->callback([=] { report_coverage(*arguments); });
}

void add_new_plugin(CLI::App& app) {
    CLI::App* command =
        app.add_subcommand("new-plugin", "Write a folder with a plugin that builds and passes `tenon check`");
    const auto name = std::make_shared<std::string>(), kind = std::make_shared<std::string>();
    command->add_option("name", *name, "Of the plugin and its folder")->required();
    command->add_option("--kind", *kind, "A kernel for the CPU, a new device, or a compiler of whole graphs")
        ->required()
        ->check(CLI::IsMember(plugin_kinds()));
    command->callback([=] { write_plugin(*name, *kind); });
}

}  // namespace

void add_kit_commands(CLI::App& app, std::span<char*> words) {
    add_new_plugin(app);
    add_check(app, words);
    add_coverage(app);
}

}  // namespace tenon::tools
