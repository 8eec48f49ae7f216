#include "evaluate.hpp"

#include <cmath>
#include <tenon/autograd.hpp>
#include <tenon/compile.hpp>
#include <tenon/core/settings.hpp>
#include "testing/host_array.hpp"
#include "testing/memory_guard.hpp"
#include "testing/oracle.hpp"
#include "testing/rounding.hpp"
#include "testing/winograd_bound.hpp"

#include "jobs/activity.hpp"

namespace tenon::check {
namespace {

using differential::Estimate;

class KernelRecorder : public Watched<differential::MemoryGuard> {
public:
    KernelRecorder(Outcome& outcome, bool guarded) : Watched(guarded), outcome_(outcome) {}

    void run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) override {
        const Activity activity(Stage::running, kernel);
        outcome_.kernels.insert(differential::describe(kernel));
        // What falls back to the host says nothing of the device.
        outcome_.left_the_reference |=
            kernel.plugin != "cpu_reference" && kernel.device_kind == current_device().kind();
        MemoryGuard::run(op, call, kernel, launch);
        const Activity judging(Stage::unwatched);
        differential::settle_winograd(op, call, kernel);
    }

private:
    Outcome& outcome_;
};

Array filled(const Tensor& model, double value) {
    const Array one = differential::host_array(model.dtype(), {}, {value});
    return one.view(model.shape(), Strides::filled(model.dim(), 0));
}

/// Gives `call` one entry for each output. A file may list gradients for the floating outputs alone.
void complete_output_grads(Case& call, const Tensors& outputs, Sampler* sampler) {
    if (call.output_grads.size() == outputs.size()) return;
    const std::vector<Array> given = std::exchange(call.output_grads, {});
    const auto is_real = [](const Tensor& output) { return is_floating(output.dtype()); };
    if (!given.empty() && given.size() != std::count_if(outputs.begin(), outputs.end(), is_real)) {
        throw BadCase(text_of("it has ", given.size(), " output_grads for ", outputs.size(), " outputs"));
    }
    auto next = given.begin();
    for (const Tensor& output : outputs) {
        call.output_grads.push_back(!is_real(output)     ? Array()
                                    : !given.empty()     ? *next++
                                    : sampler != nullptr ? sampler->gradient(output.array().layout())
                                                         : filled(output, 1));
    }
}

Tensor first_tensor(const Arguments& arguments) {
    for (const auto& [name, value] : arguments.call().args) {
        if (value.kind == Argument::Kind::tensor) return arguments.at(name);
        const auto item = std::ranges::find(value.items, Argument::Kind::tensor, &Argument::kind);
        if (item != value.items.end()) return arguments.at(text_of(name, "/", item - value.items.begin()));
    }
    return {};
}

/// Under compile(), the case's first tensor is the function's argument. The others are captured, as weights are.
Tensors compute(const std::function<Tensors()>& work, const Arguments& arguments, Way way) {
    if (way == Way::eager) return work();
    return compile([&](const Tensor&) { return work(); })(first_tensor(arguments));
}

/// The gradients that `call` asks for; zeros where no output depends on the tensor.
std::vector<Array> differentiate(const Case& call, const Arguments& arguments, const Tensors& outputs, Way way) {
    Tensors roots;
    GradOptions options{.allow_unused = true};
    for (std::size_t at = 0; at < outputs.size(); ++at) {
        if (!outputs[at].requires_grad() || !call.output_grads[at].defined()) continue;
        roots.push_back(outputs[at]);
        options.grad_outputs.emplace_back(upload(call.output_grads[at]));
    }
    Tensors leaves;
    for (const std::string& path : call.differentiated) leaves.push_back(arguments.at(path));
    const Tensors found =
        roots.empty() ? Tensors(leaves.size()) : compute([&] { return grad(roots, leaves, options); }, arguments, way);
    std::vector<Array> gradients;
    for (std::size_t at = 0; at < leaves.size(); ++at) {
        gradients.push_back(found[at].defined() ? found[at].array() : filled(leaves[at], 0));
    }
    return gradients;
}

void run(Case& call, Sampler* sampler, Way way, const std::function<Estimate(const Array&)>& read, Outcome& outcome) {
    const Row row = find_row(call.op);
    const SwitchScope<tf32_allowed, set_tf32_allowed> tf32(call.tf32);
    // Tuning would set a wrong kernel aside, and make a sample's kernels depend on the clock.
    const SwitchScope<tuning_enabled, set_tuning_enabled> tuning(false);
    const GradMode recording(true);
    Arguments arguments(call);
    try {
        Tensors outputs = compute([&] { return row.call(arguments).tensors; }, arguments, way);
        std::erase_if(outputs, [](const Tensor& output) { return output.array().layout().writer() != nullptr; });
        arguments.reject_unread();
        const auto keep = [&](std::string label, const Array& array) {
            outcome.results.push_back({std::move(label), read(array)});
        };
        for (std::size_t at = 0; at < outputs.size(); ++at) keep(text_of("outputs/", at), outputs[at].array());
        if (!call.op.starts_with(differential::internal_prefix)) {
            for (const auto& [path, tensor] : arguments.updated()) keep("updated/" + path, tensor.array());
        }
        if (call.differentiated.empty()) return;
        complete_output_grads(call, outputs, sampler);
        const std::vector<Array> gradients = differentiate(call, arguments, outputs, way);
        for (std::size_t at = 0; at < gradients.size(); ++at) keep("grads/" + call.differentiated[at], gradients[at]);
    } catch (const KernelFault& error) {
        outcome.fault = error.what();
    } catch (const Error& error) {
        if (call.raises) arguments.reject_unread();
        outcome.error = error.what();
    }
}

/// The default of `rtol` for a stored result with no bounds.
double usual_rtol(DType dtype) {
    if (dtype == DType::bf16) return 1.6e-2;
    return dtype == DType::f16 ? 2e-3 : dtype == DType::f32 ? 1e-4 : 1e-7;
}

/// The bounds that a case's `rtol` and `atol` stand for.
Estimate with_bounds(const Case& call, const Estimate& expected) {
    Estimate tolerant{expected.dtype, expected.values, differential::to_doubles(expected.values)};
    const double rtol = call.rtol.value_or(usual_rtol(expected.dtype));
    const double atol = call.atol.value_or(expected.dtype == DType::f64 ? 1e-7 : 1e-5);
    for (double& each : tolerant.bounds) {
        each = is_floating(expected.dtype) && std::isfinite(each) ? atol + rtol * std::fabs(each) : 0;
    }
    return tolerant;
}

const Array* find_result(const Outcome& outcome, const std::string& label) {
    const auto found = std::ranges::find(outcome.results, label, &differential::Expectation::label);
    return found != outcome.results.end() ? &found->estimate.values : nullptr;
}

std::int64_t count_outputs(const std::vector<differential::Expectation>& results) {
    return std::count_if(results.begin(), results.end(), [](auto& each) { return each.label.starts_with("outputs/"); });
}

}  // namespace

