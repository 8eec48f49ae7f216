#include "models.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/settings.hpp>
#include "testing/host_array.hpp"
#include "testing/rounding.hpp"

#include <filesystem>

#include "../onnx_cases.hpp"
#include "../report/page.hpp"
#include "kernel_checker.hpp"
#include "workloads.hpp"

namespace tenon::check {
namespace {

/// The second step shows what the first one's update has done.
constexpr int steps = 2;

/// The floating results of a model, by name.
struct Values {
    void add(std::string name, const Tensor& tensor) {
        if (is_floating(tensor.dtype())) named.emplace_back(std::move(name), differential::packed_copy(tensor.array()));
    }

    std::vector<std::pair<std::string, Array>> named;
};

/// One way to run a model, from its seed on. It keeps `place` up to date for the report of a failure. With nudged
/// inputs, an ONNX model shows how far roundings can move its results; the workloads are known to be tame.
struct Pass {
    Way way;
    std::function<Values(std::string& place, tools::Inputs inputs)> run;
};

Pass workload_pass(const std::string& name, bool compiles) {
    const auto run = [=](std::string& place, tools::Inputs) {
        const std::string mode = compiles ? "compiled" : "eager";
        place = "while the model is made";
        const tools::Workload workload =
            tools::make_workload(name, {.compiles = compiles, .sizes = tools::Sizes::small});
        Values values;
        for (int step = 1; step <= steps; ++step) {
            place = text_of("in ", mode, " step ", step);
            values.add("the loss " + place, workload.step());
        }
        if (!workload.trains) values.add("the logits", workload.probe(tools::Precision::f32, tools::Inputs::given)[0]);
        return values;
    };
    return {compiles ? Way::compiled : Way::eager, run};
}

void differentiate(const OnnxModel& model, Tensors inputs) {
    for (Tensor& input : inputs) {
        if (is_floating(input.dtype())) input.requires_grad_();
    }
    Tensor total = zeros({});
    for (const Tensor& output : model(inputs)) {
        if (output.requires_grad()) total = total + sum(output * randn(output.shape()));
    }
    if (total.requires_grad()) total.backward();
}

void nudge(const Tensors& tensors) {
    const NoGrad no_grad;
    for (const Tensor& each : tensors) {
        if (!is_floating(each.dtype())) continue;
        const Tensor noise = nan_to_num(sin(1e3 * each.to(DType::f32)));
        each.copy_(each * (1 + std::max(1e-5, epsilon_of(each.dtype())) * noise));
    }
}

enum class OnnxMode { eager, gradients, compiled };

Pass onnx_pass(const std::string& path, const std::string& inputs_path, OnnxMode mode) {
    const auto run = [=](std::string& place, tools::Inputs kind) {
        OnnxModel model = load_onnx(path);
        model.eval();
        const Tensors inputs = example_inputs(model, inputs_path);
        if (kind == tools::Inputs::nudged) {
            nudge(inputs);
            nudge(model.parameters());
        }
        Values values;
        const GradMode recording(mode == OnnxMode::gradients);
        place = mode == OnnxMode::eager ? "" : mode == OnnxMode::compiled ? "compiled" : "with gradients";
        if (mode == OnnxMode::gradients) return differentiate(model, inputs), values;
        const auto call = [&](const Tensors& given) { return model(given); };
        const Tensors outputs = mode == OnnxMode::compiled ? compile(call)(inputs) : call(inputs);
        for (std::size_t at = 0; at < outputs.size(); ++at)
            values.add("the output " + model.outputs()[at].name, outputs[at]);
        return values;
    };
    return {mode == OnnxMode::compiled ? Way::compiled : Way::eager, run};
}

std::vector<Pass> passes_of(const Job& job, const CheckArguments& arguments) {
    if (job.kind == Job::Kind::workload) return {workload_pass(job.subject, false), workload_pass(job.subject, true)};
    std::vector<Pass> passes;
    for (const OnnxMode mode : {OnnxMode::eager, OnnxMode::gradients, OnnxMode::compiled}) {
        if (mode != OnnxMode::gradients || !arguments.forward_only)
            passes.push_back(onnx_pass(job.subject, arguments.inputs, mode));
    }
    return passes;
}

/// The norm of the difference over that of `theirs`. Values that are not finite have to match.
double relative_distance(const Array& ours, const Array& theirs) {
    if (ours.shape() != theirs.shape()) return differential::unbounded;
    const std::vector<double> got = differential::to_doubles(ours), wanted = differential::to_doubles(theirs);
    double error = 0, size = 0;
    for (std::size_t at = 0; at < got.size(); ++at) {
        error = std::hypot(error, differential::distance(got[at], wanted[at]));
        if (std::isfinite(wanted[at])) size = std::hypot(size, wanted[at]);
    }
    return error == 0 ? 0 : error / size;
}

/// Catches what no single call shows, such as memory that changes between two kernels, so it need not be tight. A
/// quantised model turns one rounding into several percent, so each may also be off by more than a nudge moves it.
void compare_ends(const Values& ours, const std::function<Values(tools::Inputs)>& run_other, const std::string& other) {
    const double tolerance = tf32_allowed() ? 5e-2 : 1e-3;
    const Values theirs = run_other(tools::Inputs::given);
    std::optional<Values> nudged;
    for (std::size_t at = 0; at < ours.named.size(); ++at) {
        const double distance = relative_distance(ours.named[at].second, theirs.named.at(at).second);
        if (distance <= tolerance) continue;
        if (!nudged) nudged = run_other(tools::Inputs::nudged);
        const double moved = relative_distance(nudged->named.at(at).second, theirs.named[at].second);
        if (moved < differential::unbounded && distance <= tolerance + 4 * moved) continue;
        fail("no kernel call differed, but ", ours.named[at].first, " is off by ", formatted("%.2g", distance),
             " of its size on ", other);
    }
}

void run_pass(const Pass& pass, const CheckArguments& arguments, KernelChecker& checker, std::string& place) {
    checker.compiles_each_op = pass.way == Way::eager && has_graph_compiler();
    const Values ours = [&] {
        const Activity activity(Stage::between_kernels);
        const ObserverScope observed(&checker);
        manual_seed(arguments.seed);
        return pass.run(place, tools::Inputs::given);
    }();
    if (checker.failure) fail(checker.failure->reason);
    if (ours.named.empty()) return;
    const std::string other = arguments.against.empty() ? "cpu_reference" : arguments.against;
    const auto run_other = [&](tools::Inputs inputs) {
        const BackendScope scope(other);
        std::optional<Announcing> announcing;
        if (!arguments.against.empty()) announcing.emplace();
        const std::string ours_place = std::exchange(place, "on " + other);
        std::string unused;
        manual_seed(arguments.seed);
        Values values = pass.run(unused, inputs);
        place = ours_place;
        return values;
    };
    compare_ends(ours, run_other, other);
}

/// Files of many folders are called model.onnx, so the name also has a hash of the path.
std::string case_name(const Job& job) {
    if (job.kind == Job::Kind::workload) return job.subject;
    const std::filesystem::path path = job.subject;
    return text_of(path.stem().string(), "-", hash_value(path) % 1'000'000);
}

}  // namespace

void check_model(Attempts& attempts, bool is_repeated, Result& result) {
    const CheckArguments& arguments = attempts.arguments();
    const SwitchScope<tf32_allowed, set_tf32_allowed> tf32(arguments.tf32);
    const SwitchScope<tuning_enabled, set_tuning_enabled> tuning(false);
    KernelChecker checker(arguments.against, result);
    std::string place;
    try {
        for (const Pass& pass : passes_of(attempts.job(), arguments)) run_pass(pass, arguments, checker, place);
    } catch (const OnnxUnsupported&) {
        throw;
    } catch (const Error& error) {
        const std::string reason = text_of(place, place.empty() ? "" : ": ", error.what());
        // No case file can hold a part that a graph compiler has made.
        if (!checker.failure || checker.failure->call.op == text_of(differential::internal_prefix, graph_op))
            fail(reason);
        if (!is_repeated) attempts.end({Verdict::failed, reason});
        attempts.record_failure(std::move(*checker.failure), Sampler(SampleKey()), case_name(attempts.job()), result);
        result.reason = reason;
    }
}

}  // namespace tenon::check
