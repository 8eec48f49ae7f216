#include "kernel_checker.hpp"

#include <tenon/core/settings.hpp>
#include "testing/host_array.hpp"

#include <cmath>

#include "attempts.hpp"

namespace tenon::check {
namespace {

Outcome outcome_of(const Call& call, const std::vector<Array>& before) {
    Outcome outcome;
    for (std::size_t at = 0; at < call.outputs.size(); ++at) {
        if (!before[call.inputs.size() + at].defined()) continue;
        const Array& output = *call.outputs[at];
        outcome.results.push_back(
            {text_of("outputs/", outcome.results.size()), {output.dtype(), differential::packed_copy(output), {}}});
    }
    return outcome;
}

/// Expects `theirs` within a few roundings of each element and of a typical one. Two backends that are this close
/// agree, which spares most calls the oracle, at a thousand times their cost.
Case closely(const Outcome& theirs) {
    Case expected{.expected = theirs.results};
    for (auto& [label, estimate] : expected.expected) {
        estimate.bounds = differential::to_doubles(estimate.values);
        double sum = 0;
        for (const double value : estimate.bounds) sum += std::isfinite(value) ? std::fabs(value) : 0;
        const double typical = sum / static_cast<double>(std::max<std::size_t>(estimate.bounds.size(), 1));
        for (double& each : estimate.bounds) {
            if (!is_floating(estimate.dtype) || !std::isfinite(each)) {
                each = 0;
                continue;
            }
            const double size = std::fabs(each);
            each = epsilon_of(estimate.dtype) * size + 64 * epsilon_of(compute_type(estimate.dtype)) * (size + typical);
        }
    }
    return expected;
}

}  // namespace

void KernelChecker::run(const Op& op, const Call& call, const KernelInfo& kernel, const std::function<void()>& launch) {
    compile_alone(op, call);
    const Activity activity(Stage::running, kernel);
    latest_kernel_ = differential::describe(kernel);
    result_.kernels.insert(latest_kernel_);
    Verifier::run(op, call, kernel, launch);
}

void KernelChecker::detour(const Op& op, const Call& call, Detour /*way*/, const std::function<void()>& take) {
    compile_alone(op, call);
    take();
}

void KernelChecker::compile_alone(const Op& op, const Call& call) {
    if (!compiles_each_op || is_decomposing() || find_op(op.name) != &op) return;
    const ObserverScope unobserved(nullptr);
    const std::vector<Array> before = copy_operands(call);
    Case record = case_of(op, call, before);
    const Outcome outcome = run_on_backend(record, nullptr, Way::compiled);
    const auto is_part = [](const std::string& kernel) { return kernel.starts_with(text_of(graph_op, " ")); };
    const auto part = std::ranges::find_if(outcome.kernels, is_part);
    std::optional<std::string> wrong = outcome.fault ? outcome.fault : outcome.error;
    if (part == outcome.kernels.end() && !wrong) return;
    latest_kernel_ = part != outcome.kernels.end() ? *part : "the graph compiler";
    if (part != outcome.kernels.end()) result_.kernels.insert(*part);
    if (!wrong) {
        std::vector<ArrayRef> outputs;
        auto next = outcome.results.begin();
        for (std::size_t at = call.inputs.size(); at < before.size(); ++at)
            outputs.push_back(before[at].defined() ? ArrayRef(next++->estimate.values) : ArrayRef());
        wrong = judge(op, {call.inputs, call.attributes, outputs}, {}, before, record);
    }
    if (!wrong) return;
    record.note = text_of(latest_kernel_, " is wrong in ", op.name, " alone: ", *wrong);
    throw KernelFault(report(record));
}

std::optional<std::string> KernelChecker::judge(const Op& op, const Call& call, const KernelInfo& kernel,
                                                const std::vector<Array>& before, Case& record) {
    const Outcome ours = outcome_of(call, before);
    const Activity judging(Stage::unwatched);
    if (against_.empty()) {
        auto mismatch = Verifier::judge(op, call, kernel, before, record);
        count(op, record, share_of_tolerance(record, ours));
        return mismatch;
    }
    if (find_op(op.name) != &op) return std::nullopt;  // a compiled part, which no other backend can be given
    const Outcome theirs = run_on_other(against_, record);
    if (Case close = closely(theirs); !theirs.fault && !theirs.error && !find_failure(close, ours)) {
        close.args = record.args;
        count(op, close, share_of_tolerance(close, ours));
        return std::nullopt;
    }
    Verifier::judge(op, call, kernel, before, record);
    Trial trial{.call = record};
    compare_backends(trial, ours, theirs, against_);
    count(op, record, trial.share_of_tolerance);
    return trial.verdict == Verdict::failed ? std::optional(trial.reason) : std::nullopt;
}

void KernelChecker::count(const Op& op, const Case& expected, double share) {
    count_values(expected, result_);
    const std::string dtype = main_dtype(expected);
    std::vector<Accuracy>& all = result_.accuracy;
    auto found =
        std::ranges::find_if(all, [&](const Accuracy& each) { return each.op == op.name && each.dtype == dtype; });
    if (found == all.end()) found = all.insert(found, {op.name, dtype});
    found->share_of_tolerance = std::max(found->share_of_tolerance, share);
}

std::string KernelChecker::report(const Case& record) {
    if (!failure) failure = {Verdict::failed, record.note, record, {latest_kernel_}};
    for (Accuracy& each : result_.accuracy)
        each.has_failed |=
            record.op.substr(differential::internal_prefix.size()) == each.op && each.dtype == main_dtype(record);
    return record.note;
}

}  // namespace tenon::check
