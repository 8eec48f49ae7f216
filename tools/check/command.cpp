#include "command.hpp"

#include <charconv>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <tenon/onnx.hpp>
#include <tenon/verify.hpp>
#include "testing/memory_guard.hpp"

#include "../printable.hpp"
#include "onnx_cases.hpp"
#include "trial.hpp"

namespace tenon::check {
namespace {

namespace fs = std::filesystem;

constexpr int heavy_factor = 3;
constexpr int layer_factor = 10;

/// A broken kernel fails hundreds of samples, and shrinking each would only take time.
constexpr int most_files_per_op = 2;

struct Tally {
    int passed = 0;
    int failed = 0;
    int skipped = 0;

    int print(std::ostream& report) const {
        report << passed << " passed, " << failed << " failed";
        if (skipped > 0) report << ", " << skipped << " skipped";
        report << std::endl;
        return failed > 0 ? 1 : 0;
    }
};

/// Deals the work out in a scrambled order, because a sample's size and dtype come round in short cycles.
class Shard {
public:
    explicit Shard(std::string_view text) {
        const char* end = text.data() + text.size();
        const char* slash = std::from_chars(text.data(), end, number_).ptr;
        const bool is_whole = slash != end && *slash == '/' && std::from_chars(slash + 1, end, count_).ptr == end;
        if (!is_whole || number_ < 1 || number_ > count_) fail("--shard ", text, ": write I/N, with I from 1 to N");
    }

    bool takes_next() { return (++dealt_ * 0x9e3779b97f4a7c15 >> 32) % count_ == number_ - 1; }

private:
    std::uint64_t number_ = 0;
    std::uint64_t count_ = 0;
    std::uint64_t dealt_ = 0;
};

std::string describe(const Argument& value) {
    using enum Argument::Kind;
    if (value.kind == tensor) {
        const Array& array = value.tensor;
        return text_of(array.layout(), array.layout().is_contiguous() ? "" : " strides " + to_string(array.strides()),
                       array.offset() == 0 ? "" : text_of(" offset ", array.offset() / size_of(array.dtype())));
    }
    if (value.kind == boolean) return value.integer != 0 ? "true" : "false";
    if (value.kind == integer) return text_of(value.integer);
    if (value.kind != list) return value.kind == real ? text_of(value.real) : value.kind == text ? value.text : "none";
    if (value.items.size() > 12) return text_of("[", value.items.size(), " items]");
    std::string items;
    for (const Argument& item : value.items) items += (items.empty() ? "" : ", ") + describe(item);
    return "[" + items + "]";
}

std::string describe(const Case& call) {
    std::string text;
    for (const auto& [name, value] : call.args) text += text_of(text.empty() ? "" : ", ", name, "=", describe(value));
    return text_of(call.op, "(", text, ")");
}

std::string joined(const std::set<std::string>& names) {
    std::string text;
    for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
    return text.empty() ? "none" : text;
}

class SamplingRun {
public:
    SamplingRun(const CheckArguments& arguments, std::ostream& report)
        : arguments_(arguments), report_(report), shard_(arguments.shard) {}

    void check(const Row& row) {
        const int factor = row.is(layer) ? layer_factor : row.is(heavy) ? heavy_factor : 1;
        int failures = 0;
        for (int number = 0; number < arguments_.samples * factor; ++number) {
            if (!shard_.takes_next()) continue;
            Sampler sampler({.seed = arguments_.seed, .op = row.name, .number = number, .may_be_large = factor > 1});
            row.sample(sampler);
            sampler.call().tf32 = arguments_.tf32;
            sampler.call().guarded = !arguments_.no_guards;
            if (arguments_.verbose) report_ << number << " " << describe(sampler.call()) << std::endl;
            Trial trial = run_trial(std::exchange(sampler.call(), {}), sampler);
            count(trial);
            if (trial.verdict == Trial::Verdict::failed || trial.verdict == Trial::Verdict::invalid) {
                report_failure(std::move(trial), sampler, number, ++failures <= most_files_per_op);
            }
        }
    }

    int finish() {
        report_ << "Kernels, with the number of samples that ran each:\n";
        for (const auto& [kernel, samples] : samples_by_kernel_) report_ << "  " << kernel << ": " << samples << "\n";
        std::set<std::string> unreached;
        const std::vector<PluginInfo> plugins = current_plugins();
        for (const PluginInfo& plugin : plugins) {
            if (plugin.name == "cpu_reference" && plugins.size() > 1) continue;
            for (const KernelInfo& kernel : plugin.kernels) {
                const std::string name = differential::describe(kernel);
                if (kernel.device_kind == current_device().kind() && !samples_by_kernel_.contains(name)) {
                    unreached.insert(name);
                }
            }
        }
        report_ << "Kernels that no sample reached: " << joined(unreached) << "\n";
        report_ << "Compared " << values_ - unbounded_ << " values; " << unbounded_ << " more had no defined answer\n";
        return tally_.print(report_);
    }

private:
    void count(const Trial& trial) {
        using enum Trial::Verdict;
        ++(trial.verdict == passed ? tally_.passed : trial.verdict == skipped ? tally_.skipped : tally_.failed);
        for (const std::string& kernel : trial.kernels) ++samples_by_kernel_[kernel];
        for (const differential::Expectation& each : trial.call.expected) {
            values_ += each.estimate.bounds.size();
            for (const double bound : each.estimate.bounds) unbounded_ += std::isinf(bound) ? 1 : 0;
        }
    }

