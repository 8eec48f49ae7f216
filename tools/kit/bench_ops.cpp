#include "bench_ops.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/io/safetensors.hpp>
#include "io/atomic_file.hpp"
#include "testing/memory_guard.hpp"

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <set>

#include "check/jobs/attempts.hpp"
#include "speeds.hpp"
#include "timing.hpp"

namespace tenon::tools {
namespace {

using check::Argument;
using check::Case;
using check::Row;
using check::Timing;
using Json = nlohmann::ordered_json;

constexpr std::pair<Timing, const char*> inputs[] = {
    {Timing::small, "small"}, {Timing::large, "large"}, {Timing::awkward, "awkward"}};

std::int64_t elements_in(const Argument& value) {
    std::int64_t count = value.kind == Argument::Kind::tensor ? value.tensor.numel() : 0;
    for (const Argument& item : value.items) count += elements_in(item);
    return count;
}

/// The peer gets each tensor in memory of its own, and would be spared the copy that an overlap needs.
bool shares_memory(const Case& call) {
    std::set<const Storage*> seen;
    return std::ranges::any_of(call.args, [&](const auto& named) {
        const auto& [name, value] = named;
        return value.kind == Argument::Kind::tensor && !seen.insert(value.tensor.storage().get()).second;
    });
}

/// The largest of a few samples, so that none is empty or broadcast down to nothing.
Case draw(const Row& row, Timing timing) {
    constexpr int draws = 4;
    Case best;
    std::int64_t most = -1;
    for (int number = 0; number < draws || most < 0; ++number) {
        check::Sampler sampler({.op = row.name, .number = number, .timing = timing});
        row.sample(sampler);
        std::int64_t count = 0;
        for (const auto& [name, value] : sampler.call().args) count += elements_in(value);
        if (sampler.call().raises || shares_memory(sampler.call()) || count <= most) continue;
        best = sampler.call();
        most = count;
    }
    return best;
}

/// As in a case file, but a tensor names one of `storages` in place of holding its data.
Json describe(const Argument& value, StateDict& storages) {
    switch (value.kind) {
        case Argument::Kind::none: return nullptr;
        case Argument::Kind::boolean: return value.integer != 0;
        case Argument::Kind::integer: return value.integer;
        case Argument::Kind::real: return std::isfinite(value.real) ? Json(value.real) : Json(text_of(value.real));
        case Argument::Kind::text: return value.text;
        case Argument::Kind::tensor: {
            const Array& array = value.tensor;
            const std::string name = text_of(storages.size());
            storages[name] = Tensor(Array(array.storage(), Layout::contiguous(DType::u8, array.storage()->bytes())));
            const auto list = [](const Shape& numbers) { return std::vector(numbers.begin(), numbers.end()); };
            return {{"shape", list(array.shape())},
                    {"stride", list(array.strides())},
                    {"data_type", name_of(array.dtype())},
                    {"ptr_offset", array.offset() / size_of(array.dtype())},
                    {"storage", name}};
        }
        case Argument::Kind::list: break;
    }
    Json items = Json::array();
    for (const Argument& item : value.items) items.push_back(describe(item, storages));
    return items;
}

/// The fastest round, in ms. Rounds are short enough for some to pass without another process taking a core.
double best_time(const std::function<void()>& step, double seconds) {
    constexpr int least_rounds = 5;
    constexpr double round_seconds = 5e-4;
    constexpr long warm_up = 7;  // on a GPU, eager kernels are autotuned at their sixth use or later
    timed(step, current_device().is_cpu() ? 1 : warm_up);
    double best = timed(step, 1);
    for (int round = 0; round < least_rounds || seconds > 0; ++round) {
        const long count = std::lround(std::ceil(round_seconds / best));
        const double each = timed(step, count);
        best = std::min(best, each);
        seconds -= each * static_cast<double>(count);
    }
    return best * 1e3;
}

/// Notes the kernels that run.
struct KernelNames : Observer {
    void run(const Op&, const Call&, const KernelInfo& kernel, const std::function<void()>& launch) override {
        names.insert(differential::describe(kernel));
        launch();
    }

