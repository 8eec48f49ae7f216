#include "coverage.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/ops/random.hpp>
#include "io/atomic_file.hpp"

#include <nlohmann/json.hpp>

#include "check/evaluate.hpp"
#include "check/jobs/job.hpp"
#include "check/onnx_cases.hpp"
#include "check/report/page.hpp"
#include "op_costs.hpp"
#include "printable.hpp"
#include "timing.hpp"

namespace tenon::tools {
namespace {

using check::formatted;
using check::Page;
using Json = nlohmann::ordered_json;

constexpr const char* route_names[] = {"taken", "left", "decomposed", "host"};

struct Coverage {
    std::string title;
    std::vector<OpCost> costs;
    int steps = 0;
    double seconds = 0;

    double ms(const OpCost& cost) const { return cost.seconds * 1e3 / steps; }
    double calls(const OpCost& cost) const { return static_cast<double>(cost.calls) / steps; }
    double share(const OpCost& cost) const { return cost.seconds / seconds; }

    /// "3.2 ms a step: 60.0% taken, ...".
    std::string summary() const {
        double by_route[std::size(route_names)] = {};
        for (const OpCost& cost : costs) by_route[static_cast<int>(cost.route)] += share(cost);
        const auto percent = [&](Route route) { return formatted("%.1f%%", 100 * by_route[static_cast<int>(route)]); };
        return text_of(formatted("%.3f", seconds * 1e3 / steps), " ms a step: ", percent(Route::taken), " taken, ",
                       percent(Route::left), " left to other plugins, ", percent(Route::decomposed), " decomposed, ",
                       percent(Route::host), " on the host");
    }
};

std::function<void()> step_of(const CoverageArguments& arguments) {
    manual_seed(0);
    if (!check::is_onnx_path(arguments.model)) {
        const std::vector<std::string> names = workload_names();
        if (std::ranges::count(names, arguments.model) == 0)
            fail(arguments.model, " is no .onnx file, and the workloads are ",
                 check::joined({names.begin(), names.end()}));
        return make_workload(arguments.model, {.compiles = arguments.compiles, .sizes = arguments.sizes}).step;
    }
    const auto model = std::make_shared<OnnxModel>(load_onnx(arguments.model));
    model->eval();
    std::function<Tensors(const Tensors&)> call = [model](const Tensors& given) { return (*model)(given); };
    if (arguments.compiles) call = compile(call);
    return [call, inputs = check::example_inputs(*model, arguments.inputs)] {
        const NoGrad no_grad;
        call(inputs);
    };
}

Coverage measure(const CoverageArguments& arguments) {
    const std::function<void()> step = step_of(arguments);
    // An optimizer's first step makes its state, so a compiled one settles only in its third.
    timed(step, arguments.compiles ? 3 : 1);
    CostMeter meter;
    const ObserverScope observed(&meter);
    Coverage coverage;
    for (double spent = 0; coverage.steps == 0 || spent < arguments.seconds; ++coverage.steps) spent += timed(step, 1);
    coverage.title = text_of("Coverage of ", arguments.model, arguments.compiles ? ", compiled," : "", " by ",
                             check::joined(meter.tested()), " on ", current_device());
    coverage.costs = meter.costs();
    for (const OpCost& cost : coverage.costs) coverage.seconds += cost.seconds;
    if (coverage.costs.empty()) fail(arguments.model, " runs no kernel");
    return coverage;
}

std::string how(const OpCost& cost) {
    if (cost.route == Route::host) return "on the host";
    return cost.route == Route::decomposed ? "decomposed"
                                           : (cost.route == Route::taken ? "taken by " : "left to ") + cost.kernel;
}

/// Shows `visit` each op, and after it each of its parts.
void for_each_line(const Coverage& coverage, const std::function<void(const OpCost&, bool is_part)>& visit) {
    for (const OpCost& cost : coverage.costs) {
        visit(cost, false);
        for (const OpCost& part : cost.parts) visit(part, true);
    }
}

void print(const Coverage& coverage) {
    std::printf("%s\n%10s %7s %7s  %-36s %s\n", printable(coverage.title).c_str(), "ms", "share", "calls", "op", "how");
    for_each_line(coverage, [&](const OpCost& cost, bool is_part) {
        const std::string op = text_of(is_part ? "  " : "", cost.op, " (", check::joined(cost.dtypes), ")");
        std::printf("%10.3f %6.1f%% %7.0f  %-36s %s\n", coverage.ms(cost), 100 * coverage.share(cost),
                    coverage.calls(cost), printable(op).c_str(), printable(how(cost)).c_str());
    });
    std::puts(coverage.summary().c_str());
}

Json json_of(const Coverage& coverage, const std::vector<OpCost>& costs) {
    Json list = Json::array();
    for (const OpCost& cost : costs) {
        Json& json = list.emplace_back(Json{{"op", cost.op},
                                            {"route", route_names[static_cast<int>(cost.route)]},
                                            {"dtypes", cost.dtypes},
                                            {"calls", coverage.calls(cost)},
                                            {"ms", coverage.ms(cost)},
                                            {"share", coverage.share(cost)}});
        if (!cost.kernel.empty()) json["kernel"] = cost.kernel;
        if (!cost.parts.empty()) json["parts"] = json_of(coverage, cost.parts);
    }
    return list;
}

std::string page_of(const Coverage& coverage) {
    using enum Page::Look;
    constexpr Page::Look route_looks[] = {good, fair, near, bad};
    std::vector<Page::Row> rows;
    for_each_line(coverage, [&](const OpCost& cost, bool is_part) {
        const auto route = static_cast<int>(cost.route);
        rows.push_back(
            {{cost.op, is_part ? part : text},
             {check::joined(cost.dtypes)},
             {route_names[route], route_looks[route]},
             {cost.kernel},
             {formatted("%.0f", coverage.calls(cost)), number},
             {formatted("%.3f", coverage.ms(cost)), number},
             {formatted("%.1f%%", 100 * coverage.share(cost)), number, "", is_part ? 0 : coverage.share(cost)}});
    });
    Page page(coverage.title);
    page.paragraph(coverage.summary() + ". Under a decomposed op stand the parts that its time goes to.");
    page.table({{"op"},
                {"dtypes"},
                {"route", number},
                {"kernel"},
                {"calls", number},
                {"ms a step", number},
                {"share", number}},
               rows);
    return page.html();
}

}  // namespace

void report_coverage(CoverageArguments arguments) {
    arguments.compiles |= check::has_graph_compiler();
    const Coverage coverage = measure(arguments);
    print(coverage);
    if (!arguments.html.empty()) internal::write_atomically(arguments.html, page_of(coverage));
    if (arguments.json.empty()) return;
    const Json json{{"model", arguments.model},
                    {"ms", coverage.seconds * 1e3 / coverage.steps},
                    {"ops", json_of(coverage, coverage.costs)}};
    internal::write_atomically(arguments.json, json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace tenon::tools
