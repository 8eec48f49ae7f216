// The `tenon` command: its arguments.
#include <CLI/CLI.hpp>
#include <tenon/core/error.hpp>
#include <tenon/version.hpp>

#include <cstdio>

#include "backends.hpp"
#include "bench.hpp"
#include "check/onnx_cases.hpp"
#include "contracts/ops_command.hpp"
#include "fetch.hpp"
#include "inspect.hpp"
#include "kit/bench_ops.hpp"
#include "kit/commands.hpp"
#include "language_commands.hpp"
#include "onnx_commands.hpp"
#include "text_commands.hpp"
#include "workloads.hpp"

int main(int argc, char** argv) try {
    using namespace tenon;

    CLI::App app("Lists, tests and times Tenon's backends, of which TENON_BACKEND selects one, and handles its files.");
    app.set_version_flag("--version", std::string(tenon::version()));
    app.require_subcommand(1);

    bool as_json = false;
    CLI::App* backends = app.add_subcommand("backends", "List devices, plugins, their kernels, and rejected files");
    backends->add_flag("--json", as_json, "Print JSON");

    std::string op_name;
    CLI::App* contracts = app.add_subcommand("ops", "Print the ops that kernels implement, with their operands");
    contracts->add_option("name", op_name, "Only this op, with an example of its decomposition");
    contracts->add_flag("--json", as_json, "Print JSON");

    tools::add_kit_commands(app, {argv, argv + argc});

    tools::BenchArguments timing;
    CLI::App* bench = app.add_subcommand("bench", "Time training steps or ops, and print a JSON line for each");
    CLI::Option_group* subject = bench->add_option_group("What to time");
    subject->require_option(1);
    subject->add_option("workloads", timing.workloads, "Training steps, ONNX models, or the folders of language models")
        ->check(CLI::IsMember(tools::workload_names()) | CLI::ExistingDirectory |
                CLI::Validator(
                    [](const std::string& name) { return check::is_onnx_path(name) ? "" : "it is no .onnx file"; },
                    "MODEL.onnx"));
    std::string inputs;
    bench->add_option("--inputs", inputs, "The tensors for an ONNX model, by name");
    tools::OpBenchArguments op_timing;
    CLI::Option* ops =
        subject->add_option("--ops", op_timing.ops, "Single ops, or all if none is named")->expected(0, -1);
    bench
        ->add_option("--save-inputs", op_timing.inputs_folder,
                     "With --ops, a folder for the inputs, so that a peer can time them")
        ->needs(ops);
    bench->add_option("--against", op_timing.against, "With --ops, another backend to time in turns")->needs(ops);
    bench->add_option("--html", op_timing.html, "With --ops, a file for a page of the times")->needs(ops);
    const CLI::Option* modes = bench->add_option("--modes", timing.modes, "How to run each step")
                                   ->delimiter(',')
                                   ->allow_extra_args(false)
                                   ->check(CLI::IsMember({"eager", "compile", "trace"}));
    bench->add_option("--seconds", timing.seconds, "Time spent measuring each line, or each op")
        ->check(CLI::Range(0.0, 1e6));
    bench->add_option("--batch", timing.batch, "Another batch size")->check(CLI::Range(1, 1 << 30));
    bench->add_option("--size", timing.size, "Another length, image side or number of nodes")
        ->check(CLI::Range(1, 1 << 30));
    bench->add_flag("--bf16", timing.in_bf16, "Train under bf16 autocast, and decode with bf16 weights");
    bench->add_option("--losses", timing.losses, "Time nothing, and compare the first N losses with eager f32 ones")
        ->check(CLI::Range(1, 1000));
    bench
        ->add_option("--gradients", timing.gradients,
                     "Time nothing, and compare N steps' compiled gradients with eager ones")
        ->check(CLI::Range(1, 1000))
        ->excludes("--losses");
    LanguageModelOptions loading;
    Sampling sampling;
    CLI::App* language = bench->add_option_group("For a language model");
    tools::add_model_options(*language, loading);
    tools::add_sampling_options(*language, sampling);

    tools::FetchArguments fetching;
    CLI::App* fetch = app.add_subcommand("fetch", "Download a dataset or a model, check it, and print its folder");
    fetch->add_option("name", fetching.name, "mnist, fashion-mnist, cifar10, or a model's OWNER/NAME")->required();
    fetch->add_option("folder", fetching.folder, "Where it goes; by default datasets/NAME or models/OWNER/NAME");
    fetch->add_option("--mirror", fetching.mirror, "The URL of another folder that has the dataset, or of another hub");
    fetch->add_option("--include", fetching.included, "A further file of the model, such as onnx/model.onnx")
        ->allow_extra_args(false);

    std::string file;
    bool shows_metadata = false;
    CLI::App* inspect = app.add_subcommand("inspect", "Print the name, dtype, shape and sum of each tensor in a file");
    inspect
        ->add_option(
            "file", file,
            "ONNX, safetensors, torch.save's files, an index of shards, .npy, .npz, JSON, IDX, CIFAR-10, an image, "
            "WAV, FLAC or CSV")
        ->required();
    inspect->add_flag("--metadata", shows_metadata, "Print the metadata of weights, or a sound's sample rate, instead");

    std::string outputs;
    CLI::App* run = app.add_subcommand("run", "Run an ONNX model on the tensors of one file, and write another");
    run->add_option("model", file, "An .onnx file")->required();
    run->add_option("inputs", inputs, "safetensors, by the names of the model's inputs")->required();
    run->add_option("outputs", outputs, "safetensors, by the names of its outputs")->required();

    tools::add_language_commands(app);
    tools::add_text_commands(app);

    CLI11_PARSE(app, argc, argv);
    if (*run) return tools::run_model(file, inputs, outputs), 0;
    if (*inspect && check::is_onnx_path(file) && !shows_metadata) return tools::describe_model(file), 0;
    if (*contracts) return tools::print_contracts(op_name, as_json), 0;
    if (*fetch) return tools::run_fetch(fetching);
    if (*inspect) return tools::inspect(file, shows_metadata);
    if (*backends) return tools::list_backends(as_json);
    if (!*bench) return 0;
    const auto is_folder = [](const std::string& name) {
        return std::ranges::count(tools::workload_names(), name) == 0 && !check::is_onnx_path(name);
    };
    if (std::ranges::any_of(timing.workloads, is_folder)) {
        for (const std::string& folder : timing.workloads)
            tools::time_language_model(folder, loading, sampling, timing);
        return 0;
    }
    if (language->count_all() > 0) fail("--dtype, --quantize and the options of sampling are for language models");
    if (std::ranges::any_of(timing.workloads, check::is_onnx_path)) {
        if (!*modes) timing.modes = {"eager", "compile", "trace"};
        for (const std::string& model : timing.workloads) tools::time_model(model, inputs, timing);
        return 0;
    }
    if (std::ranges::count(timing.modes, "trace") > 0) fail("the mode trace is for ONNX models");
    if (!*ops) return tools::run_benchmarks(timing);
    std::erase(op_timing.ops, "");
    op_timing.seconds = timing.seconds;
    tools::time_ops(op_timing);
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "tenon: %s\n", error.what());
    return 1;
}
