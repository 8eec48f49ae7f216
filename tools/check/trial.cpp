#include "trial.hpp"

#include <tenon/core/backend.hpp>

#include "jobs/activity.hpp"

namespace tenon::check {
namespace {

/// A view runs no kernel, but on a plugin's device it still uses that plugin's memory and copies.
bool tests_the_backend(const Outcome& outcome) {
    if (current_plugins()[0].name == "cpu_reference") return true;
    return outcome.kernels.empty() ? !current_device().is_cpu() : outcome.left_the_reference;
}

/// Throws if the oracle does not do as the call was planned.
void add_expectations(Case& call, Sampler& sampler) {
    Outcome expected = run_on_oracle(call, &sampler);
    if (expected.error.has_value() != call.raises)
        throw BadCase(expected.error ? "the oracle threw: " + *expected.error : "the oracle did not throw");
    call.expected = std::move(expected.results);
}

void conclude(Trial& trial, const Case& expected, const Outcome& actual) {
    const std::optional<std::string> failure = find_failure(expected, actual);
    trial.verdict = failure ? Verdict::failed : Verdict::passed;
    trial.reason = failure.value_or("");
    trial.share_of_tolerance = std::max(trial.share_of_tolerance, share_of_tolerance(expected, actual));
}

/// `call` with the values of `outcome` as the expected ones, if it has results of the right kind.
std::optional<Case> expecting(Case call, const Outcome& outcome) {
    if (outcome.fault || outcome.error.has_value() != call.raises || outcome.results.size() != call.expected.size())
        return std::nullopt;
    for (std::size_t at = 0; at < call.expected.size(); ++at) {
        differential::Estimate& expected = call.expected[at].estimate;
        const Array& values = outcome.results[at].estimate.values;
        if (values.dtype() != expected.dtype || values.shape() != expected.values.shape()) return std::nullopt;
        expected.values = values;
        for (double& bound : expected.bounds) bound *= 2;
    }
    return call;
}

/// Leaves the verdict as it is if nothing of the backend is used.
void try_way(Trial& trial, Sampler& sampler, Way way, const std::string& against) {
    // A region's bad index may be in a step that nothing reads, which compile() drops.
    if (way == Way::compiled && trial.call.raises && trial.call.op == "internal.region") return;
    const Outcome actual = run_on_backend(trial.call, &sampler, way);
    trial.kernels.insert(actual.kernels.begin(), actual.kernels.end());
    const bool is_as_planned = !actual.fault && actual.error.has_value() == trial.call.raises;
    if (is_as_planned && !tests_the_backend(actual)) return;
    if (trial.verdict == Verdict::skipped) add_expectations(trial.call, sampler);
    if (against.empty()) {
        conclude(trial, trial.call, actual);
    } else {
        compare_backends(trial, actual, run_on_other(against, trial.call), against);
    }
    if (trial.verdict == Verdict::failed && way == Way::compiled) trial.reason = "under compile(), " + trial.reason;
}

}  // namespace

Outcome run_on_other(const std::string& backend, Case& call) {
    const BackendScope other(backend);
    return run_on_backend(call, nullptr, ways_to_backend().back());
}

void compare_backends(Trial& trial, const Outcome& ours, const Outcome& theirs, const std::string& against) {
    const std::optional<Case> expected = expecting(trial.call, theirs);
    if (!expected) {
        trial.verdict = Verdict::failed;
        trial.reason = text_of("on ", against, ", ", find_failure(trial.call, theirs).value_or("it has other results"));
        return;
    }
    conclude(trial, *expected, ours);
    if (trial.verdict == Verdict::passed) return;
    const bool we_err = find_failure(trial.call, ours).has_value(),
               they_err = find_failure(trial.call, theirs).has_value();
    trial.reason += !they_err ? "; the oracle agrees with " + against
                    : we_err  ? "; the oracle agrees with neither"
                              : "; the oracle says that " + against + " is wrong";
}

Trial run_trial(Case call, Sampler sampler, const std::string& against) {
    Trial trial{.verdict = Verdict::skipped, .call = std::move(call)};
    try {
        for (const Way way : ways_to_backend()) {
            if (trial.verdict != Verdict::failed) try_way(trial, sampler, way, against);
        }
    } catch (const Barred& barred) {
        trial.verdict = Verdict::skipped;
        trial.reason = barred.what();
    } catch (const std::exception& error) {
        trial.verdict = Verdict::invalid;
        trial.reason = error.what();
    }
    return trial;
}

Trial with_expectations(Trial failure, Sampler sampler) {
    try {
        add_expectations(failure.call, sampler);
    } catch (const std::exception& error) {
        failure.verdict = Verdict::invalid;
        failure.reason += text_of("; and ", error.what());
    }
    return failure;
}

}  // namespace tenon::check
