#include "bench_ops.hpp"

#include <tenon/autograd.hpp>
#include <tenon/io/safetensors.hpp>

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <set>

#include "check/table.hpp"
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
    constexpr long warm_up = 7;  // on a GPU, eager kernels are chosen at their sixth use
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

void time_input(const Row& row, Timing timing, const char* input, double seconds, const std::string& folder) {
    const Case call = draw(row, timing);
    Json line{{"op", row.name}, {"input", input}};
    check::Arguments arguments(call);
    {
        const NoGrad no_grad;
        Case plain = call;
        plain.differentiated.clear();
        check::Arguments values(plain);
        line["forward_ms"] = best_time([&] { row.call(values); }, seconds);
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
        line["both_ways_ms"] = best_time([&] { grad(differentiable_outputs(), leaves, options); }, seconds);

    StateDict storages;
    for (const auto& [name, value] : call.args) line["args"][name] = describe(value, storages);
    line["differentiated"] = call.differentiated;
    if (!folder.empty()) save(storages, text_of(folder, "/", row.name, "-", input, ".safetensors"));
    std::puts(line.dump().c_str());
    std::fflush(stdout);
}

}  // namespace

void time_ops(const std::vector<std::string>& names, double seconds, const std::string& folder) {
    std::vector<Row> rows;
    for (const std::string& name : names) rows.push_back(check::find_row(name));
    if (names.empty()) {
        std::ranges::copy_if(check::table(), std::back_inserter(rows), [](const Row& row) {
            return !std::string_view(row.name).starts_with(differential::internal_prefix);
        });
    }
    if (!folder.empty()) std::filesystem::create_directories(folder);
    for (const Row& row : rows) {
        if (row.sample == nullptr) fail(row.name, " has no samples to time");
        for (const auto& [timing, input] : inputs)
            time_input(row, timing, input, seconds / (2 * std::size(inputs)), folder);
    }
}

}  // namespace tenon::tools