    void report_failure(Trial trial, const Sampler& sampler, int number, bool keeps_file) {
        const std::string sample = text_of(trial.call.op, " sample ", number, " of seed ", arguments_.seed);
        if (keeps_file && trial.verdict == Trial::Verdict::failed) trial = shrink(std::move(trial), sampler);
        report_ << "FAILED " << sample << ": " << trial.reason << "\n  " << describe(trial.call)
                << "\n  kernels: " << joined(trial.kernels) << std::endl;
        if (!keeps_file) return;
        const std::string path = text_of(case_folder(), "/", current_plugins()[0].name, "-", trial.call.op, "-",
                                         arguments_.seed, "-", number, ".json");
        trial.call.note = text_of(sample, ": ", trial.reason, ". Kernels: ", joined(trial.kernels));
        try {
            write_case(trial.call, path);
            report_ << "  case file: " << path << std::endl;
        } catch (const Error& error) {
            report_ << "  no case file: " << error.what() << std::endl;
        }
    }

    const CheckArguments& arguments_;
    std::ostream& report_;
    Shard shard_;
    Tally tally_;
    std::map<std::string, int> samples_by_kernel_;
    std::size_t values_ = 0;
    std::size_t unbounded_ = 0;
};

int sample_ops(const CheckArguments& arguments, std::ostream& report) {
    if (arguments.samples < 1 || arguments.samples > 1'000'000) {
        fail("--samples ", arguments.samples, ": use a number from 1 to 1000000");
    }
    std::vector<Row> rows = arguments.ops.empty() ? table() : std::vector<Row>();
    for (const std::string& name : arguments.ops) {
        const auto found =
            std::find_if(table().begin(), table().end(), [&](const Row& row) { return row.name == name; });
        if (found == table().end()) fail("--op ", name, ": there is no such op; `tenon check --list` names them all");
        rows.push_back(*found);
    }
    SamplingRun run(arguments, report);
    std::string plugins;
    for (const PluginInfo& plugin : current_plugins()) plugins += (plugins.empty() ? "" : ",") + plugin.name;
    report << "Checking " << plugins << " on " << current_device() << " with seed " << arguments.seed << std::endl;
    for (const Row& row : rows) run.check(row);
    return run.finish();
}

/// `path` itself, or the .json files and ONNX cases under it if it is a folder that has any.
std::set<std::string> case_files(const std::string& path) {
    if (is_onnx_case(path)) return {path};
    std::set<std::string> files;
    std::error_code failure;
    for (fs::recursive_directory_iterator entry(path, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        const bool is_model = is_onnx_case(entry->path());
        if (is_model) entry.disable_recursion_pending();
        if (is_model || entry->path().extension() == ".json") files.insert(entry->path());
    }
    if (files.empty() || failure) files.insert(path);
    return files;
}

std::optional<std::string> replay(const std::string& path, const CheckArguments& arguments) {
    if (is_onnx_case(path)) return run_onnx_case(path);
    if (is_onnx_path(path)) {
        verify_model(path, arguments.inputs);
        return std::nullopt;
    }
    Case call = differential::read_case(path);
    call.tf32 |= arguments.tf32;
    call.guarded = !arguments.no_guards;
    const Outcome outcome = run_on_backend(call);
    const std::optional<std::string> failure = find_failure(call, outcome);
    if (!failure) return std::nullopt;
    return text_of(call.op, ": ", *failure, "\n  kernels: ", joined(outcome.kernels));
}

/// The plugins that the user has named and the device's base, without those that would fill in for them; or nothing.
std::string named_plugins_alone() {
    const std::vector<PluginInfo> plugins = current_plugins();
    if (!plugins[0].is_named) return "";
    std::string selection = to_string(current_device());
    for (const PluginInfo& plugin : plugins) {
        if (plugin.is_named || &plugin == &plugins.back()) selection += "," + plugin.name;
    }
    return selection;
}

int replay_files(const CheckArguments& arguments, std::ostream& report) {
    if (!arguments.ops.empty()) fail("--op chooses what to sample, so it cannot be given with case files");
    Shard shard(arguments.shard);
    Tally tally;
    for (const std::string& given : arguments.files) {
        for (const std::string& path : case_files(given)) {
            if (!shard.takes_next()) continue;
            if (arguments.verbose) report << path << std::endl;
            std::optional<std::string> failure;
            try {
                failure = replay(path, arguments);
            } catch (const OnnxUnsupported& error) {
                report << "skipped " << path << ": " << tools::printable(error.what()) << std::endl;
                ++tally.skipped;
                continue;
            } catch (const std::exception& error) {
                failure = error.what();
            }
            if (failure) report << "FAILED " << path << ": " << *failure << std::endl;
            ++(failure ? tally.failed : tally.passed);
        }
    }
    return tally.print(report);
}

}  // namespace

int run_command(const CheckArguments& arguments, std::ostream& report) {
    if (!arguments.list) {
        const std::string selection = named_plugins_alone();
        std::optional<BackendScope> scope;
        if (!selection.empty()) scope.emplace(selection);
        return arguments.files.empty() ? sample_ops(arguments, report) : replay_files(arguments, report);
    }
    for (const Row& row : table()) report << row.name << "\n";
    return 0;
}

int run_command(const CheckArguments& arguments) {
    return run_command(arguments, std::cout);
}

}  // namespace tenon::check
