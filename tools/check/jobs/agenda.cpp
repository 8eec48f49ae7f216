#include "agenda.hpp"

#include <charconv>
#include <filesystem>

#include "../onnx_cases.hpp"
#include "../table.hpp"
#include "workloads.hpp"

namespace tenon::check {
namespace {

namespace fs = std::filesystem;

constexpr int heavy_factor = 3;
constexpr int layer_factor = 10;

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

}  // namespace

Agenda::Agenda(const CheckArguments& arguments) {
    const std::string& text = arguments.shard;
    const char* end = text.data() + text.size();
    const char* slash = std::from_chars(text.data(), end, shard_).ptr;
    const bool is_whole = slash != end && *slash == '/' && std::from_chars(slash + 1, end, shard_count_).ptr == end;
    if (!is_whole || shard_ < 1 || shard_ > shard_count_) fail("--shard ", text, ": write I/N, with I from 1 to N");

    if (arguments.files.empty() && (!arguments.inputs.empty() || arguments.forward_only))
        fail("--inputs and --forward-only are for an ONNX model, and none was given");
    if (arguments.files.empty() && !arguments.models) {
        add_samples(arguments);
        return;
    }
    if (!arguments.ops.empty()) fail("--op chooses what to sample, so it cannot be given with case files or models");
    if (arguments.models) add_workloads(*arguments.models);
    add_files(arguments);
}

void Agenda::add_samples(const CheckArguments& arguments) {
    if (arguments.samples < 1 || arguments.samples > 1'000'000) {
        fail("--samples ", arguments.samples, ": use a number from 1 to 1000000");
    }
    std::vector<Row> rows = arguments.ops.empty() ? table() : std::vector<Row>();
    for (const std::string& name : arguments.ops) {
        const auto found = std::ranges::find(table(), name, &Row::name);
        if (found == table().end() && find_op(name) != nullptr) {
            fail("--op ", name,
                 ": that is a kernel's op; name a function that applies it, from `tenon check --list`, or "
                 "leave --op out");
        }
        if (found == table().end()) fail("--op ", name, ": there is no such op; `tenon check --list` names them all");
        rows.push_back(*found);
    }
    for (const Row& row : rows) {
        const int factor = row.is(layer) ? layer_factor : row.is(heavy) ? heavy_factor : 1;
        series_.push_back({Job::Kind::sample, row.name, arguments.samples * factor});
    }
}

void Agenda::add_workloads(const std::vector<std::string>& names) {
    const std::vector<std::string> all = tools::workload_names();
    for (const std::string& name : names.empty() ? all : names) {
        if (std::ranges::count(all, name) == 0)
            fail("--models ", name, ": the workloads are ", joined({all.begin(), all.end()}));
        series_.push_back({Job::Kind::workload, name});
    }
}

void Agenda::add_files(const CheckArguments& arguments) {
    for (const std::string& given : arguments.files) {
        for (const std::string& path : case_files(given)) {
            const bool is_model = is_onnx_path(path) && !is_onnx_case(path);
            if (!is_model && !arguments.against.empty())
                fail(path, " holds its own results, so --against cannot be given with it");
            series_.push_back({is_model ? Job::Kind::onnx_model : Job::Kind::stored_case, path});
        }
    }
}

void Agenda::for_each(bool of_this_shard, const std::function<bool(Job)>& visit) const {
    std::uint64_t dealt = 0;
    for (const Series& series : series_) {
        for (int number = 0; number < series.count; ++number) {
            // Samples are dealt out in a scrambled order, because their sizes and dtypes come round in short cycles.
            const std::uint64_t turn =
                series.kind == Job::Kind::workload ? dealt++ : ++dealt * 0x9e3779b97f4a7c15 >> 32;
            const bool is_ours = turn % shard_count_ == shard_ - 1;
            if (is_ours == of_this_shard && !visit({series.kind, series.subject, number})) return;
        }
    }
}

bool Agenda::must_reach_plugin() const {
    return std::ranges::any_of(series_, [](const Series& each) { return each.kind != Job::Kind::stored_case; });
}

}  // namespace tenon::check