bool has_graph_compiler() {
    return ways_to_backend().back() == Way::compiled;
}

std::vector<Way> ways_to_backend() {
    std::set<Way> ways;
    for (const PluginInfo& plugin : current_plugins()) {
        if (plugin.name == "cpu_reference") continue;
        for (const KernelInfo& kernel : plugin.kernels) ways.insert(kernel.op == graph_op ? Way::compiled : Way::eager);
    }
    return ways.empty() ? std::vector{Way::eager} : std::vector(ways.begin(), ways.end());
}

Outcome run_on_backend(Case& call, Sampler* sampler, Way way) {
    Outcome outcome;
    const Activity activity(Stage::between_kernels);
    KernelRecorder recorder(outcome, call.guarded);
    const ObserverScope observed(&recorder);
    run(
        call, sampler, way,
        [](const Array& array) { return Estimate{array.dtype(), differential::packed_copy(array), {}}; }, outcome);
    return outcome;
}

Outcome run_on_oracle(Case& call, Sampler* sampler) {
    Outcome outcome;
    const Activity activity(Stage::unwatched);
    differential::Oracle oracle;
    run(call, sampler, Way::eager, [&](const Array& array) { return oracle.estimate(array); }, outcome);
    return outcome;
}

std::optional<std::string> find_failure(const Case& call, const Outcome& outcome) {
    if (outcome.fault) return outcome.fault;
    if (call.raises)
        return outcome.error ? std::nullopt : std::optional<std::string>("it should have thrown, but did not");
    if (outcome.error) return "it threw: " + *outcome.error;
    if (count_outputs(outcome.results) != count_outputs(call.expected)) {
        return text_of("it has ", count_outputs(outcome.results), " outputs, but should have ",
                       count_outputs(call.expected));
    }
    for (const auto& [label, expected] : call.expected) {
        const Array* actual = find_result(outcome, label);
        if (actual == nullptr) return label + ": there is no such result";
        const auto mismatch = expected.bounds.empty() ? find_mismatch(*actual, with_bounds(call, expected))
                                                      : find_mismatch(*actual, expected);
        if (mismatch) return label + ": " + *mismatch;
    }
    return std::nullopt;
}

double share_of_tolerance(const Case& call, const Outcome& outcome) {
    double largest = 0;
    for (const auto& [label, expected] : call.expected) {
        const Array* actual = find_result(outcome, label);
        if (actual == nullptr || actual->shape() != expected.values.shape()) continue;
        const std::vector<double> usual =
            expected.bounds.empty() ? with_bounds(call, expected).bounds : std::vector<double>();
        const std::vector<double>& bounds = expected.bounds.empty() ? usual : expected.bounds;
        const std::vector<double> got = differential::to_doubles(*actual);
        const std::vector<double> wanted = differential::to_doubles(expected.values);
        for (std::size_t at = 0; at < got.size(); ++at) {
            const double error = differential::distance(got[at], wanted[at]);
            if (error > 0 && std::isfinite(bounds[at])) largest = std::max(largest, error / bounds[at]);
        }
    }
    return std::min(largest, largest_share);
}

}  // namespace tenon::check
