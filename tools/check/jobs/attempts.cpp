#include "attempts.hpp"

#include <tenon/verify.hpp>

#include <cmath>

#include "activity.hpp"

namespace tenon::check {
namespace {

/// Shrinking a hang waits for each smaller call that hangs too, so it waits less, and not often.
constexpr double shrinking_share_of_timeout = 0.05;
constexpr int most_hangs = 12;

std::string describe(const Argument& value) {
    using enum Argument::Kind;
    if (value.kind == tensor) {
        const Array& array = value.tensor;
        return text_of(array.layout(), array.layout().is_contiguous() ? "" : " strides " + to_string(array.strides()),
                       array.offset() == 0 ? "" : text_of(" offset ", array.offset() / size_of(array.dtype())));
    }
    if (value.kind == boolean) return value.integer != 0 ? "true" : "false";
    if (value.kind == integer) return text_of(value.integer);
    if (value.kind != list) return value.kind == real ? text_of(value.real) : value.kind == text ? value.text : "none";
    if (value.items.size() > 12) return text_of("[", value.items.size(), " items]");
    std::string items;
    for (const Argument& item : value.items) items += (items.empty() ? "" : ", ") + describe(item);
    return "[" + items + "]";
}

void list_dtypes(const Argument& value, std::vector<DType>& dtypes) {
    if (value.kind == Argument::Kind::tensor) dtypes.push_back(value.tensor.dtype());
    for (const Argument& item : value.items) list_dtypes(item, dtypes);
}

}  // namespace

std::string describe(const Case& call) {
    std::string text;
    for (const auto& [name, value] : call.args) text += text_of(text.empty() ? "" : ", ", name, "=", describe(value));
    return text_of(call.op, "(", text, ")");
}

std::string main_dtype(const Case& call) {
    std::vector<DType> dtypes;
    for (const auto& [name, value] : call.args) list_dtypes(value, dtypes);
    if (dtypes.empty()) return call.expected.empty() ? "none" : name_of(call.expected[0].estimate.dtype);
    const auto floating = std::ranges::find_if(dtypes, is_floating);
    return name_of(floating != dtypes.end() ? *floating : dtypes[0]);
}

void count_values(const Case& call, Result& result) {
    for (const differential::Expectation& each : call.expected) {
        for (const double bound : each.estimate.bounds) ++(std::isinf(bound) ? result.undefined : result.compared);
    }
}

Attempts::Attempts(const Job& job, const CheckArguments& arguments, const Listener& listener)
    : job_(job), arguments_(arguments), listener_(listener) {
    watch().barred = job.barred;
    watch().board->limit = arguments.timeout;
}

const Attempt* Attempts::begin() {
    if (begun_ == job_.history.size()) return nullptr;
    const Attempt& known = job_.history[begun_++];
    if (known.death == Death::hang && ++hangs_ == 1) {
        const double timeout = arguments_.timeout;
        watch().board->limit = std::max(std::min(timeout, 1.0), timeout * shrinking_share_of_timeout);
    }
    return &known;
}

void Attempts::end(const Attempt& attempt) {
    has_history_ |= attempt.verdict == Verdict::failed;
    if (has_history_) listener_.note(attempt);
}

Trial Attempts::try_call(Case call, const Sampler& sampler) {
    if (const Attempt* known = begin()) {
        Trial trial{known->verdict, known->reason, std::move(call), known->kernels};
        return trial.verdict == Verdict::failed ? with_expectations(std::move(trial), sampler) : trial;
    }
    if (hangs_ >= most_hangs) return {Verdict::skipped};
    Trial trial = run_trial(std::move(call), sampler, arguments_.against);
    end({trial.verdict, trial.reason, trial.kernels});
    return trial;
}

void Attempts::record_failure(Trial failure, const Sampler& sampler, const std::string& file_name, Result& result) {
    if (job_.keeps_file && failure.verdict == Verdict::failed)
        failure = shrink(std::move(failure), [&](Case call) { return try_call(std::move(call), sampler); });
    result.verdict = Verdict::failed;
    result.reason = failure.reason;
    result.call = describe(failure.call);
    result.suspects = failure.kernels;
    if (!job_.keeps_file) return;
    const std::string path = text_of(case_folder(), "/", current_plugins()[0].name, "-", file_name, ".json");
    failure.call.note = text_of(result.name, ": ", failure.reason, ". Kernels: ", joined(failure.kernels));
    try {
        write_case(failure.call, path);
        result.case_file = path;
    } catch (const Error& error) {
        result.case_file_error = error.what();
    }
}

}  // namespace tenon::check
