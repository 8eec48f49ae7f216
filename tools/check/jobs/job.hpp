// The pieces of work that `tenon check` is made of, and what comes of each.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "../command.hpp"

namespace tenon::check {

/// `invalid` means that the oracle rejected a call that was meant to work, or the other way round.
enum class Verdict { passed, failed, skipped, invalid };

/// How a process has ended before its time.
enum class Death { none, crash, hang };

/// One use of the backend within a job: the first, or a try at shrinking.
struct Attempt {
    Verdict verdict = Verdict::passed;
    std::string reason;
    std::set<std::string> kernels;
    Death death = Death::none;
};

struct Job {
    enum class Kind { sample, stored_case, onnx_model, workload };

    Kind kind = Kind::sample;
    /// The op, the path or the workload.
    std::string subject;
    /// Of a sample.
    int number = 0;
    /// Whether a failure is shrunk and written to a case file.
    bool keeps_file = false;
    /// Kernels that have crashed or hung too often. A job that meets one is skipped.
    std::set<std::string> barred;
    /// What earlier workers have seen of this job. A new one goes on from there, and repeats no deadly attempt.
    std::vector<Attempt> history;
};

/// The largest error that an op had in one dtype, divided by what is allowed.
struct Accuracy {
    std::string op;
    std::string dtype;
    double share_of_tolerance = 0;
    bool has_failed = false;
};

struct Result {
    /// An op, "files" or "models", and the job's name within that.
    std::string group;
    std::string name;
    Verdict verdict = Verdict::passed;
    std::string reason;
    /// The call in one line, shrunk if it has failed.
    std::string call;
    /// The kernels that the job ran, and those of the shrunk call.
    std::set<std::string> kernels;
    std::set<std::string> suspects;
    /// The case file, or why it could not be written.
    std::string case_file;
    std::string case_file_error;
    std::vector<Accuracy> accuracy;
    /// The values that were compared, and those that had no defined answer.
    std::size_t compared = 0;
    std::size_t undefined = 0;
    double seconds = 0;
};

/// The backend under test.
struct Subject {
    std::string plugins;
    std::string device;
    /// The plugin that has to be reached. Empty if none was named, or if it is the device's base, which all use.
    std::string tested;
    /// The kernels that samples ought to reach.
    std::set<std::string> kernels;
};

/// Hears of a job while it runs.
struct Listener {
    /// A line for `--verbose`.
    std::function<void(const std::string&)> say;
    /// An attempt that is over, for the job's history.
    std::function<void(const Attempt&)> note = [](const Attempt&) {};
};

/// Where jobs run.
class Runner {
public:
    virtual ~Runner() = default;

    /// Throws if a backend cannot be had.
    virtual Subject describe() = 0;
    virtual Result run(const Job& job, const Listener& listener) = 0;

    /// Says what has gone wrong after the last job, if anything has.
    virtual std::string finish() { return ""; }
};

/// Runs jobs on this thread.
std::unique_ptr<Runner> run_here(const CheckArguments& arguments);

/// A result that has only the job's names.
Result blank_result(const Job& job, const CheckArguments& arguments);

/// "mine", of the kernel "matmul mine/default".
std::string plugin_of(const std::string& kernel);

/// "a, b", or "none".
std::string joined(const std::set<std::string>& names);

}  // namespace tenon::check