    std::set<std::string> names;
};

Speed time_call(const Row& row, const Case& call, double seconds) {
    Speed speed;
    KernelNames kernels;
    const auto measure = [&](std::function<Tensors()> step) {
        if (check::has_graph_compiler()) step = compile(step);
        const double ms = best_time(step, seconds);
        const ObserverScope observed(&kernels);
        step();
        return ms;
    };
    check::Arguments arguments(call);
    {
        const NoGrad no_grad;
        Case plain = call;
        plain.differentiated.clear();
        check::Arguments values(plain);
        speed.forward_ms = measure([&] { return row.call(values).tensors; });
    }
    const auto differentiable_outputs = [&] {
        Tensors outputs = row.call(arguments).tensors;
        std::erase_if(outputs, [](const Tensor& output) { return !output.requires_grad(); });
        return outputs;
    };
    Tensors leaves;
    for (const std::string& path : call.differentiated) leaves.push_back(arguments.at(path));
    GradOptions options{.allow_unused = true};
    for (const Tensor& output : differentiable_outputs()) options.grad_outputs.push_back(ones_like(output));
    if (!options.grad_outputs.empty())
        speed.both_ways_ms = measure([&] { return grad(differentiable_outputs(), leaves, options); });
    speed.kernels = kernels.names;
    return speed;
}

void keep_faster(std::optional<Speed>& best, Speed speed) {
    if (best) speed.forward_ms = std::min(speed.forward_ms, best->forward_ms);
    if (best) speed.both_ways_ms = std::min(speed.both_ways_ms, best->both_ways_ms);
    best = std::move(speed);
}

/// Two backends take turns, so that a busy moment of the machine does not fall on one alone.
void time_on_each(const Row& row, const Case& call, const OpBenchArguments& arguments, SpeedLine& line) {
    const int turns = arguments.against.empty() ? 1 : 2;
    const double seconds = arguments.seconds / static_cast<double>(2 * std::size(inputs) * turns);
    std::optional<Speed> ours;
    for (int turn = 0; turn < turns; ++turn) {
        keep_faster(ours, time_call(row, call, seconds));
        if (arguments.against.empty()) break;
        const BackendScope other(arguments.against);
        keep_faster(line.theirs, time_call(row, call, seconds));
    }
    line.ours = std::move(*ours);
}

Json json_of(const Speed& speed) {
    Json json{{"forward_ms", speed.forward_ms}};
    if (speed.both_ways_ms) json["both_ways_ms"] = *speed.both_ways_ms;
    json["kernels"] = speed.kernels;
    return json;
}

void print(const SpeedLine& speeds, const Case& call, const OpBenchArguments& arguments) {
    Json line{{"op", speeds.op}, {"input", speeds.input}};
    if (speeds.theirs) line["speedup"] = speeds.theirs->forward_ms / speeds.ours.forward_ms;
    if (speeds.theirs && speeds.theirs->both_ways_ms && speeds.ours.both_ways_ms)
        line["both_ways_speedup"] = *speeds.theirs->both_ways_ms / *speeds.ours.both_ways_ms;
    line.update(json_of(speeds.ours));
    if (speeds.theirs) line["against"] = json_of(*speeds.theirs);
    StateDict storages;
    for (const auto& [name, value] : call.args) line["args"][name] = describe(value, storages);
    line["differentiated"] = call.differentiated;
    if (!arguments.inputs_folder.empty())
        save(storages, text_of(arguments.inputs_folder, "/", speeds.op, "-", speeds.input, ".safetensors"));
    std::puts(line.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
    std::fflush(stdout);
}

}  // namespace

void time_ops(const OpBenchArguments& arguments) {
    std::vector<Row> rows;
    for (const std::string& name : arguments.ops) rows.push_back(check::find_row(name));
    if (arguments.ops.empty()) {
        std::ranges::copy_if(check::table(), std::back_inserter(rows), [](const Row& row) {
            return !std::string_view(row.name).starts_with(differential::internal_prefix);
        });
    }
    if (!arguments.against.empty()) named("--against", [&] { const BackendScope other(arguments.against); });
    std::optional<internal::AtomicFile> page;
    if (!arguments.html.empty()) page.emplace(arguments.html);
    if (!arguments.inputs_folder.empty()) std::filesystem::create_directories(arguments.inputs_folder);
    std::vector<SpeedLine> lines;
    for (const Row& row : rows) {
        if (row.sample == nullptr) fail(row.name, " has no samples to time");
        for (const auto& [timing, input] : inputs) {
            const Case call = draw(row, timing);
            time_on_each(row, call, arguments, lines.emplace_back(SpeedLine{row.name, input, check::describe(call)}));
            print(lines.back(), call, arguments);
        }
    }
    if (!page) return;
    page->write(speeds_page(lines, arguments.against));
    page->commit();
}

}  // namespace tenon::tools
