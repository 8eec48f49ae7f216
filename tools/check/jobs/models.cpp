#include "models.hpp"

#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/settings.hpp>
#include "testing/host_array.hpp"
#include "testing/rounding.hpp"

#include <filesystem>

#include "../onnx_cases.hpp"
#include "kernel_checker.hpp"
#include "workloads.hpp"

namespace tenon::check {
namespace {

/// The second step shows what the first one's update has done.
constexpr int steps = 2;

/// What a model has computed, by name.
struct Values {
    void add(std::string name, const Tensor& tensor) {
        const Array& array = tensor.array();
        if (is_floating(array.dtype())) named.emplace_back(std::move(name), differential::packed_copy(array));
        is_coarse |= is_floating(array.dtype()) && size_of(array.dtype()) < 4;
    }

    std::vector<std::pair<std::string, Array>> named;
    /// Whether they have passed through 16 bits or less.
    bool is_coarse = false;
};

/// One way to run a model, from its seed on. It keeps `place` up to date for the report of a failure.
using Pass = std::function<Values(std::string& place)>;

Pass workload_pass(const std::string& name, bool compiles) {
    return [=](std::string& place) {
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

enum class OnnxMode { eager, gradients, compiled };

Pass onnx_pass(const std::string& path, const std::string& inputs_path, OnnxMode mode) {
    return [=](std::string& place) {
        OnnxModel model = load_onnx(path);
        model.eval();
        const Tensors inputs = example_inputs(model, inputs_path);
        Values values;
        const GradMode recording(mode == OnnxMode::gradients);
        place = mode == OnnxMode::eager ? "" : mode == OnnxMode::compiled ? "compiled" : "with gradients";
        if (mode == OnnxMode::gradients) return differentiate(model, inputs), values;
        const auto call = [&](const Tensors& given) { return model(given); };
        const Tensors outputs = mode == OnnxMode::compiled ? compile(call)(inputs) : call(inputs);
        for (std::size_t at = 0; at < outputs.size(); ++at)
            values.add("the output " + model.outputs()[at].name, outputs[at]);
        const auto is_narrow = [](const Tensor& each) {
            return size_of(each.dtype()) < 4 && each.dtype() != DType::boolean;
        };
        values.is_coarse |=
            std::ranges::any_of(model.parameters(), is_narrow) || std::ranges::any_of(model.buffers(), is_narrow);
        return values;
    };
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

/// Catches what no single call shows, such as memory that changes between two kernels, so it need not be tight.
void compare_ends(const Values& ours, const Values& theirs, const std::string& other) {
    const double tolerance = ours.is_coarse || tf32_allowed() ? 5e-2 : 1e-3;
    for (std::size_t at = 0; at < ours.named.size(); ++at) {
        const double distance = relative_distance(ours.named[at].second, theirs.named.at(at).second);
        if (distance <= tolerance) continue;
        fail("no kernel call differed, but ", ours.named[at].first, " is off by ", static_cast<float>(distance),
             " of its size on ", other);
    }
}

void run_pass(const Pass& pass, const CheckArguments& arguments, KernelChecker& checker, std::string& place) {
    const Values ours = [&] {
        const Activity activity(Stage::between_kernels);
        const ObserverScope observed(&checker);
        manual_seed(arguments.seed);
        return pass(place);
    }();
    if (checker.failure) fail(checker.failure->reason);
    if (ours.named.empty()) return;
    const std::string other = arguments.against.empty() ? "cpu_reference" : arguments.against;
    const BackendScope scope(other);
    std::optional<Announcing> announcing;
    if (!arguments.against.empty()) announcing.emplace();
    place = "on " + other;
    manual_seed(arguments.seed);
    std::string their_place;
    const Values theirs = pass(their_place);
    place = "";
    compare_ends(ours, theirs, other);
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
        if (!checker.failure) fail(reason);
        if (!is_repeated) attempts.end({Verdict::failed, reason});
        const std::string name = std::filesystem::path(attempts.job().subject).stem();
        attempts.record_failure(std::move(*checker.failure), Sampler(SampleKey()), name, result);
        result.reason = reason;
    }
}

}  // namespace tenon::check
