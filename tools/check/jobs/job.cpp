#include "job.hpp"

#include <tenon/onnx.hpp>
#include "testing/memory_guard.hpp"

#include "../onnx_cases.hpp"
#include "activity.hpp"
#include "models.hpp"

namespace tenon::check {
namespace {

void check_sample(Attempts& attempts, const Listener& listener, Result& result) {
    const Job& job = attempts.job();
    const CheckArguments& arguments = attempts.arguments();
    const Row row = find_row(job.subject);
    Sampler sampler({.seed = arguments.seed, .op = row.name, .number = job.number, .may_be_large = row.is(heavy)});
    row.sample(sampler);
    Case call = std::exchange(sampler.call(), {});
    call.tf32 = arguments.tf32;
    call.guarded = !arguments.no_guards;
    result.call = describe(call);
    if (arguments.verbose && job.history.empty()) listener.say(text_of(job.number, " ", result.call));

    Trial trial = attempts.try_call(std::move(call), sampler);
    result.verdict = trial.verdict;
    result.reason = trial.reason;
    result.kernels = trial.kernels;
    if (trial.verdict == Verdict::skipped) return;
    const bool has_failed = trial.verdict != Verdict::passed;
    result.accuracy = {{job.subject, main_dtype(trial.call), trial.share_of_tolerance, has_failed}};
    count_values(trial.call, result);
    if (has_failed)
        attempts.record_failure(std::move(trial), sampler, text_of(job.subject, "-", arguments.seed, "-", job.number),
                                result);
}

std::optional<std::string> replay_case(const std::string& path, const CheckArguments& arguments, Result& result) {
    Case call = differential::read_case(path);
    call.tf32 |= arguments.tf32;
    call.guarded = !arguments.no_guards;
    for (const Way way : ways_to_backend()) {
        const Outcome outcome = run_on_backend(call, nullptr, way);
        const std::optional<std::string> failure = find_failure(call, outcome);
        result.suspects = outcome.kernels;
        result.kernels.insert(outcome.kernels.begin(), outcome.kernels.end());
        result.accuracy.push_back({call.op, main_dtype(call), share_of_tolerance(call, outcome), failure.has_value()});
        if (failure) return call.op + ": " + *failure;
    }
    return std::nullopt;
}

std::optional<std::string> replay_onnx_case(const std::string& folder) {
    const Announcing announcing;
    return run_onnx_case(folder, has_graph_compiler());
}

/// A stored case or a model.
void check_whole(Attempts& attempts, const Listener& listener, Result& result) {
    const Job& job = attempts.job();
    if (attempts.arguments().verbose && job.history.empty()) listener.say(job.subject);
    const Attempt* known = attempts.begin();
    if (known != nullptr && known->death != Death::none) {
        result.kernels = known->kernels;
        fail(known->reason);
    }
    if (job.kind != Job::Kind::stored_case) return check_model(attempts, known != nullptr, result);
    const auto failure = is_onnx_case(job.subject) ? replay_onnx_case(job.subject)
                                                   : replay_case(job.subject, attempts.arguments(), result);
    if (failure) fail(*failure);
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

class LocalRunner : public Runner {
public:
    explicit LocalRunner(const CheckArguments& arguments) : arguments_(arguments) {
        watch().board->limit = arguments.timeout;
        const Activity activity(Stage::loading);
        if (!arguments.against.empty()) named("--against", [&] { const BackendScope other(arguments.against); });
        if (const std::string selection = named_plugins_alone(); !selection.empty()) scope_.emplace(selection);
    }

    Subject describe() override {
        const std::vector<PluginInfo> plugins = current_plugins();
        Subject subject{.device = to_string(current_device())};
        if (plugins[0].is_named && plugins.size() > 1) subject.tested = plugins[0].name;
        for (const PluginInfo& plugin : plugins) {
            subject.plugins += (subject.plugins.empty() ? "" : ",") + plugin.name;
            if (plugin.name == "cpu_reference" && plugins.size() > 1) continue;
            for (const KernelInfo& kernel : plugin.kernels) {
                if (kernel.device_kind == current_device().kind())
                    subject.kernels.insert(differential::describe(kernel));
            }
        }
        return subject;
    }

    Result run(const Job& job, const Listener& listener) override {
        Result result = blank_result(job, arguments_);
        Attempts attempts(job, arguments_, listener);
        const auto conclude = [&](Verdict verdict, const std::exception& error) {
            result.verdict = verdict;
            result.reason = error.what();
        };
        try {
            (job.kind == Job::Kind::sample ? check_sample : check_whole)(attempts, listener, result);
        } catch (const OnnxUnsupported& error) {
            conclude(Verdict::skipped, error);
        } catch (const Barred& error) {
            conclude(Verdict::skipped, error);
        } catch (const std::exception& error) {
            conclude(Verdict::failed, error);
        }
        return result;
    }

private:
    const CheckArguments& arguments_;
    std::optional<BackendScope> scope_;
};

}  // namespace

std::unique_ptr<Runner> run_here(const CheckArguments& arguments) {
    return std::make_unique<LocalRunner>(arguments);
}

Result blank_result(const Job& job, const CheckArguments& arguments) {
    if (job.kind != Job::Kind::sample) return {job.kind == Job::Kind::stored_case ? "files" : "models", job.subject};
    return {job.subject, text_of(job.subject, " sample ", job.number, " of seed ", arguments.seed)};
}

std::string plugin_of(const std::string& kernel) {
    const std::size_t start = kernel.find(' ') + 1;
    return kernel.substr(start, kernel.find('/', start) - start);
}

std::string joined(const std::set<std::string>& names) {
    std::string text;
    for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
    return text.empty() ? "none" : text;
}

}  // namespace tenon::check
